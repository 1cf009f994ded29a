"""Algebra that changes no bit of any result."""

from math import copysign, frexp, inf

from tdsl.lowering.analysis.facts import Facts
from tdsl.lowering.analysis.ranges import cannot_wrap, fits, largest_magnitude, range_of
from tdsl.lowering.ir.build import FALSE, TRUE, apply, cast, sat_cast
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.loops import LoopProgram
from tdsl.lowering.ir.pattern import Rules
from tdsl.lowering.ir.program import Program, Stage
from tdsl.lowering.ir.types import BOOL, INDEX
from tdsl.lowering.machine import Machine

ALGEBRA = Rules()


def simplify(program: Program, machine: Machine) -> Program:
    """Applies the rules below, and drops the clamps and tests that each stage's extents decide."""
    required = program_facts(program)

    def simplified(stage: Stage) -> Stage:
        stage = stage.map(required.simplify)
        return stage.with_body(ALGEBRA.rewriter(required.within(stage.extents).decide)(stage.body))

    return program.map_stages(simplified).without_unread_stages()


def program_facts(program: Program | LoopProgram) -> Facts:
    return Facts().given(*(requirement.test for requirement in program.requirements))


def is_data(node: Expr) -> bool:
    """An integer that is not an index, which has a normal form of its own."""
    return node.dtype.is_integer and node.dtype is not INDEX


@ALGEBRA.rule(
    "add(x, 0)", "sub(x, 0)", "or(x, 0)", "xor(x, 0)", "shl(x, 0)", "shr(x, 0)", "sat_add(x, 0)", "sat_sub(x, 0)"
)
def zero_changes_nothing(node: Expr, x: Expr) -> Expr | None:
    """Of the float zeros, only adding -0 and subtracting +0 keep the sign of a zero."""
    if x.dtype.is_float and (copysign(1, node.args[1].attr if node.args[1].is_const else 0) < 0) != (node.op == "add"):
        return None
    return x


@ALGEBRA.rule("mul(x, 1)", "div(x, 1)", "floordiv(x, 1)", "min(x, x)", "max(x, x)", "not(not(x))", "neg(neg(x))")
def identity(node: Expr, x: Expr) -> Expr:
    return x


@ALGEBRA.rule("mul(x, 0)", "and(x, 0)", "sub(x, x)", "floordiv(x, 0)", "mod(x, 0)")
def always_zero(node: Expr, x: Expr) -> Expr | None:
    return None if x.dtype.is_float else const(0, x.dtype, x.lanes)


@ALGEBRA.rule("add(add(x, c), d)", "mul(mul(x, c), d)", "and(and(x, c), d)")
def gather_constants(node: Expr, x: Expr, c: Expr, d: Expr) -> Expr | None:
    return apply(node.op, x, apply(node.op, c, d)) if is_data(x) else None


@ALGEBRA.rule("div(x, c)")
def divide_by_a_power_of_two(node: Expr, x: Expr, c: Expr) -> Expr | None:
    """Its reciprocal is exact, if it is in range."""
    if abs(frexp(c.attr)[0]) == 0.5 and (reciprocal := const(1 / c.attr, x.dtype, x.lanes)).attr * c.attr == 1:
        return x * reciprocal
    return None


@ALGEBRA.rule("floordiv(x, c)", "mod(x, c)")
def floor_by_a_power_of_two(node: Expr, x: Expr, c: Expr) -> Expr | None:
    if not is_data(x) or c.attr <= 0 or c.attr.bit_count() != 1:
        return None
    return x & (c - 1) if node.op == "mod" else x >> int(c.attr.bit_length() - 1)


@ALGEBRA.rule("shl(x, c)", "shr(x, c)")
def shift_everything_out(node: Expr, x: Expr, c: Expr) -> Expr | None:
    if 0 <= c.attr < x.dtype.bits:
        return None
    return x >> (x.dtype.bits - 1) if node.op == "shr" and x.dtype.is_signed else const(0, x.dtype, x.lanes)


@ALGEBRA.rule("cast(cast(x))", "sat_cast(cast(x))")
def skip_a_conversion(node: Expr, x: Expr) -> Expr | None:
    """The middle type does not matter if it holds every value, or if only its low bits are kept."""
    middle = node.args[0].dtype
    if x.dtype.is_float:
        lossless = middle.is_float and middle.bits > x.dtype.bits
        return cast(x, node.dtype) if lossless and node.dtype.is_float else None
    if not middle.is_integer:
        return None
    if fits(x, middle):
        return cast(x, node.dtype) if node.op == "cast" or x.dtype is BOOL else sat_cast(x, node.dtype)
    truncates = node.op == "cast" and node.dtype.is_integer and node.dtype.bits <= middle.bits
    return cast(x, node.dtype) if truncates else None


@ALGEBRA.rule("bitcast(bitcast(x))")
def skip_a_bitcast(node: Expr, x: Expr) -> Expr:
    return apply("bitcast", x, dtype=node.dtype)


@ALGEBRA.rule("sat_cast(x)")
def nothing_to_saturate(node: Expr, x: Expr) -> Expr | None:
    return cast(x, node.dtype) if fits(x, node.dtype) else None


@ALGEBRA.rule("sat_add(a, b)", "sat_sub(a, b)")
def no_overflow_to_saturate(node: Expr, a: Expr, b: Expr) -> Expr | None:
    plain = apply(node.op.removeprefix("sat_"), a, b)
    return plain if cannot_wrap(plain) else None


@ALGEBRA.rule("abs(x)")
def magnitude_of_a_positive(node: Expr, x: Expr) -> Expr | None:
    return x if x.dtype.is_integer and range_of(x)[0] >= 0 else None


@ALGEBRA.rule("min(a, b)", "max(a, b)")
def ordered_by_range(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if a.dtype.is_float or range_of(a)[1] > range_of(b)[0]:
        return None
    return a if node.op == "min" else b


@ALGEBRA.rule("lt(a, b)", "le(a, b)")
def compared_by_range(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if a.dtype.is_float or node.lanes > 1:
        return None
    strict = node.op == "lt"
    if range_of(a)[1] + strict <= range_of(b)[0]:
        return TRUE
    return FALSE if range_of(a)[0] + strict > range_of(b)[1] else None


@ALGEBRA.rule("lt(c, abs(x))")
def never_so_large(node: Expr, x: Expr, c: Expr) -> Expr | None:
    """So a math function of dequantized values loses its path for huge arguments."""
    return FALSE if x.dtype.is_float and node.lanes == 1 and largest_magnitude(x) <= c.attr < inf else None


@ALGEBRA.rule("select(not(t), a, b)", "when(not(t), a, b)")
def swap_sides(node: Expr, t: Expr, a: Expr, b: Expr) -> Expr:
    return apply(node.op, t, b, a)
