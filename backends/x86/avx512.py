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
from tdsl.lowering.ir.types import F16, U8, DType


def _even_lanes(bits: int) -> str:
    positions = ", ".join(map(str, reversed(range(0, 1024 // bits, 2))))
    return f"""static inline __m512i tdsl_even_lanes{bits}(__m512i a, __m512i b) {{
    return _mm512_permutex2var_epi{bits}(a, _mm512_set_epi{bits}({positions}), b);
}}"""


def _gather_near(name: str, unit: int) -> str:
    """For offsets that count in units of so many bytes."""
    units, bits = 256 // unit, 8 * unit
    low_bytes = "_mm512_shuffle_epi8(from, _mm512_set4_epi32(0x0c0c0c0c, 0x08080808, 0x04040404, 0))"
    each_byte = f"_mm512_add_epi32({low_bytes}, _mm512_set1_epi32(0x03020100))"
    return f"""/* Words that lie within four registers of the first are picked from those, several times as fast. */
static inline __m512i tdsl_gather_{name}(const void *row, __m512i at, int64_t before, int64_t size) {{
    const int64_t first = tdsl_min(_mm_cvtsi128_si32(_mm512_castsi512_si128(at)), size - {units} - before);
    const __m512i from = _mm512_sub_epi32(at, _mm512_set1_epi32((int)first));
    if (size < {units} || _mm512_cmpgt_epu32_mask(from, _mm512_set1_epi32({252 // unit})))
        return _mm512_i32gather_epi32(at, row, {unit});
    const __m512i_u *near = (const __m512i_u *)((const char *)row + first * {unit});
    const __m512i picks = {each_byte if unit == 1 else "from"};
    const __m512i low = _mm512_permutex2var_epi{bits}(near[0], picks, near[1]);
    const __mmask64 is_high = _mm512_test_epi{bits}_mask(picks, _mm512_set1_epi{bits}((int{bits}_t){units // 2}));
    if (!is_high) return low;
    return _mm512_mask_blend_epi{bits}(is_high, low, _mm512_permutex2var_epi{bits}(near[2], picks, near[3]));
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
            "tdsl_gather_near": _gather_near("near", 4),
            "tdsl_gather_words_near": _gather_near("words_near", 1),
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
    REGISTERS = tuple(f"xmm{k}" for k in range(32))
    SPLAT = "_mm512_set1_$i(@0)"
    CONSTANTS = "_mm512_set_$i(@0)"
    FIRST_LANE = "@0[0]"
    ANY = "!_kortestz_mask$l_u8(@0, @0)"
    GATHER = "_mm512_i32gather_epi32(@1, &@0, 4)"
    GATHER_NEAR = "tdsl_gather_near(&@0, @1, @2, @3)"
    PICKS_FROM_TWO = True

    def __init__(self, features: Sequence[Feature] = ()) -> None:
        super().__init__(features)
        self.moves = MOVES_WITH_VBMI if "vbmi" in self.features else MOVES
        self.GATHER_WORDS_NEAR = "tdsl_gather_words_near(&@0, @1, @2, @3)" if "vbmi" in self.features else ""

    def register_type(self, dtype: DType) -> str:
        return f"__mmask{self.lanes(dtype)}" if dtype in PREDICATE_TYPES.values() else super().register_type(dtype)

    def constants(self, values: Sequence[float], dtype: DType) -> Expr:
        """The intrinsics list the last lane first."""
        return super().constants(values[::-1], dtype)

    def look_up(self, table: Locate, positions: Expr) -> Expr:
        helper = "tdsl_look_up_bytes" if "vbmi" in self.features else "tdsl_look_up_pairs"
        return self.op(f"{helper}((const __m512i_u *)&@0, @1)", U8, table(0), positions)

    def load_widening(self, start: Expr, dtype: DType) -> Expr | None:
        load = {
            2: "_mm256_loadu_si256((const __m256i *)&@0)",
            4: "_mm_loadu_si128((const __m128i *)&@0)",
            8: "_mm_set1_epi64x((int64_t)tdsl_load64(&@0))",  # gcc 12 and 13 crash on a masked `_mm_loadl_epi64`
        }[dtype.bits // start.dtype.bits]
        source = "ph" if start.dtype is F16 else spellings(start.dtype, 512)["e"]
        return self.op(f"_mm512_cvt{source}_$i({load})", dtype, start)
