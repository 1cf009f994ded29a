"""Integer operands in the narrow types that dot-product instructions take.

The sum of `(a - p) * (b - q)` is that of `a * b`, less q times the sum of a and p times that of `b - q`. So offsets
leave the inner loop, and a byte can change its signedness, which is an offset of 128.
"""

from typing import NamedTuple

from tdsl.lowering.analysis.cost import typical_count
from tdsl.lowering.analysis.ranges import fits
from tdsl.lowering.contract.operands import Contraction, Tensors
from tdsl.lowering.ir.build import apply, bitcast, cast
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import BY_NAME, S8, S16, S32, U8, DType
from tdsl.lowering.machine import Machine
from tdsl.lowering.tensor.simplify import ALGEBRA


class Codes(NamedTuple):
    """An operand that is `values - offset`. The offset is the same for all the terms of a sum."""

    values: Expr
    offset: Expr

    def as_type(self, dtype: DType) -> "Codes":
        if dtype is self.values.dtype or fits(self.values, dtype):
            return Codes(cast(self.values, dtype), self.offset)
        flipped = bitcast(bitcast(self.values, U8) ^ 128, dtype)
        return Codes(flipped, self.offset + (128 if dtype is U8 else -128))


class Narrowed(NamedTuple):
    a: Codes
    b: Codes
    dtype: DType  # of the totals
    group: int = 1  # the neighbouring terms that one instruction sums
    registers: int = 1  # that it takes besides its operands, on the way


def narrowed(contraction: Contraction, tensors: Tensors, machine: Machine) -> Narrowed:
    """In the cheapest form that gives the same low bits."""
    a, b = contraction.a, contraction.b
    if a.dtype.is_integer and a.dtype.bits <= 32:
        wide = [ALGEBRA.rewriter()(cast(operand, S32)) for operand in (a, b)]
        first, second = (in_bytes(operand, contraction) for operand in wide)
        if first and second and machine.byte_dots:
            forms = [(first.as_type(BY_NAME[x]), second.as_type(BY_NAME[y])) for x, y in machine.byte_dots]
            own = first.values  # a new type of a takes a copy
            costs = {(x, y): (_summed_at_each_call(x, y, contraction, tensors), x.values is not own) for x, y in forms}
            return Narrowed(*min(costs, key=costs.__getitem__), S32, group=4)
        if first and second and machine.has_short_dot and _is_small(second.values, tensors):
            return Narrowed(first.as_type(U8), second, S32, group=4, registers=2)
        first, second = (_in_shorts(operand, codes) for operand, codes in zip(wide, (first, second)))
        if first and second:
            return Narrowed(first, second, S32, group=2 if machine.has_short_dot else 1)
    return Narrowed(Codes(a, const(0, a.dtype)), Codes(b, const(0, b.dtype)), a.dtype)


def _summed_at_each_call(a: Codes, b: Codes, contraction: Contraction, tensors: Tensors) -> float:
    """How many terms. An offset of either operand takes a sum of the other."""
    summed = (other.values for own, other in ((a, b), (b, a)) if not own.offset.equals(0))
    moving = (each for each in summed if not tensors.is_constant(each, contraction.extents))
    return sum(typical_count({axis: n for axis, n in contraction.extents.items() if x.uses(axis)}) for x in moving)


def _is_small(codes: Expr, tensors: Tensors) -> bool:
    return codes.op == "read" and codes.attr in tensors.small_bytes


def _in_shorts(operand: Expr, codes: Codes | None) -> Codes | None:
    if fits(operand, S16):
        return Codes(cast(operand, S16), const(0, S32))
    return codes and codes.as_type(S16)


def in_bytes(operand: Expr, contraction: Contraction) -> Codes | None:
    if operand.op == "cast" and operand.args[0].dtype in (U8, S8):
        return Codes(operand.args[0], const(0, S32))
    if operand.op in ("add", "sub") and not operand.args[1].uses_any(contraction.summed):
        inner, shift = in_bytes(operand.args[0], contraction), operand.args[1]
        shift = shift if operand.op == "sub" else -shift
        return inner and Codes(inner.values, shift if inner.offset.equals(0) else inner.offset + shift)
    if operand.op == "when" and operand.args[2].is_const and (inner := in_bytes(operand.args[1], contraction)):
        border = inner.offset if operand.args[2].equals(0) else inner.offset + operand.args[2]
        if fits(border, inner.values.dtype):
            bordered = apply("when", operand.args[0], inner.values, cast(border, inner.values.dtype))
            return Codes(bordered, inner.offset)
    return next((Codes(cast(operand, dtype), const(0, S32)) for dtype in (U8, S8) if fits(operand, dtype)), None)
