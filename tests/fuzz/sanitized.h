/* GCC's AddressSanitizer does not see masked, gathered or streamed accesses. With this header, the builtins behind
   those intrinsics first read the same bytes in plain C. */

/* For each of `lanes` values of `lane` that passes the test, the first and last byte at that offset. */
#define TDSL_TOUCH(base, lanes, test, offset, bytes) ({ \
    const volatile char *touched = (const volatile char *)(base); \
    for (long lane = 0; lane < (lanes); lane++) \
        if (test) (void)touched[offset], (void)touched[(offset) + (bytes) - 1]; \
})
#define TDSL_BYTES(base, mask) TDSL_TOUCH(base, 64, (mask) >> lane & 1, lane, 1)
#define TDSL_WORDS(base, mask) TDSL_TOUCH(base, 8, (mask)[lane] < 0, 4 * lane, 4)
#define TDSL_GATHERED(base, lanes, at, unit) TDSL_TOUCH(base, lanes, 1, (long)(at)[lane] * (unit), 4)
#define TDSL_STREAMED(name, to, v) (TDSL_TOUCH(to, 1, 1, 0, sizeof(v)), name(to, v))

#define __builtin_ia32_loaddquqi512_mask(from, v, m) (TDSL_BYTES(from, m), __builtin_ia32_loaddquqi512_mask(from, v, m))
#define __builtin_ia32_storedquqi512_mask(to, v, m) (TDSL_BYTES(to, m), __builtin_ia32_storedquqi512_mask(to, v, m))
#define __builtin_ia32_maskloadd256(from, m) (TDSL_WORDS(from, m), __builtin_ia32_maskloadd256(from, m))
#define __builtin_ia32_maskstored256(to, m, v) (TDSL_WORDS(to, m), __builtin_ia32_maskstored256(to, m, v))
#define __builtin_ia32_gathersiv8si(v, base, at, m, unit) \
    (TDSL_GATHERED(base, 8, at, unit), __builtin_ia32_gathersiv8si(v, base, at, m, unit))
#define __builtin_ia32_gathersiv16si(v, base, at, m, unit) \
    (TDSL_GATHERED(base, 16, at, unit), __builtin_ia32_gathersiv16si(v, base, at, m, unit))
#define __builtin_ia32_movntdq256(to, v) TDSL_STREAMED(__builtin_ia32_movntdq256, to, v)
#define __builtin_ia32_movntps256(to, v) TDSL_STREAMED(__builtin_ia32_movntps256, to, v)
#define __builtin_ia32_movntpd256(to, v) TDSL_STREAMED(__builtin_ia32_movntpd256, to, v)
#define __builtin_ia32_movntdq512(to, v) TDSL_STREAMED(__builtin_ia32_movntdq512, to, v)
#define __builtin_ia32_movntps512(to, v) TDSL_STREAMED(__builtin_ia32_movntps512, to, v)
#define __builtin_ia32_movntpd512(to, v) TDSL_STREAMED(__builtin_ia32_movntpd512, to, v)
