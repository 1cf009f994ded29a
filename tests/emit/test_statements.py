"""Where the C has its work: what leaves the loops, and which steps may overlap."""

import numpy as np
import pytest

import tdsl

SCALED = "def f(x: f32[H, W], gain: f32[{}]): return x[:, 1:] * sqrt(gain[1] / 3)"


@pytest.mark.parametrize("target", ["cpu", "c", "neon"])
def test_arithmetic_on_unchanging_elements_is_done_once(target):
    kernel = tdsl.compile(SCALED.format(2), target).f
    x, gain = np.arange(120, dtype=np.float32).reshape(3, 40), np.float32([1, 5])
    np.testing.assert_array_equal(kernel(x, gain), x[:, 1:] * np.sqrt(gain[1] / 3))
    source = kernel.source()
    assert source.count("gain[1]") == 1 and source.index("gain[1]") < source.index("for (int64_t i0")


def test_an_element_that_may_not_exist_is_not_read_early():
    source = tdsl.compile(SCALED.format("N"), "neon").f.source()
    assert source.index("gain[") > source.index("for (int64_t i0")


@pytest.mark.parametrize("target", ["cpu", "neon"])
@pytest.mark.parametrize("body", ["x + 1", "x", "fill_border(x, 3, mode='replicate')", "x - reduce_max(x, 1)[:, None]"])
def test_a_call_in_place_repeats_only_the_steps_that_it_may(body, target):
    kernel = tdsl.compile(f"def f(x: u8[H, W]): return {body}", target).f
    for width in (8, 37, 75, 1100):
        x = np.random.default_rng(width).integers(0, 256, (9, width), np.uint8)
        expected = kernel(x)
        np.testing.assert_array_equal(kernel(x, out=x), expected)


def test_a_rare_case_reads_many_values_again_instead_of_holding_them():
    text = "def f(x: f32[N, 7, 7]): return reduce_mean(x, (1, 2))"
    assert '::: "memory"' in tdsl.compile(text, "avx2").f.source()
    x = np.random.default_rng(0).random((37, 7, 7), np.float32)
    x[::5] *= np.float32(3e38)  # their sums overflow
    np.testing.assert_array_equal(tdsl.compile(text).f(x), tdsl.compile(text, "interp").f(x))
