#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define JOINED(a, b) a##b
#define JOIN(a, b) JOINED(a, b)

/* Integers of up to 32 bits are computed in 32, a bool is a mask, and an f16 is its bits. */

/* Division rounds down, gives 0 for a divisor of 0, and never traps. */
#define DIVISION(T, U, SIGNED) \
    static inline T floordiv_##T(T a, T b) { \
        const bool plain = b != 0 && !(SIGNED && b == (T)-1); \
        const T d = plain ? b : 1, q = a / d - (SIGNED && a % d != 0 && (a < 0) != (d < 0)); \
        return plain ? q : b == 0 ? 0 : as_##T(-as_##U(a)); \
    } \
    static inline T mod_##T(T a, T b) { \
        return b == 0 ? 0 : as_##T(as_##U(a) - as_##U(floordiv_##T(a, b)) * as_##U(b)); \
    }
DIVISION(int, uint, 1)
DIVISION(uint, uint, 0)
DIVISION(long, ulong, 1)
DIVISION(ulong, ulong, 0)

/* Define WIDE_INDICES unless every index fits 32 bits. Then each divisor that comes from sizes has a reciprocal. */
#ifdef WIDE_INDICES
#define INDEX long
#define RECIPROCAL(name)
#define QUOTIENT(a, divisor, reciprocal) floordiv_long(a, divisor)
#define REMAINDER(a, divisor, reciprocal) mod_long(a, divisor)
#else
#define INDEX int
#define RECIPROCAL(name) , const uint2 name
#define QUOTIENT(a, divisor, reciprocal) times_reciprocal(a, reciprocal)
#define REMAINDER(a, divisor, reciprocal) as_int((uint)(a) - (uint)times_reciprocal(a, reciprocal) * (uint)(divisor))
static inline int times_reciprocal(int a, uint2 reciprocal) {
    const int sign = a >> 31;
    return (int)(mul_hi(2 * (uint)(a ^ sign), reciprocal.x) >> reciprocal.y) ^ sign;
}
#endif

/* Define UNALIGNED_ARRAYS unless the first element of every array lies at a multiple of 16 bytes. */
#ifdef UNALIGNED_ARRAYS
#define READ(words, elements, count, from) as_##words(vload##count(0, from))
#define WRITE(words, elements, count, to, value) vstore##count(as_##elements##count(value), 0, to)
#else
#define READ(words, elements, count, from) (*(const __global words *)(from))
#define WRITE(words, elements, count, to, value) (*(__global words *)(to) = (value))
#endif

/* Bytes at any address come from the aligned words around them. */
#define SHIFTED(low, high, bytes) ((uint)(upsample(high, low) >> 8 * (bytes)))
#define U8(word, k) ((int)((word) >> 8 * (k) & 0xff))
#define S8(word, k) (as_int((word) << (24 - 8 * (k))) >> 24)
#define U16(word, k) ((int)((word) >> 16 * (k) & 0xffff))
#define S16(word, k) (as_int((word) << (16 - 16 * (k))) >> 16)
#define PACK8(a, b, c, d) ((uint)(a) & 0xff | ((uint)(b) & 0xff) << 8 | ((uint)(c) & 0xff) << 16 | (uint)(d) << 24)
#define PACK16(a, b) ((uint)(a) & 0xffff | (uint)(b) << 16)
/* Bytes k and k + 2, in the halves of a word. A compiler would copy a plain shift into each multiple of the pair. */
#define PAIR(word, k) ((k ? rotate(word, 24u) : word) & 0x00ff00ffu)

/* NaN must convert to the integer 0. Not every driver sees to that. */
#define NUMBER_OR_ZERO(type, x) (x == x ? x : (type)(0))
#ifdef SINGLE_NAN_CONVERTS_TO_ZERO
#define SINGLE_OR_ZERO(type, x) x
#else
#define SINGLE_OR_ZERO NUMBER_OR_ZERO
#endif

static inline float from_f16(int bits) {
    const ushort half_bits = bits;
    return vload_half(0, (const __private half *)&half_bits);
}

static inline int to_f16(float value) {
    ushort half_bits;
    vstore_half_rte(value, 0, (__private half *)&half_bits);
    return half_bits;
}
