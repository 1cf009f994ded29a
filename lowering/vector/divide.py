"""Integer division of vectors, for which no CPU has an instruction.

x // d     ->     (mul_high(x, m) + x) >> n,  where scalar code finds m and n once
"""

from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.build import apply, bitcast, cast, eq, le, lt, maximum, minimum, select, splat
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import F32, F64, S32, S64, U32, U64, DType, integer

LOW_HALF = (1 << 32) - 1


def by_a_constant(x: Expr, divisor: int) -> Expr:
    """Multiplies by a reciprocal that is rounded up, and has enough bits for every value that x can take."""
    (low, high), bits = range_of(x), x.dtype.bits
    if divisor.bit_count() == 1:
        return x >> (divisor.bit_length() - 1)
    # The floor of a negative number is the complement of the floor of its complement.
    flip = x >> (bits - 1) if low < 0 else None
    magnitude = bitcast(x if flip is None else x ^ flip, integer(bits, False))
    for shift in range(divisor.bit_length() + 1):
        factor = -(-(1 << (bits + shift)) // divisor)
        if (factor * divisor - (1 << (bits + shift))) * max(high, ~low) < 1 << (bits + shift):
            break
    quotient = apply("mul_high", magnitude, factor % (1 << bits))
    if factor >> bits:
        quotient, shift = apply("halving_add", quotient, magnitude), shift - 1
    quotient = bitcast(quotient >> shift if shift else quotient, x.dtype)
    return quotient if flip is None else quotient ^ flip


def by_a_scalar(x: Expr, divisor: Expr) -> Expr:
    """As Granlund and Montgomery do it. A divisor of 0 gives 0, as the quotient is shifted out whole."""
    bits, unsigned = x.dtype.bits, integer(x.dtype.bits, False)

    def everywhere(scalar: Expr, dtype: DType = unsigned) -> Expr:
        return splat(cast(scalar, dtype), x.lanes)

    size = maximum(cast(bitcast(apply("abs", divisor), unsigned), U64), 1)
    length = _bit_length(size - 1)
    factor = everywhere(_fraction((const(1, U64) << length) - size, size, bits) + 1)
    shift = select(eq(divisor, 0), const(bits + 1, U64), length)
    if not x.dtype.is_signed:
        high, first = apply("mul_high", x, factor), minimum(length, 1)
        return (high + ((x - high) >> everywhere(first))) >> everywhere(shift - first)
    # Where d is negative, x // d is the complement of (x - 1) // -d.
    is_negative = cast(lt(divisor, 0), x.dtype)
    limit = everywhere(select(eq(divisor, 0), x.dtype.min, is_negative), x.dtype)
    flip = select(lt(x, limit), const(-1, x.dtype, x.lanes), 0)
    magnitude = bitcast((x - everywhere(is_negative, x.dtype)) ^ flip, unsigned)
    quotient = (apply("mul_high", magnitude, factor) + magnitude) >> everywhere(shift)
    return bitcast(quotient, x.dtype) ^ flip ^ everywhere(-is_negative, x.dtype)


def through_floats(a: Expr, b: Expr) -> Expr:
    """A float with more digits than the integers cannot round a quotient up to the next whole number."""
    real, whole = (F64, a.dtype) if a.dtype.bits == 32 else (F32, S32)
    quotient = cast(cast(apply("floor", cast(a, real) / cast(b, real)), whole), a.dtype)
    return select(eq(b, 0), b, select(eq(b, -1), -a, quotient) if a.dtype is S32 else quotient)


def high_half(a: Expr, b: Expr) -> Expr:
    """Of the product of two u64, from the products of their halves."""
    a_low, a_high, b_low, b_high = a & LOW_HALF, a >> 32, b & LOW_HALF, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & LOW_HALF) >> 32)


def _bit_length(x: Expr) -> Expr:
    """Of a u64, from its exponent as a float. Without its second bit it cannot be rounded up to the next."""
    exponent = bitcast(cast(x & ~(x >> 1), F64), S64) >> 52
    return bitcast(maximum(exponent - 1022, 0), U64)


def _fraction(rest: Expr, divisor: Expr, bits: int) -> Expr:
    """So many binary places of `rest / divisor`, which is below 1. For 64 that is long division, as Knuth does it."""
    if bits <= U32.bits:
        return (rest << bits) // divisor
    scale = 64 - _bit_length(divisor)
    rest, divisor, places = rest << scale, divisor << scale, const(0, U64)
    for _ in range(2):
        guess = rest // (divisor >> 32)
        owed, held = guess * (divisor & LOW_HALF), rest % (divisor >> 32) << 32
        digit = select(le(owed, held), guess, guess - 1 - cast(lt(divisor, owed - held), U64))
        rest, places = (rest << 32) - digit * divisor, places << 32 | digit
    return places
