"""What AVX2 and AVX-512 have in common. `$v` is the width of a register."""

from collections.abc import Callable

import numpy as np

from tdsl.backends.emit.isa import Isa
from tdsl.backends.emit.rows import Row
from tdsl.backends.emit.scalar import FLOATS, INTEGERS, SCALAR, literal, shift_in_range
from tdsl.backends.emit.table import Table
from tdsl.lowering.analysis.ranges import contains, fits, range_of
from tdsl.lowering.ir.expr import SMALL_PAIRS, Expr
from tdsl.lowering.ir.types import F16, F32, F64, S16, S32, U32, DType, integer

SMALL = "u8 s8 u16 s16"
NARROW = f"{SMALL} u32 s32"
ROUNDINGS = {"round": "TO_NEAREST_INT", "floor": "TO_NEG_INF", "ceil": "TO_POS_INF", "trunc": "TO_ZERO"}
PREDICATES = {"eq": "EQ_OQ", "ne": "NEQ_UQ", "lt": "LT_OQ", "le": "LE_OQ"}


def spellings(dtype: DType, width: int) -> dict[str, str]:
    floats = {F32: "ps", F64: "pd"}.get(dtype)
    return {
        "v": str(width),
        "i": floats or f"epi{dtype.bits}",  # where the sign makes no difference
        "e": floats or f"ep{'i' if dtype.is_signed else 'u'}{dtype.bits}",
        "r": floats or f"si{width}",
        "p": {F32: "float", F64: "double"}.get(dtype, f"__m{width}i"),
        "d": str(2 * dtype.bits),
    }


def is_unchanged(node: Expr, a: Expr) -> bool:
    return fits(a, node.dtype)


def top_bits_clear(node: Expr, **operands: Expr) -> bool:
    return all(fits(x, integer(x.dtype.bits, True)) for x in operands.values())


def _both_fit(dtype: DType) -> Callable[..., bool]:
    return lambda node, a, b: fits(a, dtype) and fits(b, dtype)


def _ordinary(node: Expr, a: Expr, c: Expr) -> bool:
    return bool(c.attr == c.attr and c.attr != 0)


def _is_worth_a_multiply(node: Expr, a: Expr, c: Expr) -> bool:
    return bool(abs(c.attr).bit_count() > 1)


def _is_one_count(node: Expr, a: Expr, b: Expr) -> bool:
    return b.op in ("splat", "const")


def opaque(width: int) -> str:
    return f"""/* Hides a value from gcc, such as a factor that it would turn into many shifts and additions. */
static inline __m{width}i tdsl_opaque(__m{width}i value) {{
    __asm__("" : "+v"(value));
    return value;
}}"""


def _pairs_fit(node: Expr, e: Expr, a: Expr, b: Expr) -> bool:
    sums = [2 * x * y for x in range_of(a) for y in range_of(b)]
    return node.attr == SMALL_PAIRS or contains(S16, (min(sums), max(sums)))


def _dot_in_pairs(unsigned: str, signed: str) -> str:
    """The first instruction saturates each sum of two products."""
    pairs = f"_mm$v_maddubs_epi16({unsigned}, {signed})"
    return f"_mm$v_add_epi32({{e}}, _mm$v_madd_epi16({pairs}, _mm$v_set1_epi16(1)))"


def _dot_in_shorts(first: str, second: str) -> str:
    """The even bytes and then the odd ones, each widened where it lies."""
    a, b = ("_mm$v_srai_epi16" if dtype == "s8" else "_mm$v_srli_epi16" for dtype in (first, second))
    even = f"_mm$v_madd_epi16({a}(_mm$v_slli_epi16({{a}}, 8), 8), {b}(_mm$v_slli_epi16({{b}}, 8), 8))"
    odd = f"_mm$v_madd_epi16({a}({{a}}, 8), {b}({{b}}, 8))"
    return f"_mm$v_add_epi32({{e}}, _mm$v_add_epi32({even}, {odd}))"


