"""The instructions of AVX-512 (F, BW, DQ and VL). `$l` is the count of T's lanes in a register."""

import operator
from collections.abc import Iterator
from itertools import product

from tdsl.backends.emit.rows import Row
from tdsl.backends.emit.scalar import FLOATS, INTEGERS, SIGNED, shift_in_range
from tdsl.backends.x86.common import COMMON_ROWS, NARROW, PREDICATES, ROUNDINGS, is_unchanged, top_bits_clear

HALVES = "_mm512_castsi512_si256({a})", "_mm512_extracti64x4_epi64({a}, 1)"
FLOAT_HALVES = "_mm512_castps512_ps256({a})", "_mm512_extractf32x8_ps({a}, 1)"
BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
# Each operand of a float's conversion to an integer, with the rounding that the instruction then does itself.
ROUNDED = {**{f"{op}(a)": way for op, way in ROUNDINGS.items()}, "a": ROUNDINGS["trunc"]}


def _ternary_logic() -> Iterator[Row]:
    """Any function of three operands' bits is one instruction, which is given its truth table."""
    a, b, e = 0xF0, 0xCC, 0xAA
    tables = {"or(and(a, b), and(not(a), e))": a & b | ~a & e}
    for (outer, first), (inner, second) in product(BITWISE.items(), repeat=2):
        tables[f"{outer}(a, {inner}(b, e))"] = first(a, second(b, e))
    for pattern, table in tables.items():
        yield Row(pattern, INTEGERS, f"_mm512_ternarylogic_epi32({{a}}, {{b}}, {{e}}, {table & 0xFF:#04x})")


def _comparisons() -> Iterator[Row]:
    """Alone, and only in the lanes that another predicate has set."""
    for op, predicate in PREDICATES.items():
        for types, way in ((FLOATS, f"_CMP_{predicate}"), (INTEGERS, f"_MM_CMPINT_{op.upper()}")):
            yield Row(f"mask.P({op}(a, b))", types, f"_mm512_cmp_$e_mask({{a}}, {{b}}, {way})")
            yield Row(f"and.P(m.P, mask({op}(a, b)))", types, f"_mm512_mask_cmp_$e_mask({{m}}, {{a}}, {{b}}, {way})")


def _each(count: int, text: str) -> list[str]:
    """The text for each register of an operand that has several."""
    return [text.replace("{a}", f"{{a{k}}}") for k in range(count)]


def _joined(half: str) -> str:
    return "_mm512_inserti64x4(_mm512_castsi256_si512({}), {}, 1)".format(*_each(2, half))


def _joined_floats(half: str) -> str:
    return "_mm512_insertf32x8(_mm512_castps256_ps512({}), {}, 1)".format(*_each(2, half))


def _packed(pack: str, operand: str = "{a}") -> str:
    """Packing works within each block of 16 bytes, so a permutation follows."""
    order = "_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7)"
    return f"_mm512_permutexvar_epi64({order}, {pack}({', '.join(_each(2, operand))}))"


def _packed_twice(pack: str, operand: str = "{a}") -> str:
    order = "_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15)"
    pairs = "_mm512_packs_epi32({}, {}), _mm512_packs_epi32({}, {})".format(*_each(4, operand))
    return f"_mm512_permutexvar_epi32({order}, {pack}({pairs}))"


def _is_ordered(a: str, b: str) -> str:
    return f"_mm512_cmp_$i_mask({a}, {b}, _CMP_ORD_Q)"


