"""Resampling by a whole factor needs no gather, and gives the bits that the general code does."""

import numpy as np
import pytest

import tdsl


@pytest.mark.parametrize("shape", [(384, 384), (48, 64), (576, 96)])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "cubic", "area"])
def test_whole_factors(mode, shape):
    source = f"def f(x: f32[H, W]): return resize(x, (192, 192), '{mode}')"
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    resized = tdsl.compile(source).f
    np.testing.assert_array_equal(resized(x), tdsl.compile(source, "interp").f(x))
    assert ":s64" not in resized.ir("loop", x)


@pytest.mark.parametrize("dtype", ["u8", "s8", "s32"])
def test_integers_still_wrap(dtype):
    source = f"def f(): return ((cast(arange(700), {dtype}, 'wrap') * 6 - 100) // 4) % 12"
    positions = np.arange(700).astype(dtype.replace("u", "uint").replace("s", "int"))
    np.testing.assert_array_equal(tdsl.compile(source).f(), (positions * 6 - 100) // 4 % 12)
