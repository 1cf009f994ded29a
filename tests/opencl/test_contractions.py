"""Each kernel that a contraction can get. As a script it checks them all, which a test does under oclgrind."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from fuzz.checking import assert_same_bits
from fuzz.products import convolution, matrix_product
from oclgrind_support import assert_clean_under_oclgrind
from opencl_support import exactly_sized, sum_in_pairs, values

import tdsl
from tdsl.lowering.gpu.contractions import launches
from tdsl.lowering.gpu.contractions.direct import Direct
from tdsl.lowering.gpu.contractions.tiled import Side, Tile
from tdsl.lowering.ir.loops import Launch
from tdsl.lowering.machine import OPENCL
from tdsl.lowering.pipeline import lower

LARGE_GPU = OPENCL._replace(max_work_group=1024, local_bytes=48 << 10, wave=32, registers=255, compute_units=132)
PRODUCT = "def f(a: {0}[M, K], b: {0}[K, N]): return a @ b"
LAYER = """
def f(x: f32[N, H, W, C], w: f32[3, 3, C, K], bias: f32[K]):
    return max(conv(x, w, bias, stride=2, padding=1), 0.0)
"""


def matrices(first, second, *sizes):
    return [(values(first, m, k), values(second, k, n)) for m, k, n in sizes]


def layer(x, w, bias):
    return np.maximum(convolution(x, w, (2, 2), [(1, 1)] * 2, (1, 1), 1) + bias, 0)


def tile(rows, columns, depth=8):
    return Tile((Side(*rows), Side(*columns)), depth)


class Case(NamedTuple):
    source: str
    kernel: Direct | Tile
    calls: list
    meaning: object = matrix_product


TINY = np.float32([[1e-30] * 3])
CASES = {
    "direct": Case(
        PRODUCT.format("f32"),
        Direct(64),
        matrices("f4", "f4", (2, 0, 3), (0, 4, 2), (5, 9, 60), (1, 600, 2), (9, 261, 9)),
    ),
    "rows that are walked": Case(
        "def f(a: f32[M, K], b: f32[K]): return a @ b",
        Direct(64),
        [(values("f4", m, k), values("f4", k)) for m, k in ((3, 0), (150, 70), (300, 260), (2, 515))],
        lambda a, b: matrix_product(a, b[:, None])[:, 0],
    ),
    "square tiles": Case(
        PRODUCT.format("f32"),
        tile((4, 8), (4, 8)),
        # The products of the last are too small to be anything but -0, which the filling of a step must keep.
        [*matrices("f4", "f4", (1, 0, 1), (33, 11, 35), (3, 515, 2), (129, 258, 1)), (TINY, -TINY.T)],
    ),
    "a column of f64": Case(
        PRODUCT.format("f64"), tile((16, 1), (1, 1)), matrices("f8", "f8", (19, 21, 1), (1, 270, 2))
    ),
    "f16, transposed": Case(
        "def f(a: f16[K, M], b: f16[N, K]): return a.T @ b.T",
        tile((2, 1), (8, 4), 16),
        [(values("f2", 19, 3), values("f2", 33, 19))],
        lambda a, b: matrix_product(np.float32(a.T), np.float32(b.T)).astype("f2"),
    ),
    "bytes in batches": Case(
        "def f(a: u8[B, M, K], b: s8[B, K, N]): return matmul(a, b, dtype=s32)",
        tile((4, 4), (4, 1)),
        [
            (values("u1", 2, 17, 9), values("i1", 2, 9, 5)),
            (np.full((1, 1, 700), 255, "u1"), np.full((1, 700, 1), -128, "i1")),
        ],
        lambda a, b: np.int32(a) @ np.int32(b),
    ),
    "an ordinary sum": Case(
        "def f(a: f32[M, K], b: f32[K, N]): return reduce_sum(a[:, :, None] * b, 1)",
        tile((4, 4), (4, 1)),
        matrices("f4", "f4", (19, 43, 5), (2, 0, 3), (1, 1300, 2)),
        lambda a, b: sum_in_pairs(a[:, :, None] * b, 1) if len(b) else a @ b,
    ),
    "a layer": Case(
        LAYER,
        tile((8, 4), (2, 4)),
        [
            (values("f4", n, h, 5, c), values("f4", 3, 3, c, k), values("f4", k))
            for n, h, c, k in ((2, 11, 2, 9), (1, 1, 30, 2))
        ],
        layer,
    ),
}


def check(name, place=lambda array: array):
    """The calls with few results and many terms are split."""
    case = CASES[name]
    with (
        mock.patch.object(launches, "_cheapest", lambda *_: case.kernel),
        mock.patch.object(launches, "tiles_for", lambda *_: [case.kernel]),
    ):
        own = f"f{list(CASES).index(name)}"  # which keeps it apart in the cache
        kernel = getattr(tdsl.compile(case.source.replace("def f", f"def {own}"), target="opencl"), own)
        for arguments in case.calls:
            result = kernel(*map(place, arguments))
            assert_same_bits(result if isinstance(result, np.ndarray) else result.get(), case.meaning(*arguments))


def on_a_large_gpu(source):
    program = tdsl.compile(source, target="opencl").f._function.declared_variants().program()
    return lower(program, LARGE_GPU).kernel


@pytest.mark.parametrize("name", ["f16, transposed", "bytes in batches", "an ordinary sum"])
def test_tiles_on_the_default_device(name):
    check(name)


def test_many_chains_are_added_in_turn():
    a, b = values("f4", 2, 70 * 256), values("f4", 70 * 256)
    chains = np.stack([matrix_product(a[:, k : k + 256], b[k : k + 256, None])[:, 0] for k in range(0, len(b), 256)])
    kernel = tdsl.compile("def f(a: f32[M, K], b: f32[K]): return a @ b", target="opencl").f
    assert_same_bits(kernel(a, b), np.cumsum(chains, 0)[-1])


def test_each_kernel_keeps_the_order_and_is_clean_under_oclgrind(tmp_path):
    assert_clean_under_oclgrind(__file__, tmp_path)


@pytest.mark.parametrize(
    ("sizes", "least_groups", "launch_count"),
    [((4096, 4096, 4096), 1024, 1), ((1024, 1024, 1024), 128, 1), ((4, 1 << 20, 4), 128, 2)],
)
def test_a_large_gpu_is_kept_busy(sizes, least_groups, launch_count):
    kernel = on_a_large_gpu("def f(a: f32[{0}, {1}], b: f32[{1}, {2}]): return a @ b".format(*sizes))
    assert len(kernel.passes) == launch_count
    assert least_groups <= kernel.passes[0].group_counts[0].attr


def test_a_layer_is_one_launch_that_stores_only_its_result():
    source = """
