"""AVX2, with FMA and F16C."""

from types import MappingProxyType

from tdsl.backends.emit.isa import Locate
from tdsl.backends.emit.rows import Row
from tdsl.backends.emit.scalar import FLOATS, INTEGERS, SIGNED, UNSIGNED
from tdsl.backends.emit.table import Table
from tdsl.backends.x86.avx2_gathers import GATHERS
from tdsl.backends.x86.avx2_moves import HELPERS, MOVES
from tdsl.backends.x86.common import (
    COMMON_ROWS,
    NARROW,
    PREDICATES,
    ROUNDINGS,
    X86,
    is_unchanged,
    opaque,
    spellings,
    top_bits_clear,
)
from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import F16, F32, F64, U8, DType

HALVES = "_mm256_castsi256_si128({a})", "_mm256_extracti128_si256({a}, 1)"
FLOAT_HALVES = "_mm256_castps256_ps128({a})", "_mm256_extractf128_ps({a}, 1)"
ZERO_OR_NAN = "_mm256_max_$i(_mm256_set1_$i(-0.0f), _mm256_min_$i(_mm256_setzero_$i(), {a}))"


def _spellings(dtype: DType) -> dict[str, str]:
    return {
        **spellings(dtype, 256),
        "k": f"INT{dtype.bits}_MIN",
        "f": {F32: "_mm256_cvtss_f32", F64: "_mm256_cvtsd_f64"}.get(dtype, "_mm256_extract_epi64"),
        "z": "" if dtype in (F32, F64) else ", 0",
        "x": "epi64x" if dtype.is_integer and dtype.bits == 64 else spellings(dtype, 256)["i"],
    }


def _packed(pack: str, operand: str = "{a%}") -> str:
    """Packing works within each half of a register, so the quarters come out in the order 0, 2, 1, 3."""
    return f"_mm256_permute4x64_epi64({pack}({operand.replace('%', '0')}, {operand.replace('%', '1')}), 0xd8)"


def _packed_twice(pack: str) -> str:
    pairs = "_mm256_packs_epi32({a0}, {a1}), _mm256_packs_epi32({a2}, {a3})"
    return f"_mm256_permutevar8x32_epi32({pack}({pairs}), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))"


def _to_integer(convert: str) -> str:
    """The instruction gives the least integer for NaN and for overflow either way."""
    ordered = "_mm256_and_ps({a}, _mm256_cmp_ps({a}, {a}, _CMP_ORD_Q))"
    above = "_mm256_castps_si256(_mm256_cmp_ps({a}, _mm256_set1_ps(0x1p31f), _CMP_GE_OQ))"
    return f"_mm256_xor_si256({convert}({ordered}), {above})"


def _to_short(convert: str) -> str:
    """Only values that are too large need holding back, when the next step saturates anyway."""
    held = "_mm256_min_ps({a%}, _mm256_set1_ps(65536.0f))"
    return f"{convert}(_mm256_and_ps({held}, _mm256_cmp_ps({{a%}}, {{a%}}, _CMP_ORD_Q)))"


def _to_bytes(convert: str) -> str:
    """NaN passes through the minimum and becomes the least integer, which saturates to 0."""
    operands = {f"a{k}": f"{convert}(_mm256_min_ps(_mm256_set1_ps(255.0f), {{a{k}}}))" for k in range(4)}
    return _packed_twice("_mm256_packus_epi16").format(**operands)


def _from_doubles(a: str) -> str:
    held = f"_mm256_min_pd({a}, _mm256_set1_pd(2147483647.0))"
    return f"_mm256_cvttpd_epi32(_mm256_and_pd({held}, _mm256_cmp_pd({a}, {a}, _CMP_ORD_Q)))"


def _ordered_as_doubles(node: Expr, a: Expr, b: Expr) -> bool:
    """Whether their bits are those of positive doubles, none of which a host that flushes subnormals would change."""
    return all(low >= 1 << 52 and high <= 0x7FF << 52 for low, high in map(range_of, (a, b)))


