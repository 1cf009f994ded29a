"""Vectors of bools as masks: signed integers with all bits set or clear, as wide as whatever they choose between.

A CPU with mask registers holds them as predicates instead: one bit a lane, and a register for each register of data.
"""

from collections.abc import Callable

from tdsl.lowering.ir.build import cast, lt, ne, sat_cast, splat
from tdsl.lowering.ir.expr import Expr, const, shuffle, walk
from tdsl.lowering.ir.pattern import Rules
from tdsl.lowering.ir.types import BOOL, U8, DType, integer
from tdsl.lowering.vector.expand import EXPAND
from tdsl.lowering.vector.lanes import constants

MASKS, PREDICATES = Rules(), Rules()
PREDICATE_TYPES = {bits: DType(f"p{bits}", f"i{bits // 8}") for bits in (8, 16, 32, 64)}  # by the data's width
LOGIC, COMPARISONS = ("and", "or", "xor", "not"), ("eq", "ne", "lt", "le")


def mask(test: Expr, bits: int) -> Expr:
    return Expr("mask", integer(bits, True), (test,), None, test.lanes)


def natural_mask(test: Expr, make: Callable[[Expr, int], Expr]) -> Expr:
    """At the width of what was compared, which takes no conversion."""
    compared = walk(test, operands=lambda node: node.args if node.dtype is BOOL else ())
    return make(test, next((node.dtype.bits for node in compared if node.dtype is not BOOL and node.lanes > 1), 8))


def blend(test: Expr, a: Expr, b: Expr) -> Expr:
    return Expr("blend", a.dtype, (mask(test, a.dtype.bits), a, b), None, a.lanes)


def _resized(narrow_or_wide: Expr, dtype: DType) -> Expr:
    narrows = dtype.bits < narrow_or_wide.dtype.bits < 64
    return sat_cast(narrow_or_wide, dtype) if narrows else cast(narrow_or_wide, dtype)


@MASKS.rule("select(t, a, b)")
def choose_by_mask(node: Expr, t: Expr, a: Expr, b: Expr) -> Expr:
    return blend(t.args[0], b, a) if t.op == "not" else blend(t, a, b)


@MASKS.rule("mask(t)")
def mask_of(node: Expr, t: Expr) -> Expr | None:
    dtype, bits = node.dtype, node.dtype.bits
    if t.op in ("const", "vector"):
        return constants([-int(value) for value in (t.attr if t.op == "vector" else [t.attr] * t.lanes)], dtype)
    if t.op == "splat":
        return splat(-cast(t.args[0], dtype), t.lanes)
    if t.op in ("load", "gather"):
        return mask(ne(Expr(t.op, U8, t.args, t.attr, t.lanes), 0), bits)
    if t.op == "shuffle":
        return _shuffled_mask(t, dtype)
    if t.op in LOGIC:
        return Expr(t.op, dtype, tuple(mask(arg, bits) for arg in t.args), None, t.lanes)
    if t.op in ("select", "when", "rarely"):
        return Expr(t.op, dtype, (t.args[0], *(mask(arg, bits) for arg in t.args[1:])), None, t.lanes)
    if (plainer := EXPAND.first(t)) is not None:
        return mask(plainer, bits)
    a, b = t.args
    if a.dtype.bits != bits:
        return _resized(mask(t, a.dtype.bits), dtype)
    if t.op == "ne":
        return ~mask(Expr("eq", BOOL, t.args, None, t.lanes), bits)
    return ~mask(lt(b, a), bits) if t.op == "le" and a.dtype.is_integer else None


def _shuffled_mask(test: Expr, dtype: DType) -> Expr:
    """Bools in memory are moved while they are still bytes."""
    if all(arg.op in ("load", "const") for arg in test.args):
        stored = (cast(x, U8) if x.is_const else Expr("load", U8, x.args, x.attr, x.lanes) for x in test.args)
        return mask(ne(shuffle(stored, test.attr), 0), dtype.bits)
    return shuffle((mask(arg, dtype.bits) if arg.lanes > 1 else -cast(arg, dtype) for arg in test.args), test.attr)


def as_bytes(test: Expr) -> Expr:
    """As bools are stored."""
    return mask(test, 8) & const(1, integer(8, True), test.lanes)


def predicate(test: Expr, bits: int) -> Expr:
    return Expr("mask", PREDICATE_TYPES[bits], (test,), None, test.lanes)


@PREDICATES.rule("select(t, a, b)", "blend(mask(t), a, b)")
def choose_by_predicate(node: Expr, t: Expr, a: Expr, b: Expr) -> Expr:
    t, a, b = (t.args[0], b, a) if t.op == "not" else (t, a, b)
    return Expr("blend", a.dtype, (predicate(t, a.dtype.bits), a, b), None, a.lanes)


@PREDICATES.rule("mask(t)")
def predicate_of(node: Expr, t: Expr) -> Expr | None:
    """Comparisons and logic are done on predicates, and all else on masks."""
    dtype, bits = node.dtype, node.dtype.bits

    def converted(other: Expr) -> Expr:
        return Expr("cast", dtype, (other,), None, t.lanes)

    if dtype is not PREDICATE_TYPES[bits]:
        return converted(predicate(t, bits)) if t.op in (*LOGIC, *COMPARISONS) else mask_of(node, t)
    if t.op in LOGIC:
        return Expr(t.op, dtype, tuple(predicate(arg, bits) for arg in t.args), None, t.lanes)
    if t.op in ("load", "gather"):
        return predicate(ne(Expr(t.op, U8, t.args, t.attr, t.lanes), 0), bits)
    if (plainer := EXPAND.first(t)) is not None:
        return predicate(plainer, bits)
    if t.op not in COMPARISONS:
        return converted(mask(t, bits))
    return converted(predicate(t, bits * 2 if t.args[0].dtype.bits > bits else bits // 2))
