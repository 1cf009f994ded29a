"""A gather may read whole words and registers around its elements, but nothing outside its view's span."""

import numpy as np
import pytest
from fuzz.memory import Guarded, Step

import tdsl

SOURCE = """
def f(rgb: u8[H, W, 3], depth: f32[H, W], at: s32[N]):
    return cast(rgb[:, at], s32) + cast(rgb[:, cast(at, s64) + 1], s32), depth[:, at] - depth[:, cast(at, s64) + 1]
"""


@pytest.mark.parametrize("rows", [Step(0, gap=5), Step(0, -1)], ids=["pitched", "flipped"])
def test_neighbours_are_gathered_from_a_view(rows):
    random, kernel = np.random.default_rng(0), tdsl.compile(SOURCE, threads=1).f
    rgb, depth = random.integers(0, 256, (3, 150, 3), np.uint8), random.random((3, 150), np.float32)
    at = np.concatenate([np.arange(-4, 310) // 2, random.integers(-2, 152, 70)]).astype(np.int32)
    left, right = np.clip(at, 0, 149), np.clip(at + 1, 0, 149)
    for at_end in (False, True):
        views = [Guarded(x, (*map(Step, range(x.ndim - 1, 0, -1)), rows), at_end).array for x in (rgb, depth)]
        sums, steps = kernel(*views, at)
        assert np.array_equal(sums, rgb[:, left].astype(np.int32) + rgb[:, right])
        assert np.array_equal(steps, depth[:, left] - depth[:, right])


@pytest.mark.parametrize("target", ["cpu", "neon"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.bool_])
def test_lanes_a_stride_apart_are_loaded_by_a_function(dtype, target):
    kernel = tdsl.compile("def f(x): return max(x[1:], x[:-1])", target).f
    whole = np.random.default_rng(0).integers(0, 2 if dtype is np.bool_ else 99, (5, 500)).astype(dtype)
    for x in (whole[:, ::3], whole[::-1, ::-7], whole[:, 1:40:3], whole.T):
        np.testing.assert_array_equal(kernel(x), np.maximum(x[1:], x[:-1]))
    source = kernel.source(whole[::-1, ::-7])
    assert "tdsl_strided" in source and source.count("tdsl_load") < 8
