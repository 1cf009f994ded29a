"""C functions with which AVX2 picks lanes at positions that are known only at run time."""

LOOK_UP = """/* Sixteen lookups by the low four bits, then a choice by each of the high four. */
static inline __m256i tdsl_look_up(const __m128i *table, __m256i positions) {
    const __m256i low = _mm256_and_si256(positions, _mm256_set1_epi8(15));
    __m256i found[16];
    _Pragma("GCC unroll 16") for (int k = 0; k < 16; k++)
        found[k] = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table + k)), low);
    _Pragma("GCC unroll 4") for (int bit = 3; bit >= 0; bit--)
        _Pragma("GCC unroll 8") for (int k = 0; k < 1 << bit; k++)
            found[k] = _mm256_blendv_epi8(found[2 * k], found[2 * k + 1], _mm256_slli_epi16(positions, bit));
    return found[0];
}"""

GATHER_NEAR = """/* Words that lie within four registers of the first are picked from those, at twice the speed. */
static inline __m256i tdsl_gather_near(const void *row, __m256i at, int64_t before, int64_t size) {
    const int64_t first = tdsl_min(_mm256_cvtsi256_si32(at), size - 32 - before);
    const __m256i from = _mm256_sub_epi32(at, _mm256_set1_epi32((int)first));
    if (size < 32 || !_mm256_testz_si256(from, _mm256_set1_epi32(-32)))
        return _mm256_i32gather_epi32((const int *)row, at, 4);
    if (_mm256_testz_si256(from, _mm256_set1_epi32(-8)))
        return _mm256_permutevar8x32_epi32(_mm256_loadu_si256((const __m256i *)((const int *)row + first)), from);
    __m256 found[4];
    _Pragma("GCC unroll 4") for (int k = 0; k < 4; k++)
        found[k] = _mm256_permutevar8x32_ps(_mm256_loadu_ps((const float *)row + first + 8 * k), from);
    const __m256 is_odd = _mm256_castsi256_ps(_mm256_slli_epi32(from, 28));
    const __m256 low = _mm256_blendv_ps(found[0], found[1], is_odd);
    const __m256 high = _mm256_blendv_ps(found[2], found[3], is_odd);
    return _mm256_castps_si256(_mm256_blendv_ps(low, high, _mm256_castsi256_ps(_mm256_slli_epi32(from, 27))));
}"""

GATHER_WORDS_NEAR = """/* Each block picks its words from 32 bytes, or else they are loaded one by one. */
static inline __m256i tdsl_gather_words_near(const uint8_t *row, __m256i at, int64_t before, int64_t size) {
    const __m256i last = _mm256_set1_epi32((int)(size - 32 - before));
    const __m256i firsts = _mm256_min_epi32(_mm256_shuffle_epi32(at, 0), last), from = _mm256_sub_epi32(at, firsts);
    const __m128i low_bytes = _mm_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c);
    const __m256i bytes = _mm256_shuffle_epi8(from, _mm256_broadcastsi128_si256(low_bytes));
    /* A pick with its top bit set gives 0. */
    const __m256i early = _mm256_add_epi8(bytes, _mm256_set1_epi32(0x73727170));
    const __m256i late = _mm256_add_epi8(bytes, _mm256_set1_epi32((int)0xf3f2f1f0));
    const __m256i is_near = _mm256_cmpeq_epi32(_mm256_min_epu32(from, _mm256_set1_epi32(28)), from);
    if (__builtin_expect(size < 32 || _mm256_movemask_epi8(is_near) != -1, 0)) {
        int32_t starts[8];
        __m256i words[8];
        _mm256_storeu_si256((__m256i *)starts, at);
        _Pragma("GCC unroll 8") for (int k = 0; k < 8; k++) words[k] = _mm256_set1_epi32(tdsl_load32(row + starts[k]));
        _Pragma("GCC unroll 4") for (int k = 0; k < 4; k++)
            words[k] = _mm256_blend_epi32(words[2 * k], words[2 * k + 1], 0xaa);
        return _mm256_blend_epi32(_mm256_blend_epi32(words[0], words[1], 0xcc),
                                  _mm256_blend_epi32(words[2], words[3], 0xcc), 0xf0);
    }
    const __m128i *low = (const __m128i *)(row + _mm256_extract_epi32(firsts, 0));
    const __m128i *high = (const __m128i *)(row + _mm256_extract_epi32(firsts, 4));
    return _mm256_or_si256(_mm256_shuffle_epi8(_mm256_loadu2_m128i(high, low), early),
                           _mm256_shuffle_epi8(_mm256_loadu2_m128i(high + 1, low + 1), late));
}"""

GATHERS = {"tdsl_look_up": LOOK_UP, "tdsl_gather_near": GATHER_NEAR, "tdsl_gather_words_near": GATHER_WORDS_NEAR}