ROWS = [
    *COMMON_ROWS,
    Row(
        "mul(a, b)",
        "u64 s64",
        "_mm256_add_epi64(_mm256_mul_epu32({a}, {b}), _mm256_slli_epi64(_mm256_add_epi64("
        "_mm256_mul_epu32(_mm256_srli_epi64({a}, 32), {b}), _mm256_mul_epu32({a}, _mm256_srli_epi64({b}, 32))), 32))",
    ),
    Row(
        "mul_high(a, b)",
        "u32 s32",
        "_mm256_blend_epi32(_mm256_srli_epi64(_mm256_mul_$e({a}, {b}), 32), "
        "_mm256_mul_$e(_mm256_srli_epi64({a}, 32), _mm256_srli_epi64({b}, 32)), 0xaa)",
    ),
    *(
        Row(f"{op}(a)", FLOATS, f"_mm256_round_$i({{a}}, _MM_FROUND_{way} | _MM_FROUND_NO_EXC)")
        for op, way in ROUNDINGS.items()
    ),
    # The instruction misses a NaN or +0 in its first operand. Adding that, or else -0, puts it right.
    Row("max(a, c)", FLOATS, "_mm256_add_$i(_mm256_max_$i({c}, {a}), {c})", lambda node, a, c: c.attr == 0),
    Row("max(a, b)", FLOATS, f"_mm256_add_$i(_mm256_max_$i({{a}}, {{b}}), {ZERO_OR_NAN})"),
    *(
        Row(
            f"{op}(a, b)",
            "u64 s64",
            f"_mm256_castpd_si256(_mm256_{op}_pd(_mm256_castsi256_pd({{a}}), _mm256_castsi256_pd({{b}})))",
            _ordered_as_doubles,
        )
        for op in ("min", "max")
    ),
    # Comparisons give masks, which `blend` chooses by.
    *(
        Row(f"mask.S({op}(a, b))", FLOATS, f"_mm256_cast$i_si256(_mm256_cmp_$i({{a}}, {{b}}, _CMP_{predicate}))")
        for op, predicate in PREDICATES.items()
    ),
    Row("mask.S(eq(a, b))", INTEGERS, "_mm256_cmpeq_$i({a}, {b})"),
    Row("mask.S(lt(a, b))", SIGNED, "_mm256_cmpgt_$i({b}, {a})"),
    Row("mask.S(lt(a, b))", UNSIGNED, "_mm256_cmpgt_$i({b}, {a})", top_bits_clear),
    Row(
        "mask.S(lt(a, b))",
        UNSIGNED,
        "_mm256_cmpgt_$i(_mm256_xor_si256({b}, _mm256_set1_$x($k)), _mm256_xor_si256({a}, _mm256_set1_$x($k)))",
    ),
    Row("mask.S(le(a, b))", "u8 u16 u32", "_mm256_cmpeq_$i(_mm256_min_$e({a}, {b}), {a})"),
    Row("blend(m.S, a, 0)", INTEGERS, "_mm256_and_si256({m}, {a})"),
    Row("blend(m.S, 0, a)", INTEGERS, "_mm256_andnot_si256({m}, {a})"),
    Row("blend(m.S, a, b)", f"{INTEGERS} f16", "_mm256_blendv_epi8({b}, {a}, {m})"),
    Row("blend(m.S, a, b)", FLOATS, "_mm256_blendv_$i({b}, {a}, _mm256_castsi256_$i({m}))"),
    # Widening.
    *(
        Row(f"cast.{wide}(a)", narrow, tuple(f"_mm256_cvt$e_epi$d({half})" for half in HALVES))
        for wide, narrow in (("W", NARROW), ("s16", "u8"), ("s32", "u16"), ("s64", "u32"))
    ),
    # Narrowing.
    Row("sat_cast.s8(a)", "s32", _packed_twice("_mm256_packs_epi16")),
    Row("sat_cast.u8(a)", "s32", _packed_twice("_mm256_packus_epi16")),
    Row("sat_cast.N(a)", "s16 s32", _packed("_mm256_packs_$i")),
    Row("sat_cast.M(a)", "s16 s32", _packed("_mm256_packus_$i")),
    Row("sat_cast.N(a)", "u16 u32", _packed("_mm256_packus_$i"), top_bits_clear),
    Row("cast.u8(a)", "s32 u32", _packed_twice("_mm256_packus_epi16"), is_unchanged),
    Row("cast.N(a)", "s16 s32", _packed("_mm256_packs_$i"), is_unchanged),
    Row("cast.M(a)", "s16 s32 u16 u32", _packed("_mm256_packus_$i"), is_unchanged),
    *(
        Row(
            f"cast.{narrow}(a)",
            types,
            _packed("_mm256_packus_$i", "_mm256_and_si256({a%}, _mm256_set1_$i((1 << $b / 2) - 1))"),
        )
        for narrow, types in (("N", "u16 s16 u32 s32"), ("M", "s16 s32"))
    ),
    Row(
        "cast.N(a)",
        "u64 s64",
        "_mm256_permute4x64_epi64(_mm256_castps_si256("
        "_mm256_shuffle_ps(_mm256_castsi256_ps({a0}), _mm256_castsi256_ps({a1}), 0x88)), 0xd8)",
    ),
    # To and from floats.
    Row("cast(a.s32)", "f32", "_mm256_cvtepi32_ps({a})"),
    Row("cast(a.s32)", "f64", tuple(f"_mm256_cvtepi32_pd({half})" for half in HALVES)),
    Row("cast(a.f16)", "f32", tuple(f"_mm256_cvtph_ps({half})" for half in HALVES)),
    Row("cast(a.f32)", "f64", tuple(f"_mm256_cvtps_pd({half})" for half in FLOAT_HALVES)),
    Row("cast(a.f32)", "f16", "_mm256_set_m128i(_mm256_cvtps_ph({a1}, 0), _mm256_cvtps_ph({a0}, 0))"),
    Row("cast(a.f64)", "f32", "_mm256_set_m128(_mm256_cvtpd_ps({a1}), _mm256_cvtpd_ps({a0}))"),
    *(
        row
        for operand, convert in (("round(a)", "_mm256_cvtps_epi32"), ("a", "_mm256_cvttps_epi32"))
        for row in (
            Row(f"cast.s32({operand})", "f32", _to_integer(convert)),
            Row(f"cast.s16({operand})", "f32", _packed("_mm256_packs_epi32", _to_short(convert))),
            Row(f"cast.u8({operand})", "f32", _to_bytes(convert)),
        )
    ),
    Row("cast.s32(a)", "f64", f"_mm256_set_m128i({_from_doubles('{a1}')}, {_from_doubles('{a0}')})"),
]


