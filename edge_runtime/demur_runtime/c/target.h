/* What the kernels need of the target. With vectors, each kernel is inlined and so specialised to
 * the sizes of its layer; without, the code stays compact. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__clang__) && defined(__AVX__)
#include <immintrin.h>
#define LANES 8
#define AVX_MULTIPLY_ADD _mm256_fmadd_ps
#define AVX_MAX _mm256_max_ps
#define AVX_SIGNS _mm256_movemask_ps
#elif defined(__GNUC__) && defined(__AVX__) /* GCC spends a third of a build on immintrin.h */
#define LANES 8
#define AVX_MULTIPLY_ADD __builtin_ia32_vfmaddps256
#define AVX_MAX __builtin_ia32_maxps256
#define AVX_SIGNS __builtin_ia32_movmskps256
#elif defined(__GNUC__) && defined(__SSE2__)
#include <emmintrin.h>
#define LANES 4
#elif defined(__GNUC__) && defined(__ARM_NEON) && defined(__aarch64__)
#include <arm_neon.h>
#define LANES 4
#else
#define LANES 1
#endif

#if defined(__GNUC__)
#define ALWAYS_INLINE static inline __attribute__((always_inline, unused))
#define MAYBE_INLINE static inline __attribute__((unused))
#else
#define ALWAYS_INLINE static inline
#define MAYBE_INLINE static inline
#endif

#if LANES > 1
#define KERNEL ALWAYS_INLINE
#define ALIGNED __attribute__((aligned(4 * LANES)))
#define UNSHARED __restrict
#else
#define KERNEL MAYBE_INLINE
#define ALIGNED
#define UNSHARED
#endif

/* Clang unrolls these loops unasked; if asked, it does so before it knows their length. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define UNROLL _Pragma("GCC unroll 24")
#define ROLLED _Pragma("GCC unroll 1")
#else
#define UNROLL
#define ROLLED
#endif

/* a * b + c. Left to itself, a compiler fuses these in some loops and not in others, and a row's
 * last bits would then depend on the batch that it is in. */
KERNEL float multiply_add(float a, float b, float c)
{
#if defined(__GNUC__) && (defined(__FMA__) || defined(__ARM_FEATURE_FMA))
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

KERNEL float larger(float a, float b)
{
    return a > b ? a : b;
}

KERNEL float smaller(float a, float b)
{
    return a < b ? a : b;
}

KERNEL void clear(int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = 0.0f;
    }
}

#if LANES > 1

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t vector_bits __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

KERNEL vector vector_multiply_add(float a, vector b, vector c)
{
#if defined(__FMA__)
    const vector each = {a, a, a, a, a, a, a, a};
    return AVX_MULTIPLY_ADD(each, b, c);
#elif defined(__aarch64__)
    return (vector)vfmaq_n_f32((float32x4_t)c, (float32x4_t)b, a);
#else
    return a * b + c;
#endif
}

KERNEL vector rectify(vector x)
{
    const vector zero = {0};
#if LANES == 8
    return AVX_MAX(x, zero);
#elif defined(__aarch64__)
    return (vector)vmaxq_f32((float32x4_t)x, (float32x4_t)zero);
#else
    return _mm_max_ps(x, zero);
#endif
}

/* A bit for each lane that is not zero. */
KERNEL uint64_t nonzero_lanes(vector x)
{
    const vector zero = {0};
#if LANES == 8
    return (uint32_t)AVX_SIGNS((vector)(x != zero));
#elif defined(__aarch64__)
    const uint32x4_t bits = {1, 2, 4, 8};
    return vaddvq_u32((uint32x4_t)(x != zero) & bits);
#else
    return (uint32_t)_mm_movemask_ps((vector)(x != zero));
#endif
}

#else

typedef float vector;

KERNEL vector rectify(vector x)
{
    return larger(x, 0.0f);
}

#endif
