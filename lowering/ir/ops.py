"""What every operation means, stated in NumPy. The interpreter and constant folding both run this table."""

from collections.abc import Callable
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from tdsl.lowering.ir.types import OVERFLOWS, DType

Array = np.ndarray[Any, Any]


class Op(NamedTuple):
    """`form` gives the types: `same` throughout, a `compare` to bool, a `choice` by a bool, or a `convert`."""

    arity: int
    kinds: str  # of the operands, as NumPy spells them: bool, unsigned, signed integer, float
    meaning: Callable[..., Array]
    form: str = "same"
    commutes: bool = False
    cost: float = 1  # in simple vector instructions


def _exactly(function: Callable[..., Any], saturate: bool = False) -> Callable[..., Array]:
    """An integer operation done without overflow, then fitted to its operands' type."""

    def meaning(*args: Array) -> Array:
        dtype = args[0].dtype
        exact = function(*(np.atleast_1d(a).astype(np.int64 if dtype.itemsize < 4 else object) for a in args))
        limits = np.iinfo(dtype)
        low, high = int(limits.min), int(limits.max)
        fitted = np.clip(exact, low, high) if saturate else (exact - low) % (high - low + 1) + low
        return np.asarray(fitted).astype(dtype).reshape(np.broadcast(*args).shape)

    return meaning


def _saturate(x: Array, dtype: DType) -> Array:
    limits = np.iinfo(x.dtype)
    return np.asarray(np.clip(x, max(dtype.min, limits.min), min(dtype.max, limits.max))).astype(dtype.numpy)


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind != "f" or not dtype.is_integer:
        return x.astype(dtype.numpy)
    wide = x.astype(np.float64)
    above = wide >= float(dtype.max + 1)
    inside = np.where(above | np.isnan(wide), 0, np.maximum(wide, float(dtype.min))).astype(dtype.numpy)
    return np.where(above, dtype.numpy.type(dtype.max), inside)


def _ordered(choose: Callable[..., Array], merge_zeros: Callable[..., Array]) -> Callable[..., Array]:
    def meaning(a: Array, b: Array) -> Array:
        if a.dtype.kind != "f":
            return choose(a, b)
        bits = f"u{a.itemsize}"
        return np.where(a == b, merge_zeros(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b))

    return meaning


def _fma_f64(a: float, b: float, c: float) -> float:
    from fractions import Fraction  # slow to import, and seldom needed

    if not (isfinite(a) and isfinite(b)):
        return a * b + c
    if not isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return a * b + c
    if abs(exact) >= OVERFLOWS[64]:
        return float("inf") if exact > 0 else float("-inf")
    return float(exact)


def _fma(a: Array, b: Array, c: Array) -> Array:
    if a.itemsize == 8:
        return np.asarray(np.frompyfunc(_fma_f64, 3, 1)(a, b, c), np.float64)
    # The product is exact in f64. Rounding the sum to odd there makes the second rounding the only one that shows.
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = np.asarray(product + addend)
    share = total - product
    lost = (product - (total - share)) + (addend - share)
    inexact = np.isfinite(total) & (lost != 0) & (total.view(np.int64) & 1 == 0)
    odd = np.where(inexact, np.nextafter(total, np.copysign(np.inf, lost)), total)
    return odd.astype(np.float32).astype(a.dtype)


def _shift(function: Callable[..., Array]) -> Callable[..., Array]:
    def meaning(x: Array, count: Array) -> Array:
        inside = (count >= 0) & (count < 8 * x.itemsize)
        emptied = function(function(x, 8 * x.itemsize - 1), 1)
        return np.where(inside, function(x, np.where(inside, count, 0).astype(x.dtype)), emptied)

    return meaning


def _mul_high(rounding: bool) -> Callable[..., Array]:
    def meaning(a: Array, b: Array) -> Array:
        shift = 8 * a.itemsize - rounding
        return _exactly(lambda x, y: (x * y + (rounding << (shift - 1))) >> shift, saturate=True)(a, b)

    return meaning


