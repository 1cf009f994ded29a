"""Integer operators against Python's own integers."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import pytest
from conformance.reference import DTYPES
from elementwise import INTEGERS, assert_results, awkward_floats, awkward_integers, evaluate, every_value, pairs


def quotient(a, b):
    return np.where(b == 0, 0, abs(a) // np.where(b == 0, 1, abs(b))) * np.where((a < 0) ^ (b < 0), -1, 1)


def scaled(divisor, rounding):
    def product(a, b):
        whole, excess = abs(a * b) // divisor, 2 * (abs(a * b) % divisor) - divisor
        tie_goes_up = whole % 2 == 1 if rounding == "to_nearest_even" else True
        size = whole + ((rounding != "to_zero") & ((excess > 0) | ((excess == 0) & tie_goes_up)))
        return np.where(a * b < 0, -size, size)

    return product


# A call without its closing bracket, its exact value, and whether it saturates.
ARITHMETIC = [
    ("add(x, y", np.add, True),
    ("add(x, y, 'wrap'", np.add, False),
    ("sub(x, y", np.subtract, True),
    ("sub(x, y, 'wrap'", np.subtract, False),
    ("mul(x, y", np.multiply, True),
    ("mul(x, y, 1, 'wrap'", np.multiply, False),
    ("mul(x, y, 1 / 8", scaled(8, "to_zero"), True),
    ("mul(x, y, 1 / 2, 'wrap', 'to_nearest_even'", scaled(2, "to_nearest_even"), False),
    ("mul(x, y, 2 ** -31, 'saturate', 'to_nearest_up'", scaled(2**31, "to_nearest_up"), True),
    ("mul(x, y, 1 / 4, 'saturate', 'to_nearest_up'", scaled(4, "to_nearest_up"), True),
    ("mul(x, y, 1 / 255, 'wrap'", scaled(255, "to_zero"), False),
    ("mul(x, y, 1 / 255, 'saturate', 'to_nearest_even'", scaled(255, "to_nearest_even"), True),
    ("div(x, y", quotient, False),
    ("min(x, y", np.minimum, False),
    ("max(x, y", np.maximum, False),
    ("clamp(x, y, 100", lambda a, b: np.minimum(np.maximum(a, b), 100), False),
    ("abs_diff(x, y", lambda a, b: abs(a - b), False),
    ("squared_diff(x, y", lambda a, b: (a - b) ** 2, False),
    ("prelu(x, y", lambda a, b: np.where(a > 0, a, a * b), False),
    ("neg(x", lambda a, b: -a, False),
    ("abs(x", lambda a, b: abs(a), False),
    ("round(x", lambda a, b: a, False),
]


def nearest_float(n, dtype):
    spare = max(abs(n).bit_length() - np.finfo(dtype).nmant - 1, 0)
    return float(round(Fraction(n, 1 << spare)) << spare)


def fit(values, name, saturate=False):
    dtype = np.dtype(DTYPES[name])
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array([nearest_float(int(n), dtype) for n in values]).astype(dtype)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (np.clip(values, low, high) if saturate else (values - low) % (high - low + 1) + low).astype(dtype)


def fixed_point(a, b, name):
    bits = int(name[1:])
    count = np.where((b < 0) | (b > bits), bits + 1, b)
    results = {
        "halving_add(x, y)": fit((a + b) >> 1, name),
        "rounding_halving_add(x, y)": fit((a + b + 1) >> 1, name),
        "halving_sub(x, y)": fit((a - b) >> 1, name),
        "rounding_shift_right(x, 3)": fit((a + 4) >> 3, name),
        "rounding_shift_right(x, y)": fit((2 * a + (1 << count)) >> (count + 1), name),
        "saturating_shift_left(x, y)": fit(a << count, name, saturate=True),
        "left_shift(x, y)": fit(a << count, name),
        "right_shift(x, y)": fit(a >> count, name),
    }
    if bits <= 32:
        results["widening_add(x, y)"] = fit(a + b, f"{name[0]}{2 * bits}")
        results["widening_sub(x, y)"] = fit(a - b, f"s{2 * bits}")
        results["widening_mul(x, y)"] = fit(a * b, f"{name[0]}{2 * bits}")
        results["mul_high(x, y)"] = fit((a * b) >> bits, name)
    if bits <= 32 and name[0] == "s":
        results["rounding_doubling_mul_high(x, y)"] = fit((2 * a * b + (1 << bits - 1)) >> bits, name, saturate=True)
    return results


def logic(x, y):
    comparisons = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    results = {f"{name}(x, y)": getattr(np, name)(x, y) for name in comparisons}
    for name in (f"{kind}_{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")):
        results[f"{name}(x, y)"] = getattr(np, name)(x, y).astype(x.dtype)
    return results | {"logical_not(x)": (x == 0).astype(x.dtype), "bitwise_not(x)": ~x}


@functools.cache
def one_type_case(name):
    eight_bits = name in ("u8", "s8")
    x, y = pairs(*[every_value(name) if eight_bits else awkward_integers(name)] * 2)
    a, b = (v.astype(np.int64 if eight_bits else object) for v in (x, y))
    expected = {f"{call})": fit(exact(a, b), name, saturate) for call, exact, saturate in ARITHMETIC}
    return expected | fixed_point(a, b, name) | logic(x, y), x, y


@pytest.mark.parametrize("name", ["u8", "s8"])
def test_every_pair_of_8_bit_values(name, target):
    expected, x, y = one_type_case(name)
    assert_results(expected, target, x=x, y=y)


@pytest.mark.parametrize(
    ("name", "target"),
    [*itertools.product(INTEGERS[2:], ["cpu", "interp"]), ("s16", "neon"), ("s32", "neon"), ("s64", "opencl")],
)
def test_wider_types_at_their_limits(name, target):
    expected, x, y = one_type_case(name)
    assert_results(expected, target, x=x, y=y)


@pytest.mark.parametrize(("first", "second"), list(itertools.product(INTEGERS, repeat=2)))
def test_mixed_types_are_exact_and_then_converted(first, second):
    x, y = pairs(awkward_integers(first), awkward_integers(second, seed=1))
    a, b = x.astype(object), y.astype(object)
    # The result types rotate, so that each operator meets each of them with many pairs.
    types = itertools.cycle([*INTEGERS, "f16", "f32", "f64"])
    rotated = itertools.islice(types, 8 * INTEGERS.index(first) + INTEGERS.index(second), None)
    expected = {
        f"{call}, dtype={name})": fit(exact(a, b), name, saturate)
        for (call, exact, saturate), name in zip(ARITHMETIC, rotated)
        if not (call.startswith("squared_diff") and name[0] == "f" and "64" in first + second)
    }
    assert_results(expected, x=x, y=y)


@pytest.mark.parametrize("source", [*INTEGERS, "f16", "f32", "f64"])
def test_casts_to_every_type(source):
    if source[0] == "f":
        x = awkward_floats(source)
        whole = np.array([int(v) for v in np.clip(np.nan_to_num(x.astype(np.float64)), -1e30, 1e30)], object)
    else:
        x = awkward_integers(source)
        whole = x.astype(object)
    expected = {f"cast(x, {name})": fit(whole, name, saturate=True) for name in INTEGERS}
    expected |= {f"cast(x, {name}, 'wrap')": fit(whole, name, saturate=source[0] == "f") for name in INTEGERS}
    with np.errstate(over="ignore"):
        expected |= {f"cast(x, {name})": x.astype(DTYPES[name]) for name in ("bool", "f16", "f32", "f64")}
    assert_results(expected, x=x)


def test_sizes_and_literals_pass_through():
    x = np.arange(5, dtype=np.uint8)
    expected = {
        "x[: min(N, 3)]": x[:3],
        "x[: clamp(N - 9, 1, 4)]": x[:1],
        "x[: abs(3 - N)]": x[:2],
        "x[: int(round(2.5))]": x[:2],
        "x + max(2, 3)": x + 3,
        "sub(3, x)": np.uint8([3, 2, 1, 0, 0]),
        "min(x, N - 3)": np.int64([0, 1, 2, 2, 2]),
        "add(arange(N), x)": np.int64([0, 2, 4, 6, 8]),
        "cast(x, f16) * sqrt(4)": np.float16([0, 2, 4, 6, 8]),
    }
    assert_results(expected, x=x)


def test_only_fma_fuses():
    results = evaluate(["fma(x, x, -y)", "sub(mul(x, x), y)"], x=np.float32([1 + 2**-12]), y=np.float32([1 + 2**-11]))
    assert [result[0] for result in results.values()] == [2**-24, 0]
