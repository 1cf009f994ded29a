"""AVX-512's registers, and how it moves data between lanes."""

from collections.abc import Sequence
from types import MappingProxyType

from tdsl.backends.emit.isa import Locate
from tdsl.backends.emit.masks import PREDICATE_TYPES, PREDICATES, predicate
from tdsl.backends.emit.table import Table
from tdsl.backends.x86.avx512_rows import ROWS
from tdsl.backends.x86.common import X86, spellings
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import U8, U32, U64, DType, integer
from tdsl.lowering.machine import BLOCK_BYTES


def _even_lanes(bits: int) -> str:
    positions = ", ".join(map(str, reversed(range(0, 1024 // bits, 2))))
    return f"""static inline __m512i tdsl_even_lanes{bits}(__m512i a, __m512i b) {{
    return _mm512_permutex2var_epi{bits}(a, _mm512_set_epi{bits}({positions}), b);
}}"""


LOOK_UP_BYTES = """/* A lookup in each half of the table, then a choice by the top bit. */
static inline __m512i tdsl_look_up_bytes(const __m512i_u *table, __m512i positions) {
    const __m512i low = _mm512_permutex2var_epi8(table[0], positions, table[1]);
    const __m512i high = _mm512_permutex2var_epi8(table[2], positions, table[3]);
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(positions), low, high);
}"""

LOOK_UP_PAIRS = """/* Looks up the pair of bytes that holds each entry: for the even lanes, and then the odd ones. */
static inline __m512i tdsl_look_up_pairs(const __m512i_u *table, __m512i positions) {
    __m512i found[2];
    _Pragma("GCC unroll 2") for (int k = 0; k < 2; k++, positions = _mm512_srli_epi16(positions, 8)) {
        const __mmask32 is_high = _mm512_test_epi16_mask(positions, _mm512_set1_epi16(128));
        const __mmask32 is_odd = _mm512_test_epi16_mask(positions, _mm512_set1_epi16(1));
        const __m512i low = _mm512_permutex2var_epi16(table[0], _mm512_srli_epi16(positions, 1), table[1]);
        const __m512i high = _mm512_permutex2var_epi16(table[2], _mm512_srli_epi16(positions, 1), table[3]);
        const __m512i pair = _mm512_mask_blend_epi16(is_high, low, high);
        found[k] = _mm512_mask_srli_epi16(pair, is_odd, pair, 8);
    }
    return _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, found[0], _mm512_slli_epi16(found[1], 8));
}"""


class Avx512(X86):
    helpers = MappingProxyType(
        {
            "tdsl_look_up_bytes": LOOK_UP_BYTES,
            "tdsl_look_up_pairs": LOOK_UP_PAIRS,
            **{f"tdsl_even_lanes{bits}": _even_lanes(bits) for bits in (8, 16, 32)},
        }
    )
    vector_bytes = 64
    table = Table(ROWS, lambda dtype: {**spellings(dtype, 512), "l": str(512 // dtype.bits)})
    masks, test_mask = PREDICATES, staticmethod(predicate)
    LOAD = "_mm512_loadu_$r(&@0)"
    STORE = "_mm512_storeu_$r(&@1, @0)"
    LOAD_PART = MappingProxyType({n: f"_mm512_maskz_loadu_epi8({(1 << n) - 1:#x}, &@0)" for n in range(1, 64)})
    STORE_PART = MappingProxyType({n: f"_mm512_mask_storeu_epi8(&@1, {(1 << n) - 1:#x}, @0)" for n in range(1, 64)})
    STREAM = "_mm512_stream_$r(($p *)&@1, @0)"
    FENCE = "_mm_sfence()"
    SPLAT = "_mm512_set1_$i(@0)"
    CONSTANTS = "_mm512_set_$i(@0)"
    FIRST_LANE = "@0[0]"
    ANY = "!_kortestz_mask$l_u8(@0, @0)"
    ZIP = "_mm512_unpacklo_$i(@0, @1)", "_mm512_unpackhi_$i(@0, @1)"
    SHUFFLE = "_mm512_shuffle_epi8(@0, @1)"
    MERGE_SHUFFLE = "_mm512_or_si512(@2, _mm512_shuffle_epi8(@0, @1))"
    GATHER = "_mm512_i32gather_epi32(@1, &@0, 4)"

    def register_type(self, dtype: DType) -> str:
        return f"__mmask{self.lanes(dtype)}" if dtype in PREDICATE_TYPES.values() else super().register_type(dtype)

    def constants(self, values: Sequence[float], dtype: DType) -> Expr:
        """The intrinsics list the last lane first."""
        return super().constants(values[::-1], dtype)

    def permuted(self, a: Expr, b: Expr, positions: Sequence[int], dtype: DType) -> Expr:
        """Lanes of two registers. Those of the second are numbered after those of the first."""
        order = self.constants(positions, integer(dtype.bits, False))
        a, b = self.reinterpret(a, dtype), self.reinterpret(b, dtype)
        return self.op("_mm512_permutex2var_$i(@0, @1, @2)", dtype, a, order, b)

    def load_blocks(self, starts: Sequence[Expr]) -> Expr:
        block = "_mm_loadu_si128((const __m128i *)&@0)"
        joined = self.op(f"_mm512_broadcast_i32x4({block})", U8, starts[0])
        for k, start in enumerate(starts):
            if start is not starts[0]:
                joined = self.op(f"_mm512_inserti32x4(@1, {block}, {k})", U8, start, joined)
        return joined

    def join_blocks(self, registers: Sequence[Expr]) -> list[Expr]:
        blocks = [(register, k) for k in range(4) for register in registers]
        joined = []
        for start in range(0, len(blocks), 4):
            result = blocks[start][0]
            order = [2 * blocks[start + k // 2][1] + k % 2 for k in range(8)]
            for source in dict.fromkeys(r for r, _ in blocks[start : start + 4]):
                mask = sum(3 << 2 * k for k in range(4) if blocks[start + k][0] is source)
                args = (self.reinterpret(each, U64) for each in (result, self.constants(order, U64), source))
                result = self.op(f"_mm512_mask_permutexvar_epi64(@0, {mask:#x}, @1, @2)", U64, *args)
            joined.append(result)
        return joined

    def join_words(self, words: Sequence[Expr]) -> Expr:
        joined = [self.op("_mm512_set1_epi32((int)@0)", U32, word) for word in words]
        for picks in ("0xaaaa", "0xcccc", "0xf0f0", "0xff00"):
            blend = f"_mm512_mask_blend_epi32({picks}, @0, @1)"
            joined = [self.op(blend, U32, a, b) for a, b in zip(joined[::2], joined[1::2])]
        return joined[0]

    def shift_down(self, register: Expr, distance: int) -> Expr:
        within, across = f"_mm512_bsrli_epi128(@0, {distance})", f"_mm512_alignr_epi64(@0, @0, {distance // 8})"
        return self.op(within if distance < BLOCK_BYTES else across, U8, register)

    def in_pairs(self, op: str, a: Expr, b: Expr) -> Expr:
        even, odd = (self.permuted(a, b, range(first, 2 * a.lanes, 2), a.dtype) for first in (0, 1))
        return self.op(f"_mm512_{op}_$i(@0, @1)", a.dtype, even, odd)

    def look_up(self, table: Locate, positions: Expr) -> Expr:
        helper = "tdsl_look_up_bytes" if "vbmi" in self.features else "tdsl_look_up_pairs"
        return self.op(f"{helper}((const __m512i_u *)&@0, @1)", U8, table(0), positions)

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        load = {
            2: "_mm256_loadu_si256((const __m256i *)&@0)",
            4: "_mm_loadu_si128((const __m128i *)&@0)",
            8: "_mm_loadl_epi64((const __m128i *)&@0)",
        }[dtype.bits // start.dtype.bits]
        return self.op(f"_mm512_cvt{spellings(start.dtype, 512)['e']}_$i({load})", dtype, start)
