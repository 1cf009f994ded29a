"""Combining the lanes of a vector into a scalar."""

from __future__ import annotations

from itertools import cycle
from typing import TYPE_CHECKING

from tdsl.backends.emit.code import code, ready
from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.scalar import ctype
from tdsl.lowering.analysis.ranges import contains, range_of
from tdsl.lowering.ir.build import bitcast, cast, in_pairs, le, lt, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import BOOL, F32, INDEX, S8, S32, S64, U8, U32, DType, integer
from tdsl.lowering.vector.expand import as_signed, as_unsigned

if TYPE_CHECKING:
    from tdsl.backends.emit.select import Selector

RUNNING_SUMS = 4
INFINITY, MINUS_INFINITY = 0x7F800000, 0xFF800000  # as the bits of an f32


def horizontal(node: Expr, selector: Selector) -> Expr:
    isa, (vector,), op, dtype = selector.isa, node.args, node.attr, node.dtype
    source = vector.args[0] if vector.op == "cast" and dtype is not BOOL else vector
    if op == "add" and source.dtype in (U8, S8) and dtype.is_integer and dtype.bits > 8 and _sums_by_dot(source, isa):
        return selector.scalar(cast(Expr("horizontal", S32, (_byte_sums(source, selector),), op), dtype))
    if narrower := _accumulator_types(node):
        return selector.scalar(cast(Expr("horizontal", narrower[0], (cast(source, narrower[0]),), op), dtype))
    has_instruction = any(isa.table.matching(Expr(op, dtype, (vector, vector), None, vector.lanes)))
    if dtype is F32 and not has_instruction:
        return selector.scalar(_extreme_by_bits(op, vector))

    doubles = op == "add" and dtype.is_integer and source.dtype.is_integer and 2 * source.dtype.bits == dtype.bits
    if doubles and isa.WIDENING_SUMS and source.lanes >= isa.lanes(source.dtype):
        registers = _widening_sums(selector.registers(source), source.dtype, dtype, isa)
    else:
        registers = selector.registers(vector)
    while dtype.is_float and op in ("add", "mul") and len(registers) > 1:
        registers = [isa.in_pairs(op, a, b) for a, b in zip(registers[::2], registers[1::2])]
    total, distance = selector.combine(op, registers, dtype), dtype.itemsize
    if scalar := isa.across(op, total):
        return scalar
    while distance < isa.vector_bytes:
        above = isa.reinterpret(isa.shift_down(isa.reinterpret(total, U8), distance), dtype)
        total, distance = selector.combine(op, [total, above], dtype), 2 * distance
    return code(f"({ctype(dtype)}){isa.table.spell(isa.FIRST_LANE, dtype)}", dtype, ctype(dtype), total)


def _sums_by_dot(vector: Expr, isa: Isa) -> bool:
    return vector.lanes % isa.vector_bytes == 0 and ("dotprod" in isa.features or not isa.WIDENING_SUMS)


def _byte_sums(vector: Expr, selector: Selector) -> Expr:
    """Dot products with ones. Each waits for the last in its running sum, so there are several."""
    lanes, registers = selector.isa.lanes(S32), selector.registers(vector)
    sums, ones = [const(0, S32, lanes)] * min(RUNNING_SUMS, len(registers)), const(1, vector.dtype, 4 * lanes)
    for k, register in zip(cycle(range(len(sums))), registers):
        sums[k] = Expr("dot", S32, (sums[k], ready(register, vector.dtype, 4 * lanes), ones), None, lanes)
    return in_pairs("add", sums)


def _widening_sums(registers: list[Expr], narrow: DType, wide: DType, isa: Isa) -> list[Expr]:
    """Two running sums, as each step of one waits for the last."""
    start, add = (isa.table.spell(text, narrow) for text in isa.WIDENING_SUMS)
    own = integer(wide.bits, narrow.is_signed)
    sums = [isa.op(start, own, register) for register in registers[:2]]
    for k, register in enumerate(registers[2:]):
        sums[k % 2] = isa.op(add, own, register, sums[k % 2])
    return [isa.reinterpret(each, wide) for each in sums]


def _extreme_by_bits(op: str, vector: Expr) -> Expr:
    """The least or greatest lane of f32, from the extremes of its bits, which take fewer instructions to find.

    As unsigned integers, floats run from +0 up to NaN, and then from -0 down to NaN.
    """
    lowest, highest = (Expr("horizontal", U32, (as_unsigned(vector),), each) for each in ("min", "max"))
    top = Expr("horizontal", S32, (as_signed(vector),), "max")
    if op == "max":
        bits = select(lt(MINUS_INFINITY, highest), highest, select(le(0, top), as_unsigned(top), lowest))
    else:
        bits = select(lt(INFINITY, top), as_unsigned(top), select(lt(S32.max, highest), highest, lowest))
    return bitcast(bits, F32)


def _accumulator_types(node: Expr) -> list[DType]:
    """Types narrower than its own in which a horizontal reduction of widened integers gives the same answer."""
    (vector,), op = node.args, node.attr
    if node.dtype is BOOL:
        return [U8]
    as_data = [S64] if node.dtype is INDEX else []
    if vector.op != "cast" or not (node.dtype.is_integer and vector.args[0].dtype.is_integer) or op == "mul":
        return as_data
    low, high = (end * (vector.lanes if op == "add" else 1) for end in range_of(vector))
    types = [integer(bits, low < 0) for bits in (8, 16, 32) if vector.args[0].dtype.bits <= bits < node.dtype.bits]
    return [dtype for dtype in types if contains(dtype, (low, high))] or as_data
