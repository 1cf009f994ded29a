"""Windows that share their work keep the order of a reduction."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as view
from opencl_support import assert_same
from structural import noise

import tdsl


def total(x):
    """Along the last axis, in pairs."""
    while (n := x.shape[-1]) > 1:
        x = np.concatenate([x[..., : n - 1 : 2] + x[..., 1::2], x[..., n - n % 2 :]], -1)
    return x[..., 0]


@pytest.mark.parametrize("window", [11, 17, 64, 147, 1001])
def test_long_windows_along_a_signal(window):
    kernel = tdsl.compile(f"def f(x: f32[N]): return reduce_sum(windows(x * x, {window}), -1)").f
    for x in noise("f32", window), noise("f32", 9000):
        assert_same(kernel(x), total(view(x * x, window)))
    assert "blocks of reduce_sum" in kernel.explain(x)


@pytest.mark.parametrize("shape", [(6, 7), (19, 3)])
def test_windows_of_an_image_and_the_work_inside_them(shape):
    source = f"""
def f(a: f32[H, W], b: f32[H, W]):
    gaps = abs(windows(a, {shape}) - windows(b, {shape}))
    return reduce_sum(gaps, (2, 3)), reduce_max(gaps, (2, 3)), gaps[:, 0, -1]
"""
    a, b = noise("f32", 2, 40, 70)
    gaps = view(abs(a - b), shape)
    assert_same(tdsl.compile(source).f(a, b), (total(total(gaps)), gaps.max((2, 3)), gaps[:, 0, -1]))


def test_the_second_try_of_a_mean_is_not_computed_beforehand():
    kernel = tdsl.compile("def f(x: f32[H, W]): return reduce_mean(windows(x, (15, 16)), (2, 3))").f
    x = noise("f32", 40, 70)
    assert_same(kernel(x), total(total(view(x, (15, 16)))) / np.float32(240))
    np.testing.assert_allclose(kernel(np.full_like(x, 3e38)), 3e38, 1e-6)
    assert "f32[15, " not in kernel.explain(x)


def test_no_windows_read_nothing():
    kernel = tdsl.compile(
        "def f(x: s32[N], y: s32[M]): return compute((M,), lambda i: reduce_sum(x[i + arange(20)]))"
    ).f
    x = noise("s32", 30)
    assert_same(kernel(x, x[:11]), view(x, 20).sum(1, "i4"))
    assert kernel(x, x[:0]).size == 0
