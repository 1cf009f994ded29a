"""Constructors that fold constants and keep index arithmetic in its normal form."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from math import gcd

import numpy as np

from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, Operand, const
from tdsl.lowering.ir.ops import OPS, evaluate, identity
from tdsl.lowering.ir.types import BOOL, INDEX, S32, DType

TRUE, FALSE = const(True, BOOL), const(False, BOOL)


def apply(op: str, *operands: Operand, dtype: DType | None = None) -> Expr:
    """An operation of `OPS`. Numbers take the type of the other operands; `dtype` is a conversion's result."""
    if len(operands) == 2 and (known := _on_indices(op, *operands)) is not None:
        return known
    entry = OPS[op]
    values = operands[1:] if entry.form == "choice" else operands
    typed = [x for x in values if isinstance(x, Expr)]
    common = typed[0].dtype if typed else INDEX
    lanes = max((x.lanes for x in operands if isinstance(x, Expr)), default=1)
    args = tuple(x if isinstance(x, Expr) else const(x, common, lanes) for x in operands)
    result = dtype or (BOOL if entry.form == "compare" else common)

    if entry.form == "convert" and result is common:
        return args[0]
    if entry.form == "choice":
        if args[0].is_const or args[1] is args[2]:
            return args[1] if args[0].attr else args[2]
    elif common is INDEX and lanes == 1 and (normal := _normal_index(op, args)) is not None:
        return normal
    elif all(x.is_const for x in args):
        value = evaluate(op, result, *(np.array(x.attr, x.dtype.numpy) for x in args)).item()
        if value == value or op != "bitcast":  # a Python float would lose a NaN's bits
            return const(value, result, lanes)
    if entry.commutes and args[0].is_const:
        args = args[::-1]
    if common is BOOL and op in ("and", "or") and (args[1].is_const or args[0] is args[1]):
        return args[1] if args[1].attr == (op == "or") else args[0]
    return Expr(op, result, args, None, lanes)


def _on_indices(op: str, a: Operand, b: Operand) -> Expr | None:
    """A short way for most of the arithmetic that the passes do."""
    if not (isinstance(a, Expr) and a.dtype is INDEX):
        return None
    b = b if isinstance(b, Expr) else const(b)
    return _normal_index(op, (a, b)) if a.lanes == b.lanes == 1 else None


@lru_cache(maxsize=1 << 14)
def _normal_index(op: str, args: tuple[Expr, ...]) -> Expr | None:
    if op in ("add", "sub"):
        return index.weighted_sum(zip(args, (1, 1 if op == "add" else -1)))
    if op in ("mul", "neg"):
        return index.from_terms(index.terms(Expr(op, INDEX, args)))
    if op in ("floordiv", "mod"):
        return _normal_division(op, *args)
    if op not in ("min", "max", "lt", "le", "eq", "ne"):
        return None
    a, b = args
    if op in ("min", "max"):
        for low, high in ((a, b), (b, a)):
            if index.evidently_at_most(low, high):
                return low if op == "min" else high
        return None
    if index.evidently_at_most(a, b, op != "le"):
        return FALSE if op == "eq" else TRUE
    if index.evidently_at_most(b, a, op != "lt"):
        return TRUE if op == "ne" else FALSE
    return const(op == "eq", BOOL) if a is b else None


def _normal_division(op: str, a: Expr, b: Expr) -> Expr | None:
    if a.equals(0) or b.equals(0):
        return const(0)
    if op == "floordiv" and a.op == "floordiv" and all(map(index.evidently_nonnegative, (a.args[1], b))):
        divisor = a.args[1] * b
        if max(index.terms(divisor).values()) <= S32.max:
            return a.args[0] // divisor
    if not b.is_const or b.attr < 0:
        return None
    quotient, rest = index.divide(a, b)
    if rest.is_const:
        return quotient if op == "floordiv" else rest
    if op == "mod":
        return Expr(op, INDEX, (rest, b))
    if (shared := gcd(index.content(index.split_constant(rest)[0]), b.attr)) > 1:
        return quotient + index.divide(rest, const(shared))[0] // const(b.attr // shared)
    return quotient + Expr(op, INDEX, (rest, b))


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments."""
    if tuple(args) == node.args:
        return node
    if node.op in OPS:
        return apply(node.op, *args, dtype=node.dtype if OPS[node.op].form == "convert" else None)
    if node.op == "splat":
        return splat(args[0], node.lanes)
    return Expr(node.op, node.dtype, tuple(args), node.attr, node.lanes)


def splat(scalar: Expr, lanes: int) -> Expr:
    if scalar.is_const:
        return const(scalar.attr, scalar.dtype, lanes)
    return scalar if lanes == 1 else Expr("splat", scalar.dtype, (scalar,), None, lanes)


def cast(x: Expr, dtype: DType) -> Expr:
    return apply("cast", x, dtype=dtype)


def sat_cast(x: Expr, dtype: DType) -> Expr:
    return apply("sat_cast", x, dtype=dtype)


def bitcast(x: Expr, dtype: DType) -> Expr:
    return apply("bitcast", x, dtype=dtype)


def select(test: Expr, a: Operand, b: Operand) -> Expr:
    return apply("select", test, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def clamp(x: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(x, low), high)


def lt(a: Operand, b: Operand) -> Expr:
    return apply("lt", a, b)


def le(a: Operand, b: Operand) -> Expr:
    return apply("le", a, b)


def eq(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def ne(a: Operand, b: Operand) -> Expr:
    return apply("ne", a, b)


def all_of(tests: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: a & b, dict.fromkeys(tests), TRUE)


def in_bounds(indices: Iterable[Expr], shape: Iterable[Expr]) -> Expr:
    return all_of(le(0, i) & lt(i, extent) for i, extent in zip(indices, shape))


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: a * b, factors, const(1))


def ravel(position: Iterable[tuple[Expr, Expr]]) -> Expr:
    """The number, in C order, of a position whose indices are given with their extents."""
    number = const(0)
    for at, extent in position:
        number = number * extent + at
    return number


def ceil_div(a: Expr, b: Operand) -> Expr:
    return (a + b - 1) // b


def multiply_add(a: Expr, b: Expr, total: Expr) -> Expr:
    """A step of a contraction."""
    return apply("fma", a, b, total) if total.dtype.is_float else total + a * b


def nothing(op: str, dtype: DType, lanes: int = 1) -> Expr:
    """The total of no terms, which changes no other total. For a sum of floats it is -0."""
    return const(identity(op, dtype), dtype, lanes)


def in_pairs(op: str, values: Sequence[Expr]) -> Expr:
    """One or more values reduced in the fixed order of `ops.reduce_in_pairs`."""
    while len(values) > 1:
        pairs = [apply(op, a, b) for a, b in zip(values[::2], values[1::2])]
        values = [*pairs, *values[2 * len(pairs) :]]
    return values[0]
