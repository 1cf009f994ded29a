"""Each form that a contraction takes on a CPU, at the edges of its tiles and between guard pages."""

import re

import numpy as np
import pytest
from fuzz.checking import assert_same_bits
from fuzz.memory import Guarded
from fuzz.products import convolution, matrix_product

import tdsl
from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.text.parser import parse

RANDOM = np.random.default_rng(0)
PACKED, STREAMED, TILES = "panels of", "terms at a time", "tiles of"


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def codes(dtype, *shape, most=None):
    """Half of them at the extremes."""
    low, high = (-most, most) if most else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    extremes, others = RANDOM.choice([low, high], shape), RANDOM.integers(low, high, shape)
    return np.where(np.indices(shape)[0] % 8 < 4, extremes, others).astype(dtype)


def run(kernel, *arrays):
    results = [kernel(*(Guarded(each, None, at_end).array for each in arrays)) for at_end in (True, False)]
    assert_same_bits(*results)
    return results[0]


def in_pairs(terms):
    while len(terms) > 1:
        terms = np.concatenate([terms[:-1:2] + terms[1::2], terms[len(terms) // 2 * 2 :]])
    return terms[0]


@pytest.fixture(params=["cpu", "lesser", "neon"])
def vector_target(request):
    is_avx512 = tdsl.compile("def f(x: u8[N]): return x").f.explain().startswith("f on avx512")
    if request.param == "lesser" and not is_avx512:
        pytest.skip("without AVX-512, `cpu` is the only x86 code that runs here")
    return "avx2" if request.param == "lesser" else request.param


@pytest.mark.parametrize(
    ("signature", "shapes", "said", "unsaid"),
    [
        (
            "a: f32[M, K], b: f32[K, N]",
            [(17, 9, 259), (1, 0, 1), (2, 1, 65), (7, 257, 15), (13, 30, 64)],
            PACKED,
            STREAMED,
        ),
        ("a: f32[M, K], b: f32[K, 37]", [(1, 3, 37), (11, 261, 37), (50, 8, 37)], TILES, STREAMED),
        ("a: f32[M, K], b: f32[K, 48]", [(11, 261, 48)], TILES, PACKED),
        ("a: f32[3, K], b: f32[K, N]", [(3, 267, 33), (3, 9, 1061), (3, 0, 5), (3, 8, 1)], STREAMED, PACKED),
        ("a: f32[M, K], b: f32[K, 1]", [(17, 259, 1), (33, 7, 1), (3, 4, 1)], "elements a step", "scalar"),
    ],
    ids=["packed", "a partial vector", "in place", "streamed", "transposed terms"],
)
def test_products(vector_target, signature, shapes, said, unsaid):
    kernel = tdsl.compile(f"def f({signature}): return a @ b", target=vector_target).f
    assert said in kernel.explain()
    assert unsaid not in kernel.explain()
    for m, k, n in shapes:
        a, b = floats(m, k), floats(k, n)
        assert_same_bits(run(kernel, a, b), matrix_product(a, b), (m, k, n))


def test_a_transposed_operand_is_packed_a_panel_and_a_chain_at_a_time(vector_target):
    kernel = tdsl.compile("def f(a: f32[B, M, K], b: f32[B, N, K]): return a @ b.mT", target=vector_target).f
    assert "a panel at a time" in kernel.explain()
    for batch, m, k, n in [(2, 7, 261, 67), (1, 200, 3, 5), (3, 2, 0, 2)]:
        a, b = floats(batch, m, k), floats(batch, n, k)
        assert_same_bits(run(kernel, a, b), matrix_product(a, b.swapaxes(1, 2)), (m, k, n))


def test_a_batch_goes_through_two_products_a_member_at_a_time():
    source = "def f(q: f32[B, H, T, D], k: f32[B, H, S, D], v: f32[B, H, S, E]): return max(q @ k.mT, 0) @ v"
    kernel = tdsl.compile(source).f
    assert "member.start" in kernel.ir("loop")
    for batch, heads, rows, keys in [
        (2, 3, 7, 19),
        (0, 2, 3, 4),
        (2, 0, 3, 4),
        (1, 2, 5, 0),
        (1, 2, 0, 3),
        (1, 2, 259, 7),
    ]:
        q, k, v = floats(batch, heads, rows, 5), floats(batch, heads, keys, 5), floats(batch, heads, keys, 3)
        assert_same_bits(run(kernel, q, k, v), matrix_product(np.maximum(matrix_product(q, k.swapaxes(2, 3)), 0), v))
    across = tdsl.compile(source.replace("max(q @ k.mT, 0)", "softmax(q @ k.mT, 0)[:, ::-1]"))
    assert "member" not in across.f.ir("loop")


def test_no_member_of_a_batch_finds_the_rows_that_its_thread_kept_for_the_one_before():
    source = "def f(q: f32[H, T, D], k: f32[H, S, D], v: f32[H, S, E]): return softmax(q @ k.mT) @ v"
    arrays = floats(5, 1, 4), floats(5, 9, 4), floats(5, 9, 3)
    kernel = tdsl.compile(source, threads=2).f
    assert_same_bits(run(kernel, *arrays), tdsl.compile(source, target="interp").f(*arrays))
    assert_same_bits(run_kernel(parse(kernel.ir("vector")), list(arrays))[0], kernel(*arrays))


@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(8, 8, 6), (16, 2, 8)])
def test_narrow_groups_share_their_vectors(vector_target, inputs, outputs, groups):
    x, w = floats(4, 5, inputs * groups), floats(3, 3, inputs, outputs * groups)
    source = f"def f(x: f32[H, W, {inputs * groups}], w): return conv(x, w, padding=1, groups={groups})"
    kernel = tdsl.compile(source, target=vector_target).f.bind(w=w)
    assert TILES in kernel.explain(x)
    assert_same_bits(run(kernel, x), convolution(x, w, (1, 1), [(1, 1)] * 2, (1, 1), groups))


def test_a_lone_tile_reads_large_weights_in_strands(vector_target):
    a, w = floats(2, 300), floats(300, 470)
    kernel = tdsl.compile("def f(a: f32[2, K], w): return a @ w", target=vector_target).f.bind(w=w)
    assert_same_bits(run(kernel, a), matrix_product(a, w))
    a, w = codes(np.uint8, 1, 1101), codes(np.int8, 1101, 490)
    kernel = tdsl.compile("def f(a: u8[1, K], w): return matmul(a, w, dtype=s32)", target=vector_target).f.bind(w=w)
    assert np.array_equal(run(kernel, a), np.int32(a) @ np.int32(w))


def test_a_few_rows_share_what_is_transposed_in_registers(vector_target):
    kernel = tdsl.compile("def f(a: f32[3, K], b: f32[N, K]): return a @ b.T", target=vector_target).f
    assert vector_target == "neon" or PACKED not in kernel.explain()  # three rows nearly fill a vector of four
    for k, n in [(261, 37), (3, 2)]:
        a, b = floats(3, k), floats(n, k)
        assert_same_bits(run(kernel, a, b), matrix_product(a, b.T), (k, n))


@pytest.mark.parametrize(("rows", "terms"), [(9, 19), (17, 96), (35, 261)])
def test_vectors_run_along_the_rows_of_each_small_matrix_in_a_batch(vector_target, rows, terms):
    source = f"def f(a: f32[B, 1, {terms}], b: f32[B, {rows}, {terms}]): return a @ b.mT"
    kernel = tdsl.compile(source, target=vector_target).f
    assert TILES not in kernel.explain()
    assert int(re.search(r"(\d+) elements a step", kernel.explain())[1]) <= rows
    for batch in (1, 5):
        a, b = floats(batch, 1, terms), floats(batch, rows, terms)
        assert_same_bits(run(kernel, a, b), matrix_product(a, b.swapaxes(1, 2)), batch)


@pytest.mark.parametrize(("rows", "columns"), [(7, 130), (130, 33)])
def test_bytes_that_are_not_bound_change_sign_on_either_side(rows, columns):
    a, b = codes(np.int8, rows, 67), codes(np.int8, 67, columns)
    source = f"def f(a: s8[{rows}, 67], b: s8[67, {columns}]): return matmul(a, b, dtype=s32)"
    kernel = tdsl.compile(source).f
    assert all(int(count) == min(rows, columns) for count in re.findall(r"sums of .* s32\[(\d+)\]", kernel.explain()))
    assert np.array_equal(run(kernel, a, b), np.int32(a) @ np.int32(b))


@pytest.mark.parametrize("outputs", [3, 32])
def test_planar_batches_and_phases_stay_in_vectors_when_their_sizes_are_names(outputs):
    for layer in ("conv(x, w[:1, :1], axes=(2, 3))", "conv_transpose(x, w, stride=2, padding=1, axes=(2, 3))"):
        module = tdsl.compile(f"def f(x: f32[N, 32, H, W], w): return {layer}")
        assert "an element at a time" not in module.f.bind(w=floats(4, 4, 32, outputs)).explain()


@pytest.mark.parametrize(("taps", "stride", "padding", "extra"), [(4, 2, 1, 0), (6, 3, 2, 1), (4, 4, 3, 2)])
def test_phases_in_step_give_the_bits_of_those_that_share_windows(taps, stride, padding, extra):
    x, w = floats(2, 5, 3, 7), floats(taps, taps, 7, 16)
    call = f"conv_transpose(x, w, stride={stride}, padding=({padding}, 0), output_padding={extra})"
    in_step = tdsl.compile(f"def f(x: f32[N, H, W, 7], w: f32[{taps}, {taps}, 7, 16]): return {call}").f
    sharing = tdsl.compile(f"def f(x, w): return {call}", target="interp").f
    assert_same_bits(run(in_step, x, w), sharing(x, w))


def test_a_convolution_takes_its_border_and_its_epilogue_into_its_two_passes(vector_target):
    source = "def f(x: f32[H, W, 30], skip, w, b): return max(conv(x, w, b, 2, 1) + skip, 0)"
    x, skip, w, b = floats(5, 7, 30), floats(3, 4, 20), floats(3, 3, 30, 20), floats(20)
    kernel = tdsl.compile(source, target=vector_target).f.bind(w=w, b=b)
    assert "2 passes" in kernel.explain(x, skip)
    expected = np.maximum(convolution(x, w, (2, 2), [(1, 1)] * 2, (1, 1), 1) + b + skip, 0)
    assert_same_bits(run(kernel, x, skip), expected)


def test_the_terms_that_fill_a_group_of_bytes_take_nothing_from_the_next_window():
    x, w = codes(np.uint8, 40, 1), codes(np.int8, 5, 1, 32)
    kernel = tdsl.compile("def f(x: u8[N, 1], w: s8[5, 1, 32]): return conv(x, w, dtype=s32)").f
    assert np.array_equal(kernel(x, w), np.int32(np.lib.stride_tricks.sliding_window_view(x[:, 0], 5)) @ w[:, 0])


@pytest.mark.parametrize("types", [(np.int8, np.int8), (np.int8, np.uint8), (np.uint8, np.uint8)], ids=str)
def test_bytes_that_run_along_their_terms_are_never_taken_one_at_a_time(vector_target, types, monkeypatch):
    monkeypatch.setenv("TDSL_QEMU_CPU", "neoverse-n1")
    module = tdsl.compile("def f(a, b): return matmul(a, b.T, dtype=s32)", target=vector_target)
    for rows in (1, 150) if types[0] is types[1] is np.int8 else (1,):
        a, b = codes(types[0], 150, 1027), codes(types[1], 1027, rows).T.copy()
        assert np.array_equal(run(module.f, a, b), np.int32(a) @ np.int32(b).T)
        assert rows > 1 or "gathered" not in module.f.explain(a, b)


@pytest.mark.parametrize("most", [None, 64, 65])
def test_constant_bytes_use_the_saturating_instruction_only_where_it_cannot_saturate(lesser_cpu, most):
    a, w = codes(np.uint8, 9, 70), codes(np.int8, 70, 40, most=most)
    kernel = tdsl.compile("def f(a: u8[M, K], w): return matmul(a, w, dtype=s32)", target=lesser_cpu).f.bind(w=w)
    assert ("maddubs" in kernel.source(a)) == (most == 64)
    assert np.array_equal(run(kernel, a), np.int32(a) @ np.int32(w))


@pytest.mark.parametrize(
    ("features", "instruction"), [("", "vmlal_laneq"), ("dotprod", "vdotq_laneq"), ("dotprod i8mm", "vsudotq_laneq")]
)
def test_each_arm_core_multiplies_bytes_by_lane(features, instruction, arm_core):
    arm_core(*features.split())
    a, w = codes(np.uint8, 11, 70), codes(np.int8, 70, 40)
    kernel = tdsl.compile("def f(a: u8[M, K], w): return matmul(a, w, dtype=s32)", target="neon").f.bind(w=w)
    assert instruction in kernel.source(a)
    assert np.array_equal(kernel(a), np.int32(a) @ np.int32(w))


def test_an_ordinary_sum_of_products_gets_tiles_and_keeps_its_order(vector_target):
    kernel = tdsl.compile(
        "def f(a: f32[M, K], b: f32[N, K]): return reduce_sum(a[:, None] * b, 2)", target=vector_target
    ).f
    assert TILES in kernel.explain()
    for m, k, n in [(9, 300, 35), (1, 1, 1), (5, 7, 3)]:
        a, b = floats(m, k), floats(n, k)
        assert_same_bits(run(kernel, a, b), in_pairs(a.T[:, :, None] * b.T[:, None]), (m, k, n))


def test_the_vector_stage_parses_back_and_stays_within_its_arrays():
    kernel = tdsl.compile("def f(a: f32[M, K], b: f32[K, N]): return a @ b", target="neon").f
    a, b, text = floats(6, 5), floats(5, 17), kernel.ir("vector")
    assert "prefetch" in text
    assert_same_bits(run_kernel(parse(text), [a, b])[0], matrix_product(a, b))


def test_a_few_channels_that_are_a_tiles_rows_are_written_as_whole_pixels():
    source = "def f(a: s8[40, 300, 3], b: s8[3, 3]): return cast(matmul(a, b, dtype=s32) >> 7, s8)"
    a, b = (np.random.default_rng(0).integers(-128, 128, shape, np.int8) for shape in ((40, 300, 3), (3, 3)))
    kernel = tdsl.compile(source).f
    assert "too short" not in kernel.explain()
    np.testing.assert_array_equal(kernel(a, b), np.clip(a.astype(int) @ b >> 7, -128, 127))


def test_a_padded_filter_over_two_channels_has_vectors_between_its_borders():
    kernel = tdsl.compile("def f(x: f32[N, 2], w: f32[9, 2, 2]): return conv(x, w, padding=4)").f
    x, w = (np.random.default_rng(0).integers(-9, 9, shape).astype(np.float32) for shape in ((4000, 2), (9, 2, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((4, 4), (0, 0))), 9, axis=0)
    np.testing.assert_array_equal(kernel(x, w), np.einsum("nct,tck->nk", windows, w))
    assert "scalar" not in kernel.explain(x, w)