def _from_floats(operand: str, way: str) -> Iterator[Row]:
    """Where the result does not fit, and for NaN, the instructions give the least signed or greatest unsigned one."""

    def converted(to: str, where: str, value: str = "{a}") -> str:
        return f"_mm512_maskz_cvt_round$i_{to}({where}, {value}, _MM_FROUND_{way} | _MM_FROUND_NO_EXC)"

    def held(limit: str) -> str:
        return f"_mm512_min_$i(_mm512_set1_$i({limit}), {{a}})"  # NaN passes

    ordered, positive = _is_ordered("{a}", "{a}"), "_mm512_cmp_$i_mask({a}, _mm512_setzero_$i(), _CMP_GT_OQ)"
    too_large = "_mm512_cmp_$i_mask({a}, _mm512_set1_$i(-1.0 * INT$b_MIN), _CMP_GE_OQ)"
    signed = f"_mm512_mask_mov_epi$b({converted('epi$b', ordered)}, {too_large}, _mm512_set1_epi$b(INT$b_MAX))"
    yield Row(f"cast.S({operand})", FLOATS, signed)
    yield Row(f"cast.U({operand})", FLOATS, converted("epu$b", positive))
    yield Row(f"cast.s32({operand})", "f64", _joined(converted("epi32", ordered, held("INT32_MAX"))))
    yield Row(f"cast.u32({operand})", "f64", _joined(converted("epu32", positive)))
    # Packing saturates, so only what is too large for 32 bits needs holding back.
    with_sign, without = converted("epi32", ordered, held("65536.0f")), converted("epi32", "0xffff", held("65536.0f"))
    yield Row(f"cast.s16({operand})", "f32", _packed("_mm512_packs_epi32", with_sign))
    yield Row(f"cast.u16({operand})", "f32", _packed("_mm512_packus_epi32", without))
    yield Row(f"cast.s8({operand})", "f32", _packed_twice("_mm512_packs_epi16", with_sign))
    yield Row(f"cast.u8({operand})", "f32", _packed_twice("_mm512_packus_epi16", without))


