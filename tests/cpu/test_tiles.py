"""A chain along one long axis keeps a tile of each link."""

import numpy as np
import pytest

import tdsl

SOURCE = """
def smooth(x, mode):
    p = pad(x, 3, mode)
    return sum(p[k:p.shape[0] - 6 + k] * (k + 1) for k in range(7)) >> 4

def f(x: s32[N]):
    return smooth(smooth(smooth(x, "replicate")[::2], "constant"), "replicate")
"""


def smooth(x, mode):
    return np.correlate(np.pad(x, 3, mode), np.arange(1, 8)) >> 4


@pytest.mark.parametrize("target", ["cpu", "c", "neon"])
def test_filters_and_a_decimation(target):
    chain = tdsl.compile(SOURCE, target).f
    assert "kept, a tile of" in chain.explain()
    assert "stored" not in chain.explain()
    for length in (1, 2, 7, 2047, 2048, 2049, 4097, 300_001):
        x = np.random.default_rng(length).integers(-9999, 9999, length, np.int32)
        np.testing.assert_array_equal(chain(x), smooth(smooth(smooth(x, "edge")[::2], "constant"), "edge"))


def test_a_tile_that_lies_wholly_in_a_border():
    source = "def f(x: f32[N]):\n    y = pad(exp(x), 9000, 'replicate')\n    return y[:-2] * y[1:-1] * y[2:]\n"
    x = np.zeros(50, np.float32)
    x[[0, -1]] = -np.inf, np.inf
    y = np.pad(np.exp(x), 9000, "edge")
    np.testing.assert_array_equal(tdsl.compile(source).f(x), y[:-2] * y[1:-1] * y[2:])


def test_a_stage_that_is_read_at_two_far_places_is_stored():
    halves = tdsl.compile(
        "def f(x: f32[N]):\n    y = sin(x)\n    return y[: N // 2] + y[N - N // 2 :] + y[1 : N // 2 + 1]\n"
    ).f
    assert "stored" in halves.explain()


def test_rows_that_are_left_over_in_a_tile():
    x, taps = (np.arange(n).reshape(shape).astype(np.float32) % 7 for n, shape in ((9766, (257, 38)), (30, (6, 5))))
    source = (
        "def f(x: s8[H, 38], w: f32[6, 5]): return depthwise_conv(cast(x % 9 - 4, f32), w, None, 1, 1, 1, axes=(0, 1))"
    )
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x % 9 - 4, 1), (6, 5))
    np.testing.assert_array_equal(tdsl.compile(source, "neon").f(x.astype("i1"), taps), (windows * taps).sum((2, 3)))
