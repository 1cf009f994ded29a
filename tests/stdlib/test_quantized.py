"""Quantized operators give the exact result wherever the true value is over 1/16 of a step from a tie."""

from typing import NamedTuple

import numpy as np
import pytest
from conformance.reference import ACTIVATIONS, STORAGE
from elementwise import assert_results, awkward_floats, evaluate, every_value, pairs

import tdsl

BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "abs_diff": lambda a, b: abs(a - b),
    "squared_diff": lambda a, b: (a - b) ** 2,
    "prelu": lambda a, b: np.where(a > 0, a, a * b),
}


class Type(NamedTuple):
    name: str
    scale: float
    offset: int = 0

    def __str__(self):
        return f"{self.name}({self.scale})" if "qsymm" in self.name else f"{self.name}({self.scale}, {self.offset})"

    @property
    def limits(self):
        return np.iinfo(STORAGE[self.name])

    def real(self, codes):
        return (codes.astype(np.float64) - self.offset) * float(np.float32(self.scale))

    def steps(self, real):
        """NaN stands at the offset."""
        steps = np.nan_to_num(real / float(np.float32(self.scale))) + self.offset
        return np.clip(steps, self.limits.min, self.limits.max)


def random_type(rng, names, scale):
    name = str(rng.choice(names))
    limits = np.iinfo(STORAGE[name])
    return Type(name, float(scale), 0 if "qsymm" in name else int(rng.integers(limits.min, limits.max + 1)))


def assert_follows_the_rule(got, real, dtype, label):
    assert got.dtype == dtype.limits.dtype
    assert abs(got - dtype.steps(real)).max() <= 0.5 + 1 / 16, label


@pytest.mark.parametrize("name", ["qasymm8", "qasymm8_signed", "qasymm16"])
@pytest.mark.parametrize("scales", [(0.5, 1), (0.1, 0.4), (0.75, 0.5), (1, 6), (0.5, 5), (7, 254)])
def test_requantizing_sends_ties_to_even(name, scales):
    source, result = Type(name, scales[0], 4), Type("qasymm8", scales[1], 101)
    codes = np.arange(source.limits.min, source.limits.max + 1).astype(source.limits.dtype)
    exact = (np.rint(source.real(codes) / float(np.float32(result.scale))) + 101).clip(0, 255).astype(np.uint8)
    calls = [f"quantize(x, {result})", f"max(x, x, dtype={result})", f"activation(x, 'identity', dtype={result})"]
    assert_results(dict.fromkeys(calls, exact), x=(str(source), codes))


def check_binary(first, second, result, x, y, target="interp", names=BINARY):
    a, b = first.real(x), second.real(y)
    with np.errstate(all="ignore"):
        exact = {f"{name}(x, y, dtype={result})": BINARY[name](a, b) for name in names}
        exact[f"quantize(x, {result})"] = a
        results = evaluate(list(exact), target, x=(first, x), y=(second, y))
        for call, got in results.items():
            assert_follows_the_rule(got, exact[call], result, f"{call} of {first} and {second}")
    return results


@pytest.mark.parametrize("result_scale", [0.05, 0.001])
def test_every_pair_of_8_bit_codes(result_scale, target):
    types = Type("qasymm8", 0.02, 120), Type("qasymm8_signed", 0.03, 7), Type("qasymm8", result_scale, 128)
    x, y = pairs(every_value("u8"), every_value("s8"))
    assert_results(check_binary(*types, x, y), target, x=(types[0], x), y=(types[1], y))


@pytest.mark.parametrize("seed", range(40))
def test_8_bit_sums_with_random_scales(seed):
    rng = np.random.default_rng(seed)
    scales = 0.05 * 2 ** rng.uniform(-3, 3, 2), 0.05
    first, second, result = (random_type(rng, ["qasymm8", "qasymm8_signed", "qsymm8"], s) for s in np.hstack(scales))
    x, y = pairs(every_value("u8").view(first.limits.dtype), every_value("u8").view(second.limits.dtype))
    check_binary(first, second, result, x, y, names=["add", "sub"])


@pytest.mark.parametrize("seed", range(40))
def test_any_types_with_extreme_scales(seed):
    rng = np.random.default_rng(seed)
    scales = 0.01 * 2 ** rng.uniform(-2, 2, 2), 0.01 * 2 ** rng.uniform(-20, 6)
    first, second, result = (random_type(rng, list(STORAGE), scale) for scale in np.hstack(scales))
    x = rng.integers(first.limits.min, first.limits.max, 9000, first.limits.dtype, endpoint=True)
    y = rng.integers(second.limits.min, second.limits.max, 9000, second.limits.dtype, endpoint=True)
    # Two thirds of the pairs all but cancel, in the sum or in the difference.
    y[:6000] = second.steps(first.real(x[:6000]) * np.resize([1, -1], 6000)).round()
    check_binary(first, second, result, x, y)