OPS: dict[str, Op] = {
    "add": Op(2, "uif", np.add, commutes=True),
    "sub": Op(2, "uif", np.subtract),
    "mul": Op(2, "uif", np.multiply, commutes=True),
    "div": Op(2, "f", np.divide, cost=6),
    "floordiv": Op(2, "ui", np.floor_divide, cost=6),  # by zero gives 0
    "mod": Op(2, "ui", np.mod, cost=8),
    "neg": Op(1, "uif", np.negative),
    "abs": Op(1, "uif", np.abs),
    "min": Op(2, "buif", _ordered(np.minimum, np.bitwise_or), commutes=True),
    "max": Op(2, "buif", _ordered(np.maximum, np.bitwise_and), commutes=True),
    "fma": Op(3, "f", _fma),
    "sqrt": Op(1, "f", np.sqrt, cost=8),
    "round": Op(1, "f", np.rint),
    "floor": Op(1, "f", np.floor),
    "ceil": Op(1, "f", np.ceil),
    "trunc": Op(1, "f", np.trunc),
    "and": Op(2, "bui", np.bitwise_and, commutes=True),
    "or": Op(2, "bui", np.bitwise_or, commutes=True),
    "xor": Op(2, "bui", np.bitwise_xor, commutes=True),
    "not": Op(1, "bui", np.invert),
    "shl": Op(2, "ui", _shift(np.left_shift)),
    "shr": Op(2, "ui", _shift(np.right_shift)),
    "eq": Op(2, "buif", np.equal, "compare", commutes=True),
    "ne": Op(2, "buif", np.not_equal, "compare", commutes=True),
    "lt": Op(2, "buif", np.less, "compare"),
    "le": Op(2, "buif", np.less_equal, "compare"),
    "select": Op(3, "buif", np.where, "choice"),
    # A select on sizes, positions or a flag, that evaluates only the chosen side: the other may read out of bounds.
    "when": Op(3, "buif", np.where, "choice"),
    # A select whose test seldom holds, so the first side sits behind a branch.
    "rarely": Op(3, "buif", np.where, "choice"),
    # Between integers it wraps. From a float it truncates and saturates, and NaN gives 0.
    "cast": Op(1, "buif", _cast, "convert"),
    "sat_cast": Op(1, "ui", _saturate, "convert"),
    "bitcast": Op(1, "uif", lambda x, dtype: x.view(dtype.numpy), "convert", cost=0),
    "sat_add": Op(2, "ui", _exactly(lambda a, b: a + b, saturate=True), commutes=True),
    "sat_sub": Op(2, "ui", _exactly(lambda a, b: a - b, saturate=True)),
    # The rest come from lowering, and never from a source program.
    "abs_diff": Op(2, "ui", _exactly(lambda a, b: abs(a - b)), commutes=True),
    "halving_add": Op(2, "ui", _exactly(lambda a, b: (a + b) >> 1), commutes=True),
    "rounding_halving_add": Op(2, "ui", _exactly(lambda a, b: (a + b + 1) >> 1), commutes=True),
    "rounding_shr": Op(2, "ui", _exactly(lambda a, n: ((a >> (n - 1)) + 1) >> 1)),  # by a constant in 1..bits-1
    "mul_high": Op(2, "ui", _mul_high(rounding=False), commutes=True),  # of any but s64
    "rounding_mul_high": Op(2, "i", _mul_high(rounding=True), commutes=True),  # Q15 or Q31, saturating
    "popcount": Op(1, "ui", lambda x: np.bitwise_count(x).astype(x.dtype)),  # of a value that is not negative
}

REDUCING_OPS = ("add", "mul", "min", "max")
# The reductions of a contraction. A `chain` starts at +0 and takes each `product` with one rounding; where its term is
# a chain, that goes on from the same total. `in_turn` adds its terms from the first to the last.
SEQUENTIAL_OPS = ("chain", "in_turn")
SCATTER_OPS = ("set", *REDUCING_OPS)
CHAIN = 256  # fused multiply-adds in a row, after which a contraction starts a new total


