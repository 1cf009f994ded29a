"""AVX-512's registers, and how it moves data between lanes."""

from collections.abc import Sequence
from types import MappingProxyType

from tdsl.backends.description import Feature
from tdsl.backends.emit.isa import Locate
from tdsl.backends.emit.masks import PREDICATE_TYPES, PREDICATES, predicate
from tdsl.backends.emit.table import Table
from tdsl.backends.x86.avx512_moves import HELPERS, MOVES, MOVES_WITH_VBMI
from tdsl.backends.x86.avx512_rows import ROWS
from tdsl.backends.x86.common import X86, opaque, spellings
from tdsl.lowering.ir.expr import Expr
from tdsl.lowering.ir.types import F16, U8, U32, DType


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
            **HELPERS,
            "tdsl_opaque": opaque(512),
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
    STREAM = "_mm512_stream_$r(($p *)&@1, @0)"
    FENCE = "_mm_sfence()"
    SPLAT = "_mm512_set1_$i(@0)"
    CONSTANTS = "_mm512_set_$i(@0)"
    FIRST_LANE = "@0[0]"
    ANY = "!_kortestz_mask$l_u8(@0, @0)"
    GATHER = "_mm512_i32gather_epi32(@1, &@0, 4)"

    def __init__(self, features: Sequence[Feature] = ()) -> None:
        super().__init__(features)
        self.moves = MOVES_WITH_VBMI if "vbmi" in self.features else MOVES

    def register_type(self, dtype: DType) -> str:
        return f"__mmask{self.lanes(dtype)}" if dtype in PREDICATE_TYPES.values() else super().register_type(dtype)

    def constants(self, values: Sequence[float], dtype: DType) -> Expr:
        """The intrinsics list the last lane first."""
        return super().constants(values[::-1], dtype)

    def join_words(self, words: Sequence[Expr]) -> Expr:
        joined = [self.op("_mm512_set1_epi32((int)@0)", U32, word) for word in words]
        for picks in ("0xaaaa", "0xcccc", "0xf0f0", "0xff00"):
            blend = f"_mm512_mask_blend_epi32({picks}, @0, @1)"
            joined = [self.op(blend, U32, a, b) for a, b in zip(joined[::2], joined[1::2])]
        return joined[0]

    def look_up(self, table: Locate, positions: Expr) -> Expr:
        helper = "tdsl_look_up_bytes" if "vbmi" in self.features else "tdsl_look_up_pairs"
        return self.op(f"{helper}((const __m512i_u *)&@0, @1)", U8, table(0), positions)

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        load = {
            2: "_mm256_loadu_si256((const __m256i *)&@0)",
            4: "_mm_loadu_si128((const __m128i *)&@0)",
            8: "_mm_loadl_epi64((const __m128i *)&@0)",
        }[dtype.bits // start.dtype.bits]
        source = "ph" if start.dtype is F16 else spellings(start.dtype, 512)["e"]
        return self.op(f"_mm512_cvt{source}_$i({load})", dtype, start)