@pytest.mark.parametrize(
    ("source", "result"),
    [
        (Type("qasymm8", 0.04, 130), Type("qasymm8_signed", 0.02, -40)),
        (Type("qasymm8_signed", 0.1, -3), Type("qasymm8_signed", 0.1, -3)),
        (Type("qsymm16", 2**-12), Type("qsymm16", 2**-15)),
        (Type("qasymm16", 1e-6, 30000), Type("qsymm16", 1e-6)),
    ],
    ids=str,
)
def test_unary_operators_on_every_code(source, result):
    x = every_value(f"u{source.limits.bits}").view(source.limits.dtype)
    v = source.real(x)
    with np.errstate(all="ignore"):
        exact = {f"activation(x, '{name}', 0.75, -0.5": f(v, 0.75, -0.5) for name, f in ACTIVATIONS.items()}
        exact |= {f"{name}(x": getattr(np, name)(v) for name in ("exp", "log", "sin", "cos", "tanh", "sqrt", "abs")}
        exact |= {"neg(x": -v, "rsqrt(x": 1 / np.sqrt(v), "clamp(x, -0.3, 1": v.clip(-0.3, 1), "add(x, 1": v + 1}
        calls = [f"{call}, dtype={result})" for call in exact]
        results = evaluate(calls, x=(source, x))
        for call, real in zip(calls, exact.values()):
            assert_follows_the_rule(results[call], real, result, call)


@pytest.mark.parametrize("target", ["cpu", "c", "neon", "opencl"])
def test_unary_operators_give_the_same_codes_on_every_target(target):
    x, result = (Type("qasymm8", 0.04, 130), every_value("u8")), Type("qasymm8_signed", 0.02, -40)
    calls = [f"{call}, dtype={result})" for call in ("log(x", "activation(x, 'gelu'", "activation(x, 'relu'")]
    assert_results(evaluate(calls, x=x), target, x=x)


def test_quantize_divides_in_f32_and_rounds_ties_to_even(target):
    x = np.concatenate([awkward_floats("f32"), np.arange(-600, 600) * 0.05, [3e9, -3e9, 4000]], dtype=np.float32)
    expected = {}
    for dtype in Type("qasymm8", 0.1, 3), Type("qsymm8", 0.1), Type("qasymm16", 0.1, 40000), Type("qsymm16", 0.1):
        with np.errstate(over="ignore"):
            steps = np.nan_to_num(np.rint(x / np.float32(0.1))).astype(np.float64) + dtype.offset
        codes = steps.clip(dtype.limits.min, dtype.limits.max).astype(dtype.limits.dtype)
        expected[f"quantize(x, {dtype})"] = codes
        expected[f"dequantize(quantize(x, {dtype}))"] = dtype.real(codes).astype(np.float32)
    assert_results(expected, target, x=x)


def test_run_time_and_per_channel_parameters(target):
    source = """
def f(x: f32[N, C], scale: f32[C], offset: s32[C], zero: s8, step: f32):
    codes = quantize(x, s8, scale=scale, offset=offset)
    return codes, dequantize(codes, scale=scale, offset=offset), quantize(x, u8, scale=step, offset=zero)
"""
    x = np.random.default_rng(0).uniform(-40, 40, (30, 5)).astype(np.float32)
    scale, offset = np.float32([0.1, 0.5, 1, 3, 0.001]), np.int32([0, -128, 127, 5, 40000])
    codes, real, shared = tdsl.compile(source, target=target).f(x, scale, offset, -7, 0.25)
    np.testing.assert_array_equal(codes, np.clip(np.rint(x / scale) + offset, -128, 127).astype(np.int8), strict=True)
    np.testing.assert_array_equal(real, (codes - offset).astype(np.float32) * scale, strict=True)
    np.testing.assert_array_equal(shared, np.clip(np.rint(x * 4) - 7, 0, 255).astype(np.uint8), strict=True)


def test_comparisons_use_real_values_and_casts_use_codes():
    first, second = Type("qasymm8", 0.5, 100), Type("qsymm8", 0.25)
    x, y = pairs(every_value("u8"), every_value("s8"))
    expected = {
        "less(x, y)": first.real(x) < second.real(y),
        "equal(x, 1.5)": x == 103,
        "cast(x, f32)": x.astype(np.float32),
        "bitcast(x, s8)": x.view(np.int8),
        "add(x, y, dtype=f32)": (first.real(x) + second.real(y)).astype(np.float32),
    }
    assert_results(expected, x=(first, x), y=(second, y))
