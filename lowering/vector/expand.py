"""Every operation in terms of plainer ones, for a target that has no instruction for it.

A back end asks `EXPAND.first(node)` for a node that none of its rows match, and selects again from the answer.
"""

from tdsl.lowering.analysis.ranges import cannot_wrap, fits, range_of
from tdsl.lowering.ir.build import (
    apply,
    bitcast,
    cast,
    eq,
    le,
    lt,
    maximum,
    minimum,
    ne,
    sat_cast,
    select,
    splat,
)
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.pattern import Rules
from tdsl.lowering.ir.types import F16, F32, F64, INDEX, S32, S64, U16, U32, U64, integer, resized
from tdsl.lowering.vector import convert, divide

EXPAND = Rules()


def as_unsigned(x: Expr) -> Expr:
    return bitcast(x, integer(x.dtype.bits, False))


def as_signed(x: Expr) -> Expr:
    return bitcast(x, integer(x.dtype.bits, True))


def widened(x: Expr) -> Expr:
    return cast(x, resized(x.dtype, 2 * x.dtype.bits))


@EXPAND.rule("neg(x)", "abs(x)")
def sign(node: Expr, x: Expr) -> Expr:
    if x.dtype.is_float:
        top = 1 << (x.dtype.bits - 1)
        return bitcast(as_unsigned(x) ^ top if node.op == "neg" else as_unsigned(x) & (top - 1), x.dtype)
    if node.op == "neg":
        return Expr("sub", x.dtype, (const(0, x.dtype, x.lanes), x), None, x.lanes)
    return select(lt(x, 0), -x, x) if x.dtype.is_signed else x


@EXPAND.rule(*(f"{op}(a.f16, b)" for op in ("add", "sub", "mul", "div", "min", "max", "eq", "ne", "lt", "le")))
@EXPAND.rule("fma(a.f16, b, e)", *(f"{op}(a.f16)" for op in ("sqrt", "round", "floor", "ceil", "trunc")))
def half_through_single(node: Expr, **operands: Expr) -> Expr:
    """f32 has over twice the digits of f16, so rounding twice gives what rounding once would."""
    return cast(apply(node.op, *map(widened, node.args)), node.dtype)


@EXPAND.rule(*(f"{op}(a.bool, b)" for op in ("min", "max", "eq", "ne", "lt", "le")))
def logic(node: Expr, a: Expr, b: Expr) -> Expr:
    return {"min": a & b, "max": a | b, "eq": ~(a ^ b), "ne": a ^ b, "lt": ~a & b, "le": ~a | b}[node.op]


@EXPAND.rule("min(a, b)", "max(a, b)")
def extremes(node: Expr, a: Expr, b: Expr) -> Expr:
    """For floats, choosing both ways round differs only for zeros and NaN, where merging the bits settles it."""

    def choose(first: Expr, otherwise: Expr) -> Expr:
        return select(lt(first, otherwise) if node.op == "min" else lt(otherwise, first), first, otherwise)

    if not a.dtype.is_float:  # the same test for both, which a sort then shares
        return select(lt(a, b), a, b) if node.op == "min" else select(lt(a, b), b, a)
    if b.is_const and b.attr == b.attr and b.attr != 0:
        return choose(b, a)
    one, other = as_unsigned(choose(a, b)), as_unsigned(choose(b, a))
    if node.op == "min":
        return bitcast(one | other, a.dtype)
    # Where the signs differ, they are two zeros or there is a NaN; either way the sign may be cleared.
    return bitcast((one | other) ^ ((one ^ other) & (1 << (a.dtype.bits - 1))), a.dtype)


@EXPAND.rule("not(x)")
def complement(node: Expr, x: Expr) -> Expr:
    return x ^ -1


@EXPAND.rule("sat_add(a, b)", "sat_sub(a, b)")
def saturating(node: Expr, a: Expr, b: Expr) -> Expr:
    adds = node.op == "sat_add"
    if a.lanes == 1 and a.dtype.bits < 32:
        return sat_cast(apply(node.op.removeprefix("sat_"), cast(a, S32), cast(b, S32)), a.dtype)
    if not a.dtype.is_signed:
        return a + minimum(b, ~a) if adds else maximum(a, b) - b
    wrapped = a + b if adds else a - b
    overflowed = lt((a ^ wrapped) & ((b ^ wrapped) if adds else (a ^ b)), 0)
    return select(overflowed, (a >> (a.dtype.bits - 1)) ^ a.dtype.max, wrapped)


@EXPAND.rule("abs_diff(a, b)")
def difference(node: Expr, a: Expr, b: Expr) -> Expr:
    return maximum(a, b) - minimum(a, b)


@EXPAND.rule("halving_add(a, b)", "rounding_halving_add(a, b)")
def average(node: Expr, a: Expr, b: Expr) -> Expr:
    return (a & b) + ((a ^ b) >> 1) if node.op == "halving_add" else (a | b) - ((a ^ b) >> 1)


@EXPAND.rule("rounding_shr(x, n)")
def rounding_shift(node: Expr, x: Expr, n: Expr) -> Expr:
    biased = x + (1 << (n.attr - 1))
    return biased >> n if cannot_wrap(biased) else (x >> n) + ((x >> (n - 1)) & 1)


