/* The sums over all positions of `count` neighbouring channels, which are 4 or fewer. */
APART void channel_sums{{ bits }}(const int{{ bits }}_t *x, int32_t positions, int32_t channels,
                         int count, int32_t *sums)
{
    sums[0] = sums[1] = sums[2] = sums[3] = 0;
{% if bits == 8 %}
#if DEMUR_DSP
    if (count == 4) {
        for (int32_t first = 0; first < positions; first += 256) { /* as many as 16 bits sum */
            const int32_t end = smaller(first + 256, positions);
            int32_t even = 0, odd = 0;
            UNROLL(4) for (int32_t position = first; position < end; position++) {
                int32_t word;
                memcpy(&word, x + position * channels, sizeof word);
                __asm__("sxtab16 %0, %0, %1" : "+r"(even) : "r"(word));
                __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(odd) : "r"(word));
            }
            sums[0] += (int16_t)even;
            sums[1] += (int16_t)odd;
            sums[2] += even >> 16;
            sums[3] += odd >> 16;
        }
        return;
    }
#endif
{% endif %}
    for (int i = 0; i < count; i++) {
        int32_t sum = 0;
        UNROLL(4) for (int32_t position = 0; position < positions; position++) {
            sum += x[position * channels + i];
        }
        sums[i] = sum;
    }
}
