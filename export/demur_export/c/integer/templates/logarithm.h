/* 2048 * log2(x), for x from 1 to 2. */
static const int16_t logarithms[33] = {{ table | c_array }};

/* Of a probability with 15 bits of fraction, in steps of ln(2) / 2048. */
KERNEL int16_t logarithm(int32_t probability)
{
    int32_t normal = larger(probability, 1), whole = 0;
    for (; normal < 32768; normal *= 2) {
        whole -= 2048;
    }
    const int16_t *const sample = logarithms + (normal >> 10 & 31);
    return (int16_t)(whole + sample[0] + (((sample[1] - sample[0]) * (normal & 1023) + 512) >> 10));
}