class Avx2(X86):
    helpers = MappingProxyType({**HELPERS, **GATHERS, "tdsl_opaque": opaque(256)})
    vector_bytes = 32
    table = Table(ROWS, _spellings)
    moves = MOVES
    LOAD = "_mm256_loadu_$r((const $p *)&@0)"
    STORE = "_mm256_storeu_$r(($p *)&@1, @0)"
    KEEP_STORED = '; __asm__("" : "+m"(*(__m256i_u *)&@1))'
    STORE_ALIGNMENT = 4  # on AMD's Zen 3
    REGISTERS = tuple(f"xmm{k}" for k in range(16))
    SPLAT = "_mm256_set1_$x(@0)"
    CONSTANTS = "_mm256_setr_$x(@0)"
    FIRST_LANE = "$f(@0$z)"
    ANY = "_mm256_movemask_epi8(@0) != 0"
    GATHER = "_mm256_i32gather_epi32((const int *)&@0, @1, 4)"
    GATHER_NEAR = "tdsl_gather_near(&@0, @1, @2, @3)"
    GATHER_WORDS_NEAR = "tdsl_gather_words_near(&@0, @1, @2, @3)"

    def look_up(self, table: Locate, positions: Expr) -> Expr:
        return self.op("tdsl_look_up((const __m128i *)&@0, @1)", U8, table(0), positions)

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        if start.dtype is F16:
            return self.op("_mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)&@0))", dtype, start)
        load = {2: "_mm_loadu_si128((const __m128i *)&@0)", 4: "_mm_loadl_epi64((const __m128i *)&@0)"}
        text = load.get(dtype.bits // start.dtype.bits)
        return self.op(f"_mm256_cvt{_spellings(start.dtype)['e']}_$i({text})", dtype, start) if text else None
