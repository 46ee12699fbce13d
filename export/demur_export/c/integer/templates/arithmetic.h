/* Kernels. A value is made of codes, and a code stands for scale * (code - zero point). All
 * arithmetic gives the very results of TFLite Micro's reference kernels. */

#include <string.h>

#if (-3 >> 1) != -2
#error "Rounding needs >> to keep the sign."
#endif

{% include "step.h" %}

/* The DSP instructions of a Cortex-M4, M7 or M33. Define this as 0 for plain C everywhere. */
#ifndef DEMUR_DSP
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && \
    defined(__ARM_FEATURE_UNALIGNED) && !defined(__ARM_BIG_ENDIAN)
#define DEMUR_DSP 1
#else
#define DEMUR_DSP 0
#endif
#endif

#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__) && __ARM_ARCH >= 6 && \
    !defined(__ARM_BIG_ENDIAN)
#define CORTEX_M0 1
#else
#define CORTEX_M0 0
#endif

#if defined(__GNUC__)
#define KERNEL static __attribute__((unused))
#define SPECIALISED static inline __attribute__((always_inline, unused))
#define APART static __attribute__((noinline, unused))
/* The compiler writes no code of its own for such a function, and assumes nothing about it. */
#define ASSEMBLY static __attribute__((naked, noinline, unused))
#define IN_REGISTER __attribute__((unused))
#else
#define KERNEL static inline
#define SPECIALISED static inline
#define APART static
#endif

#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__) && DEMUR_DSP
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(count) PRAGMA(GCC unroll count)
#else
#define UNROLL(count)
#endif

SPECIALISED int32_t larger(int32_t a, int32_t b)
{
    return a > b ? a : b;
}

SPECIALISED int32_t smaller(int32_t a, int32_t b)
{
    return a < b ? a : b;
}

SPECIALISED int32_t clamp(int32_t x, int32_t lowest, int32_t highest)
{
    return smaller(larger(x, lowest), highest);
}

/* With ties away from zero. */
SPECIALISED int32_t divide(int32_t x, int32_t divisor)
{
    return (x + (x < 0 ? -(divisor / 2) : divisor / 2)) / divisor;
}

/* (a * b >> 32) + c, where b is not negative. */
SPECIALISED int32_t high_product(int32_t a, int32_t b, int32_t c)
{
#if DEMUR_DSP
    int32_t sum;
    __asm__("smmla %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
    return sum;
#elif CORTEX_M0 /* it has no long product */
    const int32_t a0 = a & 0xFFFF, a1 = a >> 16, b0 = b & 0xFFFF, b1 = b >> 16;
    const int32_t lower = a1 * b0 + (int32_t)((uint32_t)a0 * (uint32_t)b0 >> 16);
    return a1 * b1 + (lower >> 16) + (((lower & 0xFFFF) + a0 * b1) >> 16) + c;
#else
    return (int32_t)((int64_t)a * b >> 32) + c;
#endif
}

/* x * significand * 2 ** (shift - 31), rounded twice: ties go upwards, then away from zero. */
SPECIALISED int32_t times(int32_t x, int32_t significand, int shift)
{
    if (shift > 0) { /* only ever the last step, so it may stop a little beyond all codes */
        const int64_t steps = ((int64_t)x * significand + ((1 << 30) >> shift)) >> (31 - shift);
        return (int32_t)(steps > 65535 ? 65535 : steps < -65535 ? -65535 : steps);
    }
    const int32_t product = (int32_t)(((int64_t)x * significand + (1 << 30)) >> 31);
    return shift == 0 ? product : (((product - (product < 0)) >> (-shift - 1)) + 1) >> 1;
}
{% for bits in (8, 16) %}

/* A layer's sum as a code. demur has folded both roundings and the zero point into `offset`. */
SPECIALISED int{{ bits }}_t rescale{{ bits }}(int32_t sum, int32_t multiplier, int32_t offset, int shift,
                            int32_t nudge, int32_t lowest)
{
    const int32_t scaled = high_product(sum, multiplier, offset) - (sum < 0 ? nudge : 0);
#if DEMUR_DSP
    int32_t code;
    __asm__("ssat %0, #{{ bits }}, %1" : "=r"(code) : "r"(scaled >> shift));
    return (int{{ bits }}_t)(lowest > INT{{ bits }}_MIN ? larger(code, lowest) : code);
#else
    return (int{{ bits }}_t)clamp(scaled >> shift, lowest, INT{{ bits }}_MAX);
#endif
}
{% endfor %}

/* The first output's sum, from the three words of a tile in the long form. */
SPECIALISED uint32_t first_sum(const int32_t *words)
{
    return ((uint32_t)words[0] >> 8 | (uint32_t)words[1] << 24) - (uint32_t)(words[2] >> 8);
}
