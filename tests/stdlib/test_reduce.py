import numpy as np
import pytest
from scipy import special
from structural import check, check_refused, noise

import tdsl

AXES = [None, 0, -1, (0, 2), ()]


def test_reductions_on_every_target(target):
    x, n = noise("f32", 5, 37), noise("s8", 5, 37)
    wide = x.astype(float)
    expected = {
        "reduce_sum(x, 1)": wide.sum(1).astype(np.float32),
        "reduce_mean(x, 0, True)": wide.mean(0, keepdims=True).astype(np.float32),
        "reduce_mean(n, 1)": n.mean(1).astype(np.int8),
        "argmax(n, 1)": n.argmax(1).astype(np.int32),
        "softmax(x)": special.softmax(wide, -1).astype(np.float32),
    }
    check(expected, target, atol=2e-6, rtol=1e-6, x=x, n=n)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 1e-3), ("f32", 1e-5), ("f64", 1e-13)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_floats(dtype, tolerance, keepdims):
    x = noise(dtype, 2, 3, 5) / 2
    functions = {name: getattr(np, name) for name in ("sum", "prod", "min", "max", "mean")}
    functions |= {"variance": np.var, "std": np.std}
    functions["sum_square"] = lambda v, axis, keepdims: np.sum(v * v, axis, keepdims=keepdims)
    expected = {
        f"reduce_{name}(x, {axis}, {keepdims})": function(x.astype(float), axis, keepdims=keepdims).astype(x.dtype)
        for name, function in functions.items()
        for axis in AXES
    }
    check(expected, atol=tolerance, rtol=tolerance, x=x)


@pytest.mark.parametrize("dtype", ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"])
def test_integers(dtype):
    x = noise(dtype, 9, 7)
    exact = x.astype(object)
    expected = {
        "reduce_sum(x, 1, dtype=x.dtype)": x.sum(1, x.dtype),
        "reduce_sum(x, dtype=s64)": x.sum(dtype=np.int64),
        "reduce_prod(x, 0, dtype=u32)": x.prod(0, np.uint32),
        "reduce_sum_square(x, 1, dtype=u32)": (x.astype(np.uint32) ** 2).sum(1, np.uint32),
        "reduce_min(x, 0)": x.min(0),
        "reduce_max(x, 1, dtype=f64)": x.max(1).astype(float),
        "reduce_mean(x, 1)": np.array([abs(t) // 7 * (1 if t > 0 else -1) for t in exact.sum(1)], x.dtype),
        "reduce_mean(stack((x, x, x)), 0)": x,
    }
    check(expected, x=x)
    check({"reduce_mean(x, 0, dtype=f64)": (exact.sum(0) / 9).astype(float)}, rtol=1e-12, x=x)


def test_variance_of_integers_and_samples():
    x = noise("u8", 9, 7)
    expected = {
        "reduce_variance(x, 1, dtype=f32)": np.float32(x.var(1)),
        "reduce_std(x, 0, ddof=1, dtype=f64)": x.std(0, ddof=1),
        "reduce_variance(x, 1, ddof=8, dtype=f32)": np.full(9, np.inf, np.float32),
    }
    check(expected, rtol=1e-6, x=x)


def test_bool():
    x = noise("bool", 9, 2)
    expected = {
        "reduce_min(x, 1)": x.all(1),
        "reduce_max(x, 1)": x.any(1),
        "reduce_sum(x, 0, dtype=u8)": x.sum(0, np.uint8),
        "reduce_mean(x, 1, dtype=f32)": x.mean(1, np.float32),
        "argmax(x, 1)": x.argmax(1).astype(np.int32),
    }
    check(expected, x=x)


def test_over_nothing():
    expected = {"1 / reduce_sum(x, 1)": np.full(2, np.inf, np.float32), "reduce_prod(x)": np.float32(1)}
    x = noise("f32", 2, 0)
    check(expected | {"reduce_max(x, 0)": x.max(0), "softmax(x)": x}, x=x)


@pytest.mark.parametrize("target", ["interp", "cpu"])
def test_positions_are_of_the_first_extreme_or_nan(target):
    nan, inf = np.nan, np.inf
    x = np.array(
        [[1, 3, 3, 1], [2, nan, 9, nan], [-0.0, 0.0, -0.0, 0.0], [-inf] * 4, [inf, -inf, inf, nan]], np.float32
    )
    check({f"{f}(x, 1)": getattr(x, f)(1).astype(np.int32) for f in ("argmax", "argmin")}, target, x=x)


def test_quantized():
    codes = noise("u8", 6, 5)
    real = (codes - 120.0) / 32

    def coded(values, scale=1 / 32, offset=120, dtype=np.uint8):
        return np.clip(np.rint(values / scale) + offset, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)

    expected = {
        "reduce_sum(x, 1)": coded(real.sum(1)),
        "reduce_sum(x, dtype=f32)": np.float32(real.sum()),
        "reduce_mean(x, 1)": coded(real.mean(1)),
        "reduce_max(x, 0)": codes.max(0),
        "reduce_min(x, 0, dtype=f32)": np.float32(real.min(0)),
        "reduce_prod(x[:2], 0)": coded(real[:2].prod(0)),
        "reduce_sum_square(x, 1, dtype=qsymm16(0.25))": coded((real**2).sum(1), 0.25, 0, np.int16),
        "argmin(x, 1)": codes.argmin(1).astype(np.int32),
        "softmax(x, dtype=qasymm8(1 / 256, 0))": coded(special.softmax(real, 1), 1 / 256, 0),
        "log_softmax(x, dtype=qasymm8_signed(1 / 16, 127))": coded(special.log_softmax(real, 1), 1 / 16, 127, np.int8),
    }
    check(expected, x=("qasymm8(1 / 32, 120)", codes))


@pytest.mark.parametrize("beta", [1, 0.3, -1])
def test_softmax_is_accurate_far_from_its_maximum(beta):
    x = noise("f32", 4, 300) * 5 + np.float32([[0], [1e4], [-1e4], [90]])
    check({f"softmax(x, beta={beta})": np.float32(special.softmax(beta * x.astype(float), 1))}, rtol=1e-5, x=x)
    logarithms = np.float32(special.log_softmax(beta * x.astype(float), 1))
    check({f"log_softmax(x, beta={beta})": logarithms}, rtol=1e-5, x=x)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("reduce_sum(x)", "dtype=s32"),
        ("reduce_prod(x > 0)", "dtype"),
        ("reduce_mean(x > 0)", "dtype"),
        ("reduce_std(x)", "dtype=f32"),
        ("reduce_max(x, (0, -2))", "repeated"),
        ("reduce_min(x[4:])", "empty"),
        ("reduce_mean(x[4:], 0)", "empty"),
        ("argmax(x[4:], 0)", "empty"),
        ("argmin(x, 2)", "axis 2"),
        ("softmax(x)", "f16, f32 or a quantized type"),
    ],
)
def test_mistakes(expression, message):
    check_refused(expression, message, x=noise("u8", 4, 6))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_the_variance_of_small_integers_loses_nothing_to_a_large_mean(dtype):
    info = np.iinfo(dtype)
    x = np.stack([np.full(50_000, info.max), np.full(50_000, info.min), np.resize([info.min, info.max], 50_000)])
    x[0, 7] -= 1
    np.testing.assert_allclose(tdsl.ops.reduce_variance(x.astype(dtype), 1, dtype=tdsl.f32), x.var(1), 3e-7)
