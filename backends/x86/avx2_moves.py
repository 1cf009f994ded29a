"""How AVX2 moves bytes."""

from tdsl.backends.emit.isa import strided_loads
from tdsl.backends.route.moves import Moves, Shuffle, own_block, slide_shuffle, zip_shuffle
from tdsl.lowering.ir.types import F32

WIDTH = 32
# More units can blend than can shuffle, but a blend by a register of masks takes Intel's cores two or three turns.
BLEND, BLEND_BY_MASK, ACROSS_BLOCKS = 0.6, 1.5, 1.25
WORDS_ACROSS_BLOCKS = 3  # AMD's cores take two operations for it, and several times as long as for a shuffle in a block

SHUFFLES = [
    Shuffle("_mm256_blend_epi32(@0, @1, {bits})", 4, lambda k: (k, k + 8), BLEND),
    Shuffle("_mm256_and_si256(@0, {mask})", 1, lambda k: [k], BLEND, zeroes=True),
    Shuffle("_mm256_blend_epi16(@0, @1, {bits})", 2, lambda k: (k, k + 16), period=8),
    Shuffle("_mm256_blendv_epi8(@0, @1, {mask})", 1, lambda k: (k, k + 32), BLEND_BY_MASK),
    Shuffle("_mm256_shuffle_epi32(@0, {bits})", 4, lambda k: own_block(k, 4), period=4),
    *(
        zip_shuffle(f"_mm256_unpack{half}_epi{8 * unit}(@0, @1)", unit, half == "hi", WIDTH)
        for unit in (8, 4, 2, 1)
        for half in ("lo", "hi")
    ),
    Shuffle("_mm256_shuffle_ps(@0, @1, {bits})", 4, lambda k: own_block(k + 8 * (k % 4 > 1), 4), period=4, dtype=F32),
    *(slide_shuffle(f"_mm256_alignr_epi8(@1, @0, {distance})", distance, WIDTH) for distance in range(1, 16)),
    Shuffle("_mm256_shuffle_epi8(@0, {indices})", 1, lambda k: own_block(k, 1), zeroes=True),
    Shuffle("_mm256_inserti128_si256(@0, _mm256_castsi256_si128(@1), 1)", 16, lambda k: [2 * k]),
    Shuffle("_mm256_permute2x128_si256(@0, @1, 0x21)", 16, lambda k: [k + 1], ACROSS_BLOCKS),
    Shuffle("_mm256_permute2x128_si256(@0, @1, 0x31)", 16, lambda k: [2 * k + 1], ACROSS_BLOCKS),
    Shuffle("_mm256_permute4x64_epi64(@0, {bits})", 8, lambda k: range(4), ACROSS_BLOCKS),
    Shuffle("_mm256_permutevar8x32_epi32(@0, {indices})", 4, lambda k: range(8), WORDS_ACROSS_BLOCKS),
]

BLOCK = "_mm_loadu_si128((const __m128i *)&@0)"
MOVES = Moves(
    WIDTH,
    SHUFFLES,
    load_first={
        4: "_mm256_maskload_epi32((const int *)&@0, tdsl_words_before(@1, {start}))",
        1: "tdsl_load_first(&@0, @1 - {start})",
    },
    store_first={
        4: "_mm256_maskstore_epi32((int *)&@2, tdsl_words_before(@1, {start}), @0)",
        1: "tdsl_store_first(&@2, @0, @1 - {start})",
    },
    union="_mm256_or_si256(@0, @1)",
    broadcast={
        16: f"_mm256_broadcastsi128_si256({BLOCK})",
        8: "_mm256_set1_epi64x((int64_t)tdsl_load64(&@0))",
        **{size: f"_mm256_set1_epi{8 * size}((int{8 * size}_t)tdsl_load{8 * size}(&@0))" for size in (4, 2, 1)},
    },
    load_low={16: f"_mm256_castsi128_si256({BLOCK})"},
    insert={
        16: f"_mm256_inserti128_si256(@1, {BLOCK}, {{slot}})",
        **{
            size: f"_mm256_castsi128_si256(_mm_insert_epi{8 * size}("
            f"_mm256_castsi256_si128(@1), (int{8 * size}_t)tdsl_load{8 * size}(&@0), {{slot}}))"
            for size in (2, 1)
        },
    },
    store={
        16: "_mm_storeu_si128((__m128i *)&@1, _mm256_extracti128_si256(@0, {slot}))",
        **{
            size: f"tdsl_store{8 * size}(&@1, (uint{8 * size}_t)_mm256_extract_epi{8 * size}(@0, {{slot}}))"
            for size in (8, 4, 2, 1)
        },
    },
)

HELPERS = {
    **strided_loads("__m256i", 2, "_mm256_set_m128i((__m128i)blocks[1], (__m128i)blocks[0])"),
    "tdsl_words_before": """/* Which words of the register at byte `start` begin before byte `end`. */
static inline __m256i tdsl_words_before(int64_t end, int start) {
    const __m256i starts = _mm256_add_epi32(_mm256_set1_epi32(start), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)end), starts);
}""",
    "tdsl_load_first": """static inline __m256i tdsl_load_first(const void *from, int64_t count) {
    if (count >= 32) return _mm256_loadu_si256((const __m256i *)from);
    if (count <= 0) return _mm256_setzero_si256();
    const __m256i whole = tdsl_words_before(count - 3, 0);
    const __m256i last = _mm256_set1_epi32((int)tdsl_load_up_to_7((const char *)from + (count & ~3), count & 3));
    const __m256i partial = _mm256_and_si256(last, _mm256_andnot_si256(whole, tdsl_words_before(count, 0)));
    return _mm256_or_si256(_mm256_maskload_epi32((const int *)from, whole), partial);
}""",
    "tdsl_store_first": """static inline void tdsl_store_first(void *start, __m256i bytes, int64_t count) {
    char *to = (char *)start;
    __m128i rest = _mm256_castsi256_si128(bytes);
    if (count >= 32) {
        _mm256_storeu_si256((__m256i *)to, bytes);
    } else if (count > 0) {
        if (count & 16) _mm_storeu_si128((__m128i *)to, rest), rest = _mm256_extracti128_si256(bytes, 1), to += 16;
        if (count & 8) _mm_storel_epi64((__m128i *)to, rest), rest = _mm_srli_si128(rest, 8), to += 8;
        tdsl_store_up_to_7(to, (uint64_t)_mm_cvtsi128_si64(rest), count & 7);
    }
}""",
}
