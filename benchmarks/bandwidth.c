/* Ways to stream through memory. Both buffers are 64-byte aligned, and `bytes` is a multiple of 4096. */
#include <stddef.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

typedef long long block __attribute__((vector_size(32)));

void copy_memcpy(block *to, const block *from, size_t bytes) { memcpy(to, from, bytes); }

void write_memset(block *to, const block *from, size_t bytes) { memset(to, (int)from[0][0], bytes); }

void copy_plain(block *to, const block *from, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(block); i++) to[i] = ~from[i];
}

/* Four streams keep more lines in flight than one. */
void read_plain(block *to, const block *from, size_t bytes) {
    size_t quarter = bytes / sizeof(block) / 4;
    block seen = {0};
    for (size_t i = 0; i < quarter; i++)
        seen |= from[i] | from[i + quarter] | from[i + 2 * quarter] | from[i + 3 * quarter];
    to[0] = seen;
}

#ifdef __AVX__
void copy_streaming(block *to, const block *from, size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(block); i++) _mm256_stream_si256((__m256i *)to + i, from[i]);
    _mm_sfence();
}

/* Two reads for each write, as in a binary operator. */
void merge_streaming(block *to, const block *from, size_t bytes) {
    size_t half = bytes / sizeof(block) / 2;
    for (size_t i = 0; i < half; i++) _mm256_stream_si256((__m256i *)to + i, from[i] | from[i + half]);
    _mm_sfence();
}

void write_streaming(block *to, const block *from, size_t bytes) {
    block value = from[0];
    for (size_t i = 0; i < bytes / sizeof(block); i++) _mm256_stream_si256((__m256i *)to + i, value);
    _mm_sfence();
}
#endif