def evaluate(op: str, dtype: DType, *args: Array) -> Array:
    """Apply an operation whose result has type `dtype`."""
    entry = OPS[op]
    with np.errstate(all="ignore"):
        return np.asarray(entry.meaning(*args, dtype) if entry.form == "convert" else entry.meaning(*args))


def identity(op: str, dtype: DType) -> float:
    """The value that a reducing op leaves every other unchanged by, bit for bit."""
    if op in SEQUENTIAL_OPS:
        return -0.0 if op == "in_turn" else 0.0
    if dtype.is_float:
        return {"add": -0.0, "mul": 1.0, "min": float("inf"), "max": float("-inf")}[op]
    return {"add": 0, "mul": 1, "min": dtype.max, "max": dtype.min, "and": -1, "or": 0, "xor": 0}[op]


def is_ordered(op: str, dtype: DType) -> bool:
    """Whether the order of a reduction shows in its result."""
    return op in SEQUENTIAL_OPS or (dtype.is_float and op in ("add", "mul"))


def reduce_in_pairs(op: str, dtype: DType, values: Array) -> Array:
    """Reduce the last axis in the one fixed order: neighbours in pairs, then pairs of pairs; an odd one out waits."""
    if values.shape[-1] == 0:
        return np.full(values.shape[:-1], identity(op, dtype), dtype.numpy)
    while (count := values.shape[-1]) > 1:
        pairs = evaluate(op, dtype, values[..., 0 : count - 1 : 2], values[..., 1::2])
        values = np.concatenate([pairs, values[..., -1:]], axis=-1) if count % 2 else pairs
    return values[..., 0]


def scatter_in_order(op: str, dtype: DType, values: Array, places: Array, updates: Array) -> Array:
    """A copy of a vector, with each update in turn put at its place, or combined with what is there."""
    result = values.copy()
    if op == "set":
        last = np.full(len(values), -1)
        np.maximum.at(last, places, np.arange(len(places)))
        result[last >= 0] = updates[last[last >= 0]]
        return result
    with np.errstate(all="ignore"):
        {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[op].at(result, places, updates)
    if not dtype.is_float or is_ordered(op, dtype):
        return result
    for is_negative in (False, True):  # NumPy does not say which of two zeros is the lesser
        zeros = (updates == 0) & (np.signbit(updates) == is_negative)
        result[places[zeros]] = evaluate(op, dtype, result[places[zeros]], updates[zeros])
    return evaluate(op, dtype, result, values)


def multiply_add(a: Array, b: Array, total: Array) -> Array:
    with np.errstate(all="ignore"):
        return _fma(a, b, total) if a.dtype.kind == "f" else np.asarray(a * b + total)


def dot(total: Array, a: Array, b: Array) -> Array:
    """Adds to each total the products of the narrow lanes that lie within it."""
    products = a.astype(total.dtype) * b.astype(total.dtype)
    return np.asarray(total + products.reshape(len(total), -1).sum(axis=1, dtype=total.dtype))


def contract(a: Array, b: Array) -> Array:
    """The sum of `a * b` along their last axis. Floats go in chains, whose totals are then added in turn."""
    if a.dtype.kind != "f":
        return np.asarray(np.einsum("...k,...k->...", a, b))
    length, shape = a.shape[-1], np.broadcast_shapes(a.shape, b.shape)[:-1]
    totals = np.zeros((*shape, max(-(-length // CHAIN), 1)), a.dtype)
    with np.errstate(all="ignore"):
        for k in range(min(length, CHAIN)):
            left, right = a[..., k::CHAIN], b[..., k::CHAIN]
            unfinished = totals[..., : left.shape[-1]]
            unfinished[...] = _fma(left, right, unfinished)
        return np.asarray(np.add.accumulate(totals, axis=-1)[..., -1])
