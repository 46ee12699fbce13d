/* Tests of a float by its bits, which hold under -Ofast and -ffast-math too. There a compiler may
 * assume that no value is NaN or infinite, and the processor may take tiny numbers for zero.
 * Each takes a pointer, since even passing such a value is undefined under those flags. */

#ifndef DEMUR_FLOAT_BITS_H
#define DEMUR_FLOAT_BITS_H

#include <stdint.h>
#include <string.h>

#if defined(__GNUC__)
#define DEMUR_TEST static inline __attribute__((always_inline, unused))
#else
#define DEMUR_TEST static inline
#endif

DEMUR_TEST int32_t demur_bits(const float *value)
{
    int32_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits;
}

DEMUR_TEST int32_t demur_is_nan(const float *value)
{
    return (demur_bits(value) & INT32_MAX) > 0x7F800000;
}

/* An integer that is ordered as the floats are. Both zeros give 0, and NaN lies beyond infinity. */
DEMUR_TEST int32_t demur_rank(const float *value)
{
    const int32_t bits = demur_bits(value);
    return bits < 0 ? INT32_MIN - bits : bits;
}

/* Whether a finite number has no fraction. */
DEMUR_TEST int32_t demur_is_whole(const float *value)
{
    const uint32_t size = (uint32_t)demur_bits(value) & INT32_MAX;
    const int32_t exponent = (int32_t)(size >> 23) - 127;
    return exponent < 0 ? size == 0 : exponent >= 23 || (uint32_t)(size << (9 + exponent)) == 0;
}

#endif