COMMON_ROWS = [
    *(Row(f"{op}(a, b)", f"{INTEGERS} {FLOATS}", f"_mm$v_{op}_$i({{a}}, {{b}})") for op in ("add", "sub")),
    *(Row(f"sat_{op}(a, b)", SMALL, f"_mm$v_{op}s_$e({{a}}, {{b}})") for op in ("add", "sub")),
    *(Row(f"{op}(a, b)", FLOATS, f"_mm$v_{op}_$i({{a}}, {{b}})") for op in ("mul", "div")),
    Row("mul(a, 2)", INTEGERS, "_mm$v_add_$i({a}, {a})"),
    Row(
        "mul(a, b)",
        "u32 s32",
        "_mm$v_madd_epi16({a}, _mm$v_and_si$v({b}, _mm$v_set1_epi32(0xffff)))",
        _both_fit(S16),
    ),
    Row("mul(a, c)", "u16 s16 u32 s32", "_mm$v_mullo_$i({a}, tdsl_opaque({c}))", _is_worth_a_multiply),
    Row("mul(a, b)", "u16 s16 u32 s32", "_mm$v_mullo_$i({a}, {b})"),
    Row("mul(a, b)", "s64", "_mm$v_mul_epi32({a}, {b})", _both_fit(S32)),
    Row("mul(a, b)", "u64 s64", "_mm$v_mul_epu32({a}, {b})", _both_fit(U32)),
    Row("mul_high(a, b)", "u16 s16", "_mm$v_mulhi_$e({a}, {b})"),
    # The instruction wraps where both factors are the least value.
    Row("rounding_mul_high(a, b)", "s16", "_mm$v_mulhrs_epi16({a}, {b})", lambda node, a, b: range_of(b)[0] > S16.min),
    Row(
        "rounding_shr(a, n)",
        "u16 s16",
        "_mm$v_mulhrs_epi16({a}, _mm$v_set1_epi16(0x8000 >> {n}))",
        lambda node, a, n: fits(a, S16),
    ),
    Row("rounding_halving_add(a, b)", "u8 u16", "_mm$v_avg_$e({a}, {b})"),
    Row("fma(neg(a), b, e)", FLOATS, "_mm$v_fnmadd_$i({a}, {b}, {e})"),
    Row("fma(a, b, neg(e))", FLOATS, "_mm$v_fmsub_$i({a}, {b}, {e})"),
    Row("fma(a, b, e)", FLOATS, "_mm$v_fmadd_$i({a}, {b}, {e})"),
    Row("sqrt(a)", FLOATS, "_mm$v_sqrt_$i({a})"),
    Row("abs(a)", "s8 s16 s32", "_mm$v_abs_$i({a})"),
    *(Row(f"{op}(a, b)", NARROW, f"_mm$v_{op}_$e({{a}}, {{b}})") for op in ("min", "max")),
    # These give their second operand for NaN and for equal ones, which is exactly a comparison and a choice.
    *(Row(f"{op}(a, c)", FLOATS, f"_mm$v_{op}_$i({{c}}, {{a}})", _ordinary) for op in ("min", "max")),
    Row("select(lt(a, b), a, b)", FLOATS, "_mm$v_min_$i({a}, {b})"),
    Row("select(lt(b, a), a, b)", FLOATS, "_mm$v_max_$i({a}, {b})"),
    Row("and(not(a), b)", INTEGERS, "_mm$v_andnot_si$v({a}, {b})"),
    *(Row(f"{op}(a, b)", INTEGERS, f"_mm$v_{op}_si$v({{a}}, {{b}})") for op in ("and", "or", "xor")),
    Row("shl(a, n)", "u16 s16 u32 s32 u64 s64", "_mm$v_slli_$i({a}, {n})", shift_in_range),
    Row("shr(a, n)", "u16 u32 u64", "_mm$v_srli_$i({a}, {n})", shift_in_range),
    Row("shr(a, n)", "s16 s32", "_mm$v_srai_$i({a}, {n})", shift_in_range),
    Row(
        "shl(a, n)",
        "u8 s8",
        "_mm$v_and_si$v(_mm$v_slli_epi16({a}, {n}), _mm$v_set1_epi8((char)(0xff << {n})))",
        shift_in_range,
    ),
    Row(
        "shr(a, n)",
        "u8",
        "_mm$v_and_si$v(_mm$v_srli_epi16({a}, {n}), _mm$v_set1_epi8((char)(0xff >> {n})))",
        shift_in_range,
    ),
    Row("shl(a, b)", "u32 s32 u64 s64", "_mm$v_sllv_$i({a}, {b})"),
    Row("shr(a, b)", "u32 u64", "_mm$v_srlv_$i({a}, {b})"),
    Row("shr(a, b)", "s32", "_mm$v_srav_$i({a}, {b})"),
    *(
        Row(f"{op}(a, b)", types, f"_mm$v_{name}_epi16({{a}}, _mm_cvtsi32_si128((uint16_t){{b}}[0]))", _is_one_count)
        for op, types, name in (("shl", "u16 s16", "sll"), ("shr", "u16", "srl"), ("shr", "s16", "sra"))
    ),
    Row("cast(cast.f16(a))", "f32", "_mm$v_cvtph_ps(_mm$v_cvtps_ph({a}, 0))"),
    Row("dot(e, a.s16, b.s16)", "s32", "_mm$v_add_epi32({e}, _mm$v_madd_epi16({a}, {b}))"),
    Row("dot(e, a.u8, 1.u8)", "s32", _dot_in_pairs("{a}", "_mm$v_set1_epi8(1)")),
    Row("dot(e, a.s8, 1.s8)", "s32", _dot_in_pairs("_mm$v_set1_epi8(1)", "{a}")),
    Row("dot(e, a.u8, b.s8)", "s32", _dot_in_pairs("{a}", "{b}"), _pairs_fit),
    *(
        Row(f"dot(e, a.{first}, b.{second})", "s32", _dot_in_shorts(first, second))
        for first, second in (("u8", "u8"), ("u8", "s8"), ("s8", "s8"))
    ),
]


SCALAR_ROWS = [Row("cast(a.f16)", "f32", "_cvtsh_ss({a})"), Row("cast(a.f32)", "f16", "(uint16_t)_cvtss_sh({a}, 0)")]


class X86(Isa):
    scalar_table = Table([*SCALAR_ROWS, *SCALAR.rows], SCALAR.spellings)
    STREAM = "_mm$v_stream_$r(($p *)&@1, @0)"
    FENCE = "_mm_sfence()"
    WRITES_AHEAD = True

    def register_type(self, dtype: DType) -> str:
        return f"__m{8 * self.vector_bytes}" + {F32: "", F64: "d"}.get(dtype, "i")

    def variable_type(self, dtype: DType) -> str:
        """Given `__m512i`, gcc carries each total twice, the second time with the type of its lanes."""
        if dtype not in (S32, U32):
            return self.register_type(dtype)
        return f"__v{self.lanes(dtype)}si"

    def spell_lane(self, value: float, dtype: DType) -> str:
        if dtype in (F32, F64):
            return literal(value, dtype)
        signed = integer(dtype.bits, True)
        return literal(signed.wrap(int(np.float16(value).view(np.int16) if dtype is F16 else value)), signed)

    def bit_cast(self, source: DType, target: DType) -> str:
        return self.table.spell("_mm$v_cast$r_", source) + self.table.spell("$r(@0)", target)
