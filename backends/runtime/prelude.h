/* Read before every kernel, to save time. Most of <immintrin.h> is AVX-512, which no kernel uses: this takes the
   parts that they do use, and marks the whole as read. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined TDSL_TARGET_avx2
#define _IMMINTRIN_H_INCLUDED    /* gcc */
#define _X86GPRINTRIN_H_INCLUDED /* gcc */
#define __IMMINTRIN_H            /* clang */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <bmi2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#elif defined TDSL_TARGET_avx512
#include <immintrin.h>
#elif defined TDSL_TARGET_neon
#include <arm_neon.h>
#endif
