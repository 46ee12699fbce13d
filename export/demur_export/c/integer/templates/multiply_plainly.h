/* {{ inputs }} inputs to {{ outputs }} outputs, with sums or multipliers too large for the quicker kernels.
 * Each output has a start of 64 bits, a significand, a shift, and four weights to a word. */
APART void {{ name }}(const int16_t *x, const int32_t *table, int{{ result.bits }}_t *y)
{
    for (int output = 0; output < {{ outputs }}; output++, table += {{ 4 + (inputs + 3) // 4 }}) {
        int64_t sum = table[1] * ((int64_t)1 << 32) + (uint32_t)table[0];
        for (int32_t i = 0; i < {{ inputs }}; i++) {
            sum += x[i] * (int8_t)(table[4 + i / 4] >> 8 * (i % 4));
        }
{% if result.bits == 8 %}
        const int64_t code = times((int32_t)sum, table[2], table[3]) + {{ result.zero_point }};
{% else %}
        const int32_t significand = smaller(((table[2] >> 15) + 1) >> 1, INT16_MAX);
        const int64_t code = ((sum * significand >> (14 - table[3])) + 1) >> 1;
{% endif %}
        y[output] = (int{{ result.bits }}_t)(code < {{ lowest }} ? {{ lowest }} : code > {{ result.highest }} ? {{ result.highest }} : code);
    }
}
