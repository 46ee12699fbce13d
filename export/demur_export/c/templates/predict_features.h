{% include task.name ~ "/decode.h" ignore missing %}
/* Scales a row and answers it. */
static inline void {{ name }}_predict_features(const float *features, {{ name }}_answer *answer{{ arena.parameter }})
{
{% if plain %}
    {{ inputs }}
    int32_t stray = INT32_MAX;
    for (int32_t first = 0; first < {{ NAME }}_FEATURES; first += {{ NAME }}_COLUMNS) {
        for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++) {
            const {{ name }}_column *const column = {{ name }}_column_at(i);
            const float *const value = {{ name ~ "_feature(features, first + i)" if encoding.most_pinned else "&features[first + i]" }};
{% if not encoding.center.any() and encoding.low.max() <= 0 <= encoding.high.min() and 0 not in encoding.marks %}
            if (demur_bits(value) == 0) { /* as most pixels and counts are */
                inputs[first + i] = {{ zero_point }};
                continue;
            }
{% endif %}
            int32_t code = {{ name }}_code(column, value);
            if (code < column->low_code || code > column->high_code{{ " || %s_is_missing(column, value)" % name if encoding.marks }}) {
                const int missing = {{ name }}_is_missing(column, value);
                code = missing ? {{ name }}_code(column, &column->center) : code;
                if (code < column->low_code || code > column->high_code) {
                    code = {{ name }}_held(i, missing ? &column->center : value, code);
                }
                stray = i < stray ? i : stray;
            }
            inputs[first + i] = ({{ code }})(code + {{ zero_point }});
        }
    }
    answer->stray_column = stray == INT32_MAX ? -1 : stray;
    {{ name }}_run(inputs, answer{{ arena.argument }});
{% else %}
    int32_t codes[{{ NAME }}_FEATURES];
    {{ name }}_encode(features, codes);
    {{ name }}_predict(codes, answer{{ arena.argument }});
{% endif %}
}