@EXPAND.rule("mul_high(a, b)", "rounding_mul_high(a, b)")
def high_half(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if a.dtype.bits == 64:
        return divide.high_half(a, b) if a.dtype is U64 else None
    product, bits = widened(a) * widened(b), a.dtype.bits
    if node.op == "mul_high":
        return cast(product >> bits, a.dtype)
    return sat_cast((product + (1 << (bits - 2))) >> (bits - 1), a.dtype)


@EXPAND.rule("floordiv(a, b)", "mod(a, b)")
def division(node: Expr, a: Expr, b: Expr) -> Expr | None:
    """Only 64-bit lanes that each have their own divisor are left to scalar code."""
    scalar = b.args[0] if b.op == "splat" else const(b.attr, b.dtype) if b.is_const else None
    if a.lanes == 1 or (scalar is None and a.dtype.bits == 64):
        return None
    if node.op == "mod":
        return select(eq(b, 0), b, a - a // b * b)
    if scalar is None:
        return divide.through_floats(a, b)
    if a.dtype.bits == 8:
        return cast(widened(a) // splat(widened(scalar), a.lanes), a.dtype)
    return divide.by_a_constant(a, scalar.attr) if b.is_const and b.attr > 1 else divide.by_a_scalar(a, scalar)


@EXPAND.rule("mul(x, c)")
def multiply_by_a_power_of_two(node: Expr, x: Expr, c: Expr) -> Expr | None:
    return x << (c.attr.bit_length() - 1) if x.dtype.is_integer and c.attr > 0 and c.attr.bit_count() == 1 else None


@EXPAND.rule("mul(a, b)", "shl(a, b)", "shr(a, b)")
def in_a_wider_type(node: Expr, a: Expr, b: Expr) -> Expr | None:
    return cast(apply(node.op, widened(a), widened(b)), a.dtype) if a.dtype.is_integer and a.dtype.bits < 32 else None


@EXPAND.rule("shr.s64(a, b)")
def shift_with_sign(node: Expr, a: Expr, b: Expr) -> Expr:
    flip = select(lt(a, 0), const(-1, S64, a.lanes), 0)
    return as_signed(as_unsigned(a ^ flip) >> as_unsigned(b)) ^ flip


@EXPAND.rule("sat_cast(x)")
def saturate(node: Expr, x: Expr) -> Expr:
    target, (low, high) = node.dtype, range_of(x)
    if x.lanes > 1 and x.dtype.bits > 2 * target.bits:
        return sat_cast(sat_cast(x, resized(x.dtype, x.dtype.bits // 2)), target)
    x = maximum(x, target.min) if low < target.min else x
    return cast(minimum(x, target.max) if high > target.max else x, target)


@EXPAND.rule("cast.bool(x)")
def truth(node: Expr, x: Expr) -> Expr:
    return ne(x, 0)


@EXPAND.rule("cast(x.bool)")
def zero_or_one(node: Expr, x: Expr) -> Expr:
    return select(x, const(1, node.dtype, x.lanes), 0)


@EXPAND.rule("cast.f32(x.f16)")
def half_to_single(node: Expr, x: Expr) -> Expr:
    bits = cast(bitcast(x, U16), U32)
    magnitude = (bits & 0x7FFF) << 13
    finite = bitcast(bitcast(magnitude, F32) * 2.0**112, U32)
    return bitcast(select(lt(magnitude, 0x7C00 << 13), finite, magnitude | 0x7F800000) | (bits & 0x8000) << 16, F32)


@EXPAND.rule("cast.f16(x.f32)")
def single_to_half(node: Expr, x: Expr) -> Expr:
    bits = bitcast(x, U32)
    magnitude = bits & 0x7FFFFFFF
    # Next to 0.5, the steps of an f32 are those of a subnormal f16.
    tiny = bitcast(bitcast(magnitude, F32) + 0.5, U32) - 0x3F000000
    normal = minimum((magnitude + (0xFFF - (112 << 23)) + ((magnitude >> 13) & 1)) >> 13, 0x7C00)
    half = select(lt(magnitude, 113 << 23), tiny, select(le(magnitude, 0x7F800000), normal, 0x7E00))
    return bitcast(cast(half | (bits >> 16) & 0x8000, U16), F16)


@EXPAND.rule("cast.f16(x.f64)")
def double_to_half(node: Expr, x: Expr) -> Expr:
    """Rounding to odd at 21 digits is exact in f32, and keeps what the one real rounding needs."""
    bits = bitcast(x, U64)
    dropped = (1 << 32) - 1
    odd = select(eq(bits & dropped, 0), bits, bits & ~dropped | (dropped + 1))
    return cast(cast(bitcast(odd, F64), F32), F16)


@EXPAND.rule("cast(x)")
def convert_in_steps(node: Expr, x: Expr) -> Expr | None:
    source, target = x.dtype, node.dtype
    if F16 in (source, target):
        # An integer that f32 has to round is infinite in f16 anyway.
        return cast(cast(x, F32), target)
    if source.is_float and target.is_integer:
        if target.bits < 32:
            return sat_cast(cast(x, S32), target)
        if target in (S32, INDEX):
            return None
        return convert.float_to_u32(x) if target is U32 else convert.float_to_wide_integer(x, target)
    if target.is_float:
        if source.is_integer and source is not S32 and fits(x, S32):
            return cast(cast(x, S32), target)
        if source is U32:
            return cast(x >> 16, target) * 65536.0 + cast(x & 0xFFFF, target)
        return convert.wide_integer_to_float(x, target) if source.is_integer and source.bits == 64 else None
    if source.bits == target.bits:
        return bitcast(x, target)
    step = resized(source, source.bits // 2 if target.bits < source.bits else source.bits * 2)
    return None if step is target else cast(cast(x, step), target)
