#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if !defined(__EMBEDDED_PROFILE__) || defined(cles_khr_int64)
#define HAS_LONG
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
#ifdef HAS_LONG
DIVISION(long, ulong, 1)
DIVISION(ulong, ulong, 0)
#endif

/* Define EXACT_DIVIDE_SQRT only together with -cl-fp32-correctly-rounded-divide-sqrt. Without that option the device's
   own results may be 4 ULP off, so they serve as estimates for fma, which is exact on every device. */
#ifdef EXACT_DIVIDE_SQRT
#define DIVIDE(type, a, b) ((a) / (b))
#define ROOT(type, a) sqrt(a)
#else
#define DIVIDE(type, a, b) divide_##type(a, b)
#define ROOT(type, a) root_##type(a)
#define NEIGHBOUR(x, steps) as_float(as_int(x) + (steps))

static inline float divide_float(float a, float b) {
    int a_exponent, b_exponent;
    const float x = frexp(fabs(a), &a_exponent), y = frexp(fabs(b), &b_exponent), reciprocal = 1.0f / y;
    const int exponent = a_exponent - b_exponent, sign = (as_int(a) ^ as_int(b)) & INT_MIN;
    float q = x * reciprocal;
    if (q == 0 || !isfinite(q)) return as_float(as_int(q) & INT_MAX | sign);
    /* One correction brings q next to the quotient. Of the two floats around that, the nearer leaves less over. */
    q = fma(fma(-q, y, x), reciprocal, q);
    const float left_over = fma(-q, y, x), other = NEIGHBOUR(q, left_over > 0 ? 1 : -1);
    q = fabs(fma(-other, y, x)) < fabs(left_over) ? other : q;
    const int field = (as_int(q) >> 23) + exponent, fraction = as_int(q) & 0x7fffff;
    if (field > 0) return as_float(sign | (field < 255 ? field << 23 | fraction : 0x7f800000));
    /* A subnormal has fewer bits. Two more below q's say on which side the quotient lies, so that it rounds once. */
    const float side = fma(-q, y, x);
    const int bits = 4 * (0x800000 | fraction) + (side > 0) - (side < 0), dropped = min(3 - field, 28);
    return as_float(sign | (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped);
}

static inline float root_float(float a) {
    int exponent;
    const float fraction = frexp(a, &exponent), x = exponent & 1 ? 2 * fraction : fraction;
    float s = sqrt(x);
    if (s == 0 || !isfinite(s)) return s;
    /* One correction brings s next to the root. It is the nearest float if s * below < x <= s * above (Tuckerman). */
    s = fma(fma(-s, s, x), 0.5f / s, s);
    const float below = NEIGHBOUR(s, -1), above = NEIGHBOUR(s, 1);
    s = fma(-s, above, x) > 0 ? above : fma(-s, below, x) <= 0 ? below : s;
    return NEIGHBOUR(s, (exponent >> 1) * (1 << 23));
}

#define BY_HALVES(T, HALF) \
    static inline T divide_##T(T a, T b) { return (T)(divide_##HALF(a.lo, b.lo), divide_##HALF(a.hi, b.hi)); } \
    static inline T root_##T(T a) { return (T)(root_##HALF(a.lo), root_##HALF(a.hi)); }
BY_HALVES(float2, float)
BY_HALVES(float4, float2)
BY_HALVES(float8, float4)
BY_HALVES(float16, float8)
#endif

/* Define WIDE_INDICES unless every index fits 32 bits. Then each divisor that comes from sizes has a reciprocal. */
#ifdef WIDE_INDICES
#define INDEX long
#define NATURAL(a) (a)
#define RECIPROCAL(name)
#define RECIPROCAL_AT(name, place)
#define QUOTIENT(a, divisor, reciprocal) floordiv_long(a, divisor)
#define REMAINDER(a, divisor, reciprocal) mod_long(a, divisor)
#else
#define INDEX int
#define NATURAL(a) ((a) & INT_MAX) /* tells the compiler that a dividend is not negative */
#define RECIPROCAL(name) , const uint2 name
#define RECIPROCAL_AT(name, place) const uint2 name = as_uint2(vload2(0, place));
#define QUOTIENT(a, divisor, reciprocal) times_reciprocal(a, reciprocal)
#define REMAINDER(a, divisor, reciprocal) as_int((uint)(a) - (uint)times_reciprocal(a, reciprocal) * (uint)(divisor))
static inline int times_reciprocal(int a, uint2 reciprocal) {
    const int sign = a >> 31;
    return (int)(mul_hi(2 * (uint)(a ^ sign), reciprocal.x) >> reciprocal.y) ^ sign;
}
#endif

/* NVIDIA's compiler would rather work an index out again than give it a register, unless it cannot see how. */
#if defined(HOLDS_BY_ASSEMBLY) && !defined(WIDE_INDICES)
#define HOLD(index) __asm__("" : "+r"(index))
#else
#define HOLD(index)
#endif

/* Define UNALIGNED_ARRAYS unless the first element of every array lies at a multiple of 16 bytes. */
#ifdef UNALIGNED_ARRAYS
#define IS_ALIGNED(words, pointer) ((size_t)(pointer) % sizeof(words) == 0)
#define READ(words, elements, count, from) \
    (IS_ALIGNED(words, from) ? *(const __global words *)(from) : as_##words(vload##count(0, from)))
#define WRITE(words, elements, count, to, value) \
    if (IS_ALIGNED(words, to)) *(__global words *)(to) = (value); else vstore##count(as_##elements##count(value), 0, to)
#else
#define READ(words, elements, count, from) (*(const __global words *)(from))
#define WRITE(words, elements, count, to, value) (*(__global words *)(to) = (value))
#endif

/* Bytes at any address come from the aligned words around them. */
#ifdef HAS_LONG
#define SHIFTED(low, high, bytes) ((uint)(upsample(high, low) >> 8 * (bytes)))
#else
#define SHIFTED(low, high, bytes) ((low) >> 8 * (bytes) | (high) << 1 << (31 - 8 * (bytes)))
#endif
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
