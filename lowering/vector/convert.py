"""Conversions between floats and the integers that have no instruction, worked out on their bits."""

from tdsl.lowering.ir.build import apply, bitcast, cast, clamp, eq, le, lt, select
from tdsl.lowering.ir.expr import Expr, const
from tdsl.lowering.ir.types import F32, F64, S32, S64, U32, U64, DType

# As the bits of f64. Whatever is put in their low 32 bits is added to them, in units of 1 and of 2**32.
TWO_TO_52, TWO_TO_84 = 0x433 << 52, 0x453 << 52
SPARE_BITS = (1 << 11) - 1  # of a 64-bit integer, beyond the digits of an f64


def wide_integer_to_float(x: Expr, dtype: DType) -> Expr:
    """Each half is exact as an f64, so their sum is rounded once."""
    bits, bias = bitcast(x, U64), (1 << 63) * x.dtype.is_signed
    if dtype is F32:
        # Rounding to odd keeps what the one real rounding needs.
        is_exact = eq((bits + (1 << 53) >> 54) if x.dtype.is_signed else bits >> 53, 0)
        odd = (bits | (bits & SPARE_BITS) + SPARE_BITS) & ~SPARE_BITS
        return cast(cast(bitcast(select(is_exact, bits, odd), x.dtype), F64), F32)
    high, low = (bits >> 32) ^ (TWO_TO_84 | bias >> 32), bits & U32.max | TWO_TO_52
    return bitcast(high, F64) - float(2**84 + 2**52 + bias) + bitcast(low, F64)


def float_to_wide_integer(x: Expr, dtype: DType) -> Expr:
    """The digits are shifted into place. Those of a tiny value, of a huge one and of NaN are all shifted out."""
    x = cast(x, F64)
    bits = bitcast(x, U64)
    magnitude = (bits << 11 | 1 << 63) >> (1023 + 63 - (bits >> 52 & 0x7FF))
    if dtype is U64:
        return select(le(2.0**64, x), U64.max, select(lt(0.0, x), magnitude, 0))
    sign = select(lt(x, 0.0), const(-1, S64, x.lanes), 0)
    return select(le(2.0**63, apply("abs", x)), sign ^ S64.max, (bitcast(magnitude, S64) ^ sign) - sign)


def float_to_u32(x: Expr) -> Expr:
    if x.dtype is F64:
        held = select(lt(0.0, x), select(lt(x, U32.max), x, U32.max), 0.0)
        return cast(bitcast(apply("trunc", held) + 2.0**52, U64), U32)
    low, excess = clamp(cast(x, S32), 0, S32.max), cast(x - 2.0**31, S32)
    return select(le(2.0**31, x), bitcast(excess, U32) + (1 << 31), bitcast(low, U32))
