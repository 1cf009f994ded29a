"""The table of operations is what every other derived test trusts, so it is checked against Python's own numbers."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from elementwise import assert_same_bits
from instances import SAMPLES, samples

from tdsl.lowering.ir.ops import OPS, evaluate
from tdsl.lowering.ir.types import BOOL, ELEMENT_TYPES

INTEGERS = [dtype for dtype in ELEMENT_TYPES if dtype.is_integer]
FLOATS = [dtype for dtype in ELEMENT_TYPES if dtype.is_float]
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le")}


def held(value, dtype):
    return min(max(value, dtype.min), dtype.max)


def on_integers(t):
    """Before wrapping to the type."""
    return {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
        **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "min": min, "max": max},
        "floordiv": lambda a, b: a // b if b else 0,
        "mod": lambda a, b: a % b if b else 0,
        "shl": lambda a, n: a << (n if 0 <= n < t.bits else t.bits),
        "shr": lambda a, n: a >> (n if 0 <= n < t.bits else t.bits),
        "sat_add": lambda a, b: held(a + b, t),
        "sat_sub": lambda a, b: held(a - b, t),
        "abs_diff": lambda a, b: abs(a - b),
        "halving_add": lambda a, b: (a + b) // 2,
        "rounding_halving_add": lambda a, b: (a + b + 1) // 2,
        "rounding_shr": lambda a, n: (2 * a + 2**n) // 2 ** (n + 1),
        "mul_high": lambda a, b: a * b // 2**t.bits,
        "rounding_mul_high": lambda a, b: held((2 * a * b + 2 ** (t.bits - 1)) // 2**t.bits, t),
        "popcount": int.bit_count,
    }


def nearest(exact, dtype):
    """A fraction that is not 0, rounded once, with ties to even."""
    limits, size = np.finfo(dtype.numpy), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    step = Fraction(2) ** (max(exponent - (size < Fraction(2) ** exponent), limits.minexp) - limits.nmant)
    rounded = round(size / step) * step
    return (math.inf if rounded >= 2**limits.maxexp else float(rounded)) * (1 if exact > 0 else -1)


def on_floats(t):
    def once(function, t=t):
        """Infinities, NaN and the sign of a zero come from Python's floats."""

        def meaning(*args):
            exact = all(map(math.isfinite, args)) and function(*map(Fraction, args))
            return nearest(exact, t) if exact else function(*args)

        return meaning

    def whole(function):
        return lambda a: math.copysign(function(a), a) if math.isfinite(a) else a

    def extreme(choose):
        return lambda *args: (
            math.nan if any(map(math.isnan, args)) else choose(args, key=lambda x: (x, math.copysign(1, x)))
        )

    fused = once(lambda a, b, e: a * b + e, FLOATS[1] if t.bits == 16 else t)  # f16 is computed in f32
    return {
        **{name: once(getattr(operator, name)) for name in ("add", "sub", "mul", "neg", "abs")},
        **{name: whole(getattr(math, name)) for name in ("floor", "ceil", "trunc")},
        **{"round": whole(round), "min": extreme(min), "max": extreme(max)},
        "div": lambda a, b: once(operator.truediv)(a, b) if b else a * math.copysign(math.inf, b),
        "fma": lambda a, b, e: e if math.isfinite(a) and math.isfinite(b) and math.isinf(e) else fused(a, b, e),
        "sqrt": lambda a: math.nan if a < 0 else math.sqrt(a),
    }


def check(op, dtype, args, meaning):
    answers = list(map(meaning, *(arg.tolist() for arg in args)))
    with np.errstate(over="ignore"):
        expected = np.array([dtype.wrap(x) for x in answers] if dtype.is_integer else answers, dtype.numpy)
    assert_same_bits(evaluate(op, dtype, *args), expected, f"{op} of {args[0].dtype} to {dtype}")


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_arithmetic(dtype):
    meanings = (on_floats if dtype.is_float else on_integers)(dtype) | COMPARISONS
    for op, entry in OPS.items():
        if entry.form in ("same", "compare") and dtype.numpy.kind in entry.kinds:
            args = [samples(f"{dtype}_{k}", SAMPLES)[:: 3 if dtype.is_float else 1] for k in range(entry.arity)]
            if op == "rounding_shr":
                args[1] = args[1] % (dtype.bits - 1) + 1
            if op == "popcount":
                args[0] = args[0] & dtype.max
            check(op, BOOL if entry.form == "compare" else dtype, args, meanings[op])


@pytest.mark.parametrize("source", ELEMENT_TYPES, ids=str)
def test_conversions(source):
    def converted(x, dtype):
        if dtype.is_float:
            return nearest(Fraction(x), dtype) if x and math.isfinite(x) else x
        return 0 if x != x and dtype is not BOOL else int(held(x, dtype)) if source.is_float and dtype.is_integer else x

    values = np.unique(samples(f"{source}_0", SAMPLES))
    for dtype in ELEMENT_TYPES:
        check("cast", dtype, [values], lambda x, dtype=dtype: converted(x, dtype))
        if source.is_integer and dtype.is_integer:
            check("sat_cast", dtype, [values], lambda x, dtype=dtype: held(x, dtype))
