"""What is done between the layers of a network."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tdsl
from tdsl.api import variants
from tdsl.lowering.graph.borders import find_borders
from tdsl.lowering.ir.expr import walk
from tdsl.lowering.ir.loops import Prefetch, descendants, memories_in

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def patches(x, size, stride=1):
    padded = np.pad(x, ((size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]


def conv(x, w, stride=1):
    return np.einsum("yxcij,ijck->yxk", patches(x, len(w), stride), w)


def depthwise(x, w):
    return np.einsum("yxcij,ijc->yxc", patches(x, len(w)), w[:, :, 0])


def stored(kernel, *arguments):
    return [stage.name for stage in kernel._lowered(*arguments).plan.stages if stage.place == "store"]


BLOCK = """
def f(x: f32[H, W, 32], a, b, c):
    first = conv(x, a)
    active = first * sigmoid(first)
    second = conv(active, b, padding=2, groups=32) + active
    return conv(second, c, stride=2, padding=1)
"""


@pytest.mark.parametrize("sizes", ["H, W", "7, 9"])
def test_layers_are_written_into_the_next_ones_borders(sizes):
    x, a, b, c = normal(7, 9, 32), normal(1, 1, 32, 32) / 6, normal(5, 5, 1, 32) / 5, normal(3, 3, 32, 16) / 17
    f = tdsl.compile(BLOCK.replace("H, W", sizes)).f.bind(a=a, b=b, c=c)
    first = conv(x.astype(float), a)
    active = first / (1 + np.exp(-first))
    assert_allclose(f(x), conv(depthwise(active, b) + active, c, stride=2), atol=1e-5)
    assert "first" not in stored(f, x)
    assert "active" in [border.inside.name for border in find_borders(f._lowered(x).plan)]
    assert "stored within another tensor" in f.explain(x)


def test_requantizing_ends_an_epilogue_with_a_table(target):
    source = """
def f(x: u8[6, 8, 16], w):
    total = conv(cast(x, s32) - 3, cast(w, s32), padding=1, groups=16)
    code = cast(round(cast(total, f32) / 256) + 128, u8)
    real = cast(code, f32) / 16 - 8
    curved = cast(round(real * min(max(real + 3, 0), 6) / 6 / 0.3 * 7), u8)
    return max_pool(cast(curved, f32) * 0.5, 3, 1)
"""
    x, w = RANDOM.integers(0, 256, (6, 8, 16), np.uint8), RANDOM.integers(-128, 128, (3, 3, 1, 16), np.int8)
    real = np.float32(np.clip(np.rint(depthwise(x.astype(int) - 3, w) / 256) + 128, 0, 255)) / 16 - 8
    curved = np.clip(np.rint(real * np.clip(real + 3, 0, 6) / 6 / np.float32(0.3) * 7), 0, 255)
    f = tdsl.compile(source, target=target).f.bind(w=w)
    assert_array_equal(f(x), sliding_window_view(curved, (3, 3), (0, 1)).max((3, 4)) / 2)
    if target not in ("interp", "opencl"):
        plan = f._lowered(x).plan
        assert [constant.shape[-1].attr for constant in plan.constants if constant.dtype.name == "u8"] == [256]


def test_heads_that_are_slices_of_a_row_get_tiles():
    source = """
def f(q: f32[32, 64], k: f32[32, 64]):
    return transpose(reshape(q, (32, 2, 32)), (1, 0, 2)) @ transpose(reshape(k, (32, 2, 32)), (1, 2, 0))
"""
    q, k, f = normal(32, 64), normal(32, 64), tdsl.compile(source).f
    assert_allclose(f(q, k), np.einsum("ihd,jhd->hij", q.reshape(32, 2, 32), k.reshape(32, 2, 32)), atol=1e-4)
    assert "in registers" in f.explain(q, k)


@pytest.mark.parametrize("layer", ["a[0] @ cast({}[0, 0], s32)", "conv(a, cast({}, s32), padding=1)"])
def test_products_of_one_shifted_operand_keep_their_bytes(layer):
    source = f"""
def f(x: f32[16, 16, 64], u, v, w):
    a = cast(cast(x / 0.3, u8), s32) - 7
    return {", ".join(map(layer.format, "uvw"))}
