/* exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1, with 15 bits of fraction. */
static const int16_t exponentials[513] = {{ tables[0] | c_array }};

static const int16_t reciprocals[513] = {{ tables[1] | c_array }};

KERNEL int32_t interpolate(const int16_t *table, int32_t x)
{
    const int32_t held = clamp(x, INT16_MIN, INT16_MAX);
    const int16_t *const sample = table + 256 + (held >> 7);
    return sample[0] + (((sample[1] - sample[0]) * (held & 127) + 64) >> 7);
}

KERNEL void softmax(const int16_t *logits, int classes, int32_t significand, int shift, int16_t *y)
{
    const int32_t top = largest16(logits, classes);
    int32_t total = 0;
    int length = 0;
    for (int i = 0; i < classes; i++) {
        const int32_t exponent = times(logits[i] - top, significand, shift) + INT16_MAX;
        y[i] = (int16_t)interpolate(exponentials, exponent);
        total += y[i];
    }
    while (total >> length) {
        length++;
    }
    const int32_t normal = (((total << (31 - length)) >> 13) + 1) >> 1;
    const int32_t reciprocal = interpolate(reciprocals, normal - 3 * 32768);
    for (int i = 0; i < classes; i++) {
        y[i] = (int16_t)clamp(((y[i] * reciprocal >> (length - 2)) + 1) >> 1, 0, INT16_MAX);
    }
}
