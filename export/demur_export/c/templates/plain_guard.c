{% set lanes, bits = 4 // limits.itemsize, 8 * limits.itemsize %}
{% set period = limits.shape[1] %}
/* The range guard's lower and upper limits{{ ", repeated to fill whole words" if period > encoding.columns }}. */
static const {{ code }} limits[2][{{ period }}] = {{ limits | c_array }};

void {{ name }}_predict(const int32_t *codes, {{ name }}_answer *result{{ arena.parameter }})
{
    {{ inputs }}
    int32_t stray = INT32_MAX;
    for (int32_t first = 0; first < {{ NAME }}_FEATURES; first += {{ NAME }}_COLUMNS) {
        for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++) {
            const int32_t code = codes[first + i];
            const int32_t low = limits[0][i] - ({{ zero_point }}), high = limits[1][i] - ({{ zero_point }});
            stray = code < low || code > high ? smaller(stray, i) : stray;
            inputs[first + i] = ({{ code }})(clamp(code == {{ NAME }}_MISSING ? 0 : code, {{ "INT%d_MIN - (%d), INT%d_MAX - (%d)" % (bits, zero_point, bits, zero_point) if encoding.reach else "low, high" }}) + {{ zero_point }});
        }
    }
    result->stray_column = stray == INT32_MAX ? -1 : stray;
    {{ name }}_run(inputs, result{{ arena.argument }});
}

{% if guards_codes %}
static int32_t first_out_of_range(const {{ code }} *inputs)
{
#if DEMUR_DSP
    uint32_t outside = 0; /* a saturated difference keeps its sign */
    for (int32_t first = 0; first < {{ NAME }}_FEATURES; first += {{ period }}) {
        const int32_t count = {{ period if encoding.size % period == 0 else "smaller(%d, %d - first)" % (period, encoding.size) }};
        int32_t i = 0;
        UNROLL(4) for (; i + {{ lanes }} <= count; i += {{ lanes }}) {
            uint32_t word, low, high;
            memcpy(&word, inputs + first + i, sizeof word);
            memcpy(&low, limits[0] + i, sizeof low);
            memcpy(&high, limits[1] + i, sizeof high);
            __asm__("qsub{{ bits }} %0, %1, %0" : "+r"(low) : "r"(word));
            __asm__("qsub{{ bits }} %0, %0, %1" : "+r"(high) : "r"(word));
            outside |= low | high;
        }
        for (; i < count; i++) {
            outside |= (uint32_t)-(inputs[first + i] < limits[0][i] || inputs[first + i] > limits[1][i]);
        }
    }
    if (!(outside & {{ "0x80808080u" if bits == 8 else "0x80008000u" }})) {
        return -1;
    }
#endif
    for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++) {
        for (int32_t place = i; place < {{ NAME }}_FEATURES; place += {{ NAME }}_COLUMNS) {
            if (inputs[place] < limits[0][i] || inputs[place] > limits[1][i]) {
                return i;
            }
        }
    }
    return -1;
}

{% endif %}
void {{ name }}_predict_{{ code[:-2] }}(const {{ code }} *inputs, {{ name }}_answer *result{{ arena.parameter }})
{
    result->stray_column = {{ "first_out_of_range(inputs);" if guards_codes else "-1; /* every code is within the limits */" }}
    {{ name }}_run(inputs, result{{ arena.argument }});
}