"""
    u, v, w = RANDOM.integers(-128, 128, (3, 3, 3, 64, 32), np.int8)
    f = tdsl.compile(source).f.bind(u=u, v=v, w=w)
    assert all(constant.dtype.bits < 32 for constant in f._lowered().plan.constants if len(constant.shape) > 1)


def test_a_tile_is_not_worked_out_again_for_each_row_that_reads_it():
    source = """
def f(x: f32[4, N]):
    e = exp(exp(x))
    return compute((64, N), lambda i, j: e[min(i, 2), j] + e[min(i, 2) + 1, j])
"""
    assert "e" in stored(tdsl.compile(source).f)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(2, 200), (2, 300), (2, 400), (2, 200), (3, 500)], ["B T", "B T", "B", "B T", ""]),
        ([(300, 1), (300, 2), (301, 2), (340, 2), (300, 2)], ["B T", "B T", "T", "T", "B T"]),
    ],
)
def test_a_network_gets_its_first_shapes_exactly_and_then_the_sizes_that_stay(shapes, expected, monkeypatch):
    monkeypatch.setattr(variants, "EXACT_SHAPES", 2)
    source = f"def f(x: f32[B, T, 32], w):\n    return x{' @ w' * variants.NETWORK_LAYERS}  # {shapes}\n"
    f = tdsl.compile(source).f.bind(w=normal(32, 32))
    fixed = [dict(f._select(np.zeros((*shape, 32), np.float32))[1].sizes) for shape in shapes]
    assert fixed == [{k: n for k, n in zip("BT", shape) if k in names} for shape, names in zip(shapes, expected)]


@pytest.mark.parametrize("zero_point", [0, 9])
def test_a_small_depthwise_window_reads_bytes(zero_point):
    source = f"""
def f(x: u8[9, 14, 32], u, w):
    codes = cast(conv(cast(x, s32), cast(u, s32)) >> 9, u8)
    return conv(cast(codes, s32) - {zero_point}, cast(w, s32), padding=1, groups=32)
"""
    x = RANDOM.integers(0, 256, (9, 14, 32), np.uint8)
    u, w = (RANDOM.integers(-128, 128, shape, np.int8) for shape in ((1, 1, 32, 32), (3, 3, 1, 32)))
    f = tdsl.compile(source).f.bind(u=u, w=w)
    assert_array_equal(f(x), depthwise(np.clip(conv(x.astype(int), u) >> 9, 0, 255) - zero_point, w))
    assert not any(stage.dtype.is_float for stage in f._lowered(x).plan.stages)


def test_one_query_meets_the_past_keys_in_a_loop():
    source = "def f(q: f32[12, 1, 64], k: f32[33, 12, 64]):\n    return q @ transpose(k, (1, 2, 0))\n"
    q, k, f = normal(12, 1, 64), normal(33, 12, 64), tdsl.compile(source).f
    assert len(f.source(q, k)) < 100_000
    assert_allclose(f(q, k), q @ k.transpose(1, 2, 0), atol=1e-4)


def test_a_gpu_pools_once_for_all_the_tiles_that_follow():
    source = """
def f(x: f32[2, 17, 17, 32], w: f32[3, 3, 32, 64]):
    pooled = max_pool(x, 3, 2)
    return conv(pooled, w, padding=1)
"""
    assert "pooled" in stored(tdsl.compile(source, target="opencl").f)


def test_tiles_read_a_padded_operand_from_memory():
    source = """
def f(x: u32[N, 5, W, 12], w: u16[5, 5, 12, 64]):
    return conv_transpose(x, w, stride=2, dilation=(3, 1), dtype=u64)
"""
    tiles = [stage for stage in tdsl.compile(source).f._lowered().plan.stages if stage.tile]
    assert tiles and not any(node.op == "when" for stage in tiles for node in walk(stage.body))


def test_a_large_layer_is_fetched_ahead_inside_its_border():
    source = """
def f(x: f32[32, 64, 64], a: f32[1, 1, 64, 256], b: f32[3, 3, 256, 64]):
    wide = conv(x, a)
    return conv(wide, b, padding=1)
"""
    kernel = tdsl.compile(source).f._lowered().kernel
    assert any(isinstance(node, Prefetch) for node in descendants(kernel))
    assert "wide" not in set().union(*map(memories_in, kernel.passes))
