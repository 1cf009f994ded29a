"""Leaves only the operations that OpenCL C has, in the forms that cost least in 32-bit registers."""

from collections.abc import Callable
from math import copysign

from tdsl.backends.opencl.operations import INTEGER_OPS
from tdsl.lowering.analysis.ranges import cannot_wrap, fits, range_of
from tdsl.lowering.ir.build import apply, bitcast, cast, clamp, eq, le, maximum, minimum, sat_cast, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.ops import OPS
from tdsl.lowering.ir.pattern import Rules
from tdsl.lowering.ir.types import BOOL, F16, F32, S32, integer
from tdsl.lowering.vector.expand import EXPAND, as_unsigned

CHEAPER, LAST = Rules(), Rules()


def legalizer() -> Callable[[Expr], Expr]:
    legal, finished = CHEAPER.rewriter(lambda node: None if _is_legal(node) else EXPAND.first(node)), LAST.rewriter()
    return lambda root: finished(legal(root))


def _is_legal(node: Expr) -> bool:
    if node.op not in OPS or OPS[node.op].form == "choice" or node.op == "bitcast":
        return True
    source, target = node.args[0].dtype, node.dtype
    if node.op == "cast":
        narrows = source.is_float and target.is_integer and target.bits < 32
        return {source, target} == {F16, F32} or not (narrows or {source, target} & {F16, BOOL})
    if source is BOOL:
        return node.op in ("and", "or", "xor", "not")
    return (source is not F16 and node.op not in ("min", "max")) if source.is_float else node.op in INTEGER_OPS


@CHEAPER.rule("sat_add(a, b)", "sat_sub(a, b)")
def saturate_in_a_register(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if a.dtype.bits >= 32:
        return None
    return sat_cast(apply(node.op.removeprefix("sat_"), cast(a, S32), cast(b, S32)), a.dtype)


@CHEAPER.rule("sat_cast(x)")
def clamp_and_convert(node: Expr, x: Expr) -> Expr:
    target, (low, high) = node.dtype, range_of(x)
    if x.dtype.bits == 64 and target.bits < 32:
        # NVIDIA's driver loses a 64-bit limit in some lanes when it packs them, so the last limits have 32 bits.
        x = cast(x, S32) if fits(x, S32) else _saturated_word(x)
    x = maximum(x, target.min) if low < target.min else x
    return cast(minimum(x, target.max) if high > target.max else x, target)


def _saturated_word(x: Expr) -> Expr:
    low_word, sign = cast(x, S32), cast(x >> 63, S32) if x.dtype.is_signed else const(0, S32, x.lanes)
    is_exact = eq(cast(x >> 32, S32), sign) & eq(low_word >> 31, sign)
    return select(is_exact, low_word, sign ^ S32.max)


@CHEAPER.rule("cast(cast(x.s32))")
def stay_in_a_register(node: Expr, x: Expr) -> Expr | None:
    middle = node.args[0].dtype
    return cast(x, node.dtype) if node.dtype is S32 and middle.is_integer and fits(x, middle) else None


@CHEAPER.rule("min(cast(x.s32), c)", "max(cast(x.s32), c)")
def limit_before_narrowing(node: Expr, x: Expr, c: Expr) -> Expr | None:
    narrows = node.dtype.is_integer and node.dtype.bits < 32 and fits(x, node.dtype)
    return cast(apply(node.op, x, c.attr), node.dtype) if narrows else None


@CHEAPER.rule("min.s32(add(x, d), c)", "max.s32(add(x, d), c)")
def limit_before_adding(node: Expr, x: Expr, c: Expr, d: Expr) -> Expr | None:
    """This and its neighbours bring the limits of successive saturations together."""
    is_exact = cannot_wrap(x + d) and S32.min <= c.attr - d.attr <= S32.max
    return apply(node.op, x, c.attr - d.attr) + d if x.op in ("min", "max") and is_exact else None


@CHEAPER.rule("min.s32(min(x, d), c)", "max.s32(max(x, d), c)")
def tighter_limit(node: Expr, x: Expr, c: Expr, d: Expr) -> Expr:
    return apply(node.op, x, apply(node.op, c, d))


@CHEAPER.rule("max.s32(min(x, d), c)")
def lower_limit_first(node: Expr, x: Expr, c: Expr, d: Expr) -> Expr | None:
    return clamp(x, c, d) if c.attr <= d.attr else None


@LAST.rule("add.s32(min(max(x, c), d), n)")
def add_between_limits(node: Expr, x: Expr, c: Expr, d: Expr, n: Expr) -> Expr | None:
    """Some GPUs add and limit in one instruction. The first limit is the one that keeps the sum from overflowing."""
    if not cannot_wrap(node) or c.attr > d.attr:
        return None
    return minimum(maximum(x, c) + n, d + n) if n.attr < 0 else maximum(minimum(x, d) + n, c + n)


@CHEAPER.rule("max(x, 0)")
def positive_part(node: Expr, x: Expr) -> Expr | None:
    zero = node.args[1]
    return select(le(x, zero), zero, x) if x.dtype.is_float and zero.is_const and copysign(1, zero.attr) > 0 else None


@CHEAPER.rule("max(a, b)")
def greater_magnitude(node: Expr, a: Expr, b: Expr) -> Expr | None:
    """Floats without a sign are in the order of their bits, with NaN above all."""
    bits = [_magnitude_bits(x) for x in (a, b)] if node.dtype.is_float else [None]
    return bitcast(maximum(bits[0], bits[1]), node.dtype) if bits[0] and bits[1] else None


def _magnitude_bits(x: Expr) -> Expr | None:
    if x.op == "abs":
        return as_unsigned(x.args[0]) & integer(x.dtype.bits, True).max
    is_unsigned = x.op == "bitcast" and not x.args[0].dtype.is_signed
    return x.args[0] if is_unsigned and fits(x.args[0], integer(x.dtype.bits, True)) else None


@CHEAPER.rule("cast.s32(round(div.f32(x, c)))")
def divide_by_a_reciprocal(node: Expr, x: Expr, c: Expr) -> Expr | None:
    """One correction makes the quotient exact (Markstein), unless it is too small or large to matter to an integer."""
    if not 2.0**-40 < abs(c.attr) < 2.0**40:
        return None
    reciprocal = const(1.0, F32, x.lanes) / c
    estimate = x * reciprocal
    corrected = apply("fma", apply("fma", estimate, -c, x), reciprocal, estimate)
    return cast(apply("round", select(le(apply("abs", estimate), 2.0**32), corrected, estimate)), S32)


@CHEAPER.rule("when(t, when(u, a, b), b)")
def one_test_for_a_border(node: Expr, t: Expr, u: Expr, a: Expr, b: Expr) -> Expr | None:
    """A lone load under one test needs no branch on devices that can predicate it."""
    return None if u.reads_memory or u.lanes != t.lanes else apply("when", t & u, a, b)