ROWS = [
    *_ternary_logic(),
    *COMMON_ROWS,
    Row("not(a)", INTEGERS, "_mm512_ternarylogic_epi32({a}, {a}, {a}, 0x55)"),
    Row("mul(a, b)", "u64 s64", "_mm512_mullo_epi64({a}, {b})"),
    Row(
        "mul_high(a, b)",
        "u32 s32",
        "_mm512_mask_shuffle_epi32(_mm512_mul_$e(_mm512_srli_epi64({a}, 32), _mm512_srli_epi64({b}, 32)), "
        "0x5555, _mm512_mul_$e({a}, {b}), _MM_PERM_CDAB)",
    ),
    *(
        Row(f"{op}(a)", FLOATS, f"_mm512_roundscale_$i({{a}}, _MM_FROUND_{way} | _MM_FROUND_NO_EXC)")
        for op, way in ROUNDINGS.items()
    ),
    Row("abs(a)", "s64", "_mm512_abs_epi64({a})"),
    Row("min(a, b)", "u64 s64", "_mm512_min_$e({a}, {b})"),
    # These share one port with the shuffles. A sort takes both of a pair, and the greater is what the lesser leaves.
    Row("max(a, b)", "u64 s64", "_mm512_ternarylogic_epi64({a}, {b}, _mm512_min_$e({a}, {b}), 0x96)"),
    # The instruction puts -0 below +0, as it should, but would pass over a NaN.
    *(
        Row(
            f"{op}(a, b)",
            FLOATS,
            f"_mm512_mask_range_$i(_mm512_set1_$i(NAN), {_is_ordered('{a}', '{b}')}, {{a}}, {{b}}, {choice})",
        )
        for op, choice in (("min", 4), ("max", 5))
    ),
    Row("shr(a, n)", "s64", "_mm512_srai_epi64({a}, {n})", shift_in_range),
    Row("shl(a, b)", "u16 s16", "_mm512_sllv_epi16({a}, {b})"),
    Row("shr(a, b)", "u16", "_mm512_srlv_epi16({a}, {b})"),
    Row("shr(a, b)", "s16 s64", "_mm512_srav_$i({a}, {b})"),
    # Comparisons give predicates, which `blend` chooses by.
    Row("mask.P(eq(and(a, b), 0))", INTEGERS, "_mm512_testn_$i_mask({a}, {b})"),
    Row("mask.P(ne(and(a, b), 0))", INTEGERS, "_mm512_test_$i_mask({a}, {b})"),
    *_comparisons(),
    *(Row(f"{op}.P(a.P, b.P)", SIGNED, f"_k{op}_mask$l({{a}}, {{b}})") for op in BITWISE),
    Row("not.P(a.P)", SIGNED, "_knot_mask$l({a})"),
    Row("blend(m.P, a, 0)", INTEGERS, "_mm512_maskz_mov_$i({m}, {a})"),
    Row("blend(m.P, a, b)", f"{INTEGERS} f16 {FLOATS}", "_mm512_mask_blend_$i({m}, {b}, {a})"),
    Row("cast(a.P)", SIGNED, "_mm512_movm_$i({a})"),
    Row("cast.P(a)", SIGNED, "_mm512_mov$i_mask({a})"),
    *(
        row
        for bits, letter in ((8, "d"), (16, "w"), (32, "b"))
        for row in (
            Row(f"cast.P(a.p{2 * bits})", f"s{bits}", f"_mm512_kunpack{letter}({{a1}}, {{a0}})"),
            Row(f"cast.p{2 * bits}(a.P)", f"s{bits}", ("{a}", "_kshiftri_mask$l({a}, $l / 2)")),
        )
    ),
    # Widening.
    *(
        Row(f"cast.{wide}(a)", narrow, tuple(f"_mm512_cvt$e_epi$d({half})" for half in HALVES))
        for wide, narrow in (("W", NARROW), ("s16", "u8"), ("s32", "u16"), ("s64", "u32"))
    ),
    # Narrowing.
    Row("sat_cast.s8(a)", "s32", _packed_twice("_mm512_packs_epi16")),
    Row("sat_cast.u8(a)", "s32", _packed_twice("_mm512_packus_epi16")),
    Row("sat_cast.N(a)", "s16 s32", _packed("_mm512_packs_$i")),
    Row("sat_cast.M(a)", "s16 s32", _packed("_mm512_packus_$i")),
    Row("sat_cast.N(a)", "u16 u32", _packed("_mm512_packus_$i"), top_bits_clear),
    Row("sat_cast.N(a)", "s64", _joined("_mm512_cvtsepi64_epi32({a})")),
    Row("sat_cast.N(a)", "u64", _joined("_mm512_cvtusepi64_epi32({a})")),
    Row("cast.u8(a)", "s32 u32", _packed_twice("_mm512_packus_epi16"), is_unchanged),
    Row("cast.N(a)", "u16 s16", _packed("_mm512_packus_epi16", "_mm512_and_si512({a}, _mm512_set1_epi16(255))")),
    Row("cast.N(a)", "u32 s32", "tdsl_even_lanes16({a0}, {a1})"),
    Row("cast.N(a)", "u64 s64", "tdsl_even_lanes32({a0}, {a1})"),
    # To and from floats.
    Row("cast(a.S)", FLOATS, "_mm512_cvtepi$b_$i({a})"),
    Row("cast(a.U)", FLOATS, "_mm512_cvtepu$b_$i({a})"),
    Row("cast.f64(a)", "s32 u32", tuple(f"_mm512_cvt$e_pd({half})" for half in HALVES)),
    Row("cast.f32(a)", "s64 u64", _joined_floats("_mm512_cvt$e_ps({a})")),
    Row("cast(a.f16)", "f32", tuple(f"_mm512_cvtph_ps({half})" for half in HALVES)),
    Row("cast(a.f32)", "f64", tuple(f"_mm512_cvtps_pd({half})" for half in FLOAT_HALVES)),
    Row("cast(a.f32)", "f16", _joined("_mm512_cvtps_ph({a}, 0)")),
    Row("cast(a.f64)", "f32", _joined_floats("_mm512_cvtpd_ps({a})")),
    *(row for operand, way in ROUNDED.items() for row in _from_floats(operand, way)),
]