def f(x: u8[32, 56, 56, 64], w: f32[3, 3, 64, 64], bias: f32[64], skip: f32[32, 56, 56, 64]):
    return max(conv(cast(x, f32), w, bias, padding=1) + skip, 0.0)
"""
    kernel = on_a_large_gpu(source)
    assert [type(each) for each in kernel.passes] == [Launch]
    assert {memory.scope for memory in kernel.memories} == {"group", "item"}


def test_what_lies_between_two_layers_is_worked_out_once_and_stored_narrow():
    source = """
def f(x: u8[8, 28, 28, 256], w: s8[3, 3, 256, 256], scales: f32[256]):
    y = quantize(tanh(cast(conv(x, w, padding=1, dtype=s32), f32) * scales), qasymm8(0.01, 128))
    return conv(y, w, padding=1, dtype=f32)
"""
    kernel = on_a_large_gpu(source)
    assert len(kernel.passes) == 2
    assert [(each.name, each.dtype.name) for each in kernel.memories if each.scope == "call"] == [("y", "u8")]


@pytest.mark.parametrize("dtype", ["f32", "s32"])
def test_an_ordinary_sum_of_products_shares_its_factors_through_local_memory(dtype):
    kernel = on_a_large_gpu(f"def f(a: {dtype}[512, 512], b: {dtype}[512, 512]): return reduce_sum(a[:, None] * b, 2)")
    assert any(memory.name.endswith(".columns") and memory.scope == "group" for memory in kernel.memories)


def test_a_short_sum_fuses_with_all_that_surrounds_it():
    kernel = on_a_large_gpu("def f(x: f32[H, W, 3], m: f32[3, 3]): return reduce_max(exp(x) @ m, 2)")
    assert not any(memory.scope == "call" for memory in kernel.memories)


def test_a_depthwise_layer_before_a_narrow_one_has_the_cpus_bits():
    """PoCL 3.1 gave other bits when the first was fused into the tiles of the second."""
    source = "def f(x, d, w): return conv(max(conv(x, d, padding=1, groups=32, axes=(2, 3)), 0), w, axes=(2, 3))"
    random = np.random.default_rng(0)
    x, d, w = (random.standard_normal(shape, np.float32) for shape in [(1, 32, 6, 96), (3, 3, 1, 32), (1, 1, 32, 8)])
    expected, got = (np.asarray(tdsl.compile(source, target).f(x, d, w)) for target in ("interp", "opencl"))
    assert np.array_equal(got, expected)


def test_a_loop_holds_its_indices_without_renaming_an_argument():
    source = "def f(x: f32[N, T, C], w: f32[3, C, K]): return conv(x[:, ::-3], w, padding=1, axes=(1,))"
    x, w = values("f4", 2, 50, 5), values("f4", 3, 5, 9)
    with mock.patch.object(Tile, "is_large", lambda *_: True):
        kernel = tdsl.compile(source, target="opencl").f
        assert "    INDEX held_ = " in kernel.source()
        assert_same_bits(kernel(x, w), tdsl.compile(source, target="interp").f(x, w))


if __name__ == "__main__":
    for each in CASES:
        check(each, exactly_sized)
    print(tdsl.targets()["opencl"].detail)
