static const struct column {
    int32_t low, high;  /* the range guard's limits */
    int32_t usual;      /* stands in for a missing number */
    int32_t port;       /* the column's input, or its first category's */
    int32_t flag_port;  /* the input that marks a missing value, or -1 if training saw none */
    int32_t categories; /* 0 for a numeric column */
} columns[{{ NAME }}_COLUMNS] = {
{% for column in codes %}
    { {{- column | join(", ") -}} },
{% endfor %}
};

void {{ name }}_predict(const int32_t *codes, {{ name }}_answer *result{{ arena.parameter }})
{
    {{ inputs }}
    const struct column *each = columns;
    int32_t stray = -1;
    UNROLL(16) for (int32_t i = {{ encoding.numeric | length }}; i < {{ encoding.width }}; i++) {
        inputs[i] = {{ zero_point }};
    }
    for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++, each++) {
        int32_t code = codes[i];
        if (code < each->low || code > each->high) {
            const int missing = code == {{ NAME }}_MISSING;
            if (missing && each->flag_port >= 0) {
                inputs[each->flag_port] = {{ set_code }};
            } else if (stray < 0) {
                stray = i;
            }
            if (each->categories > 0) {
                continue;
            }
            code = missing ? each->usual : clamp(code, each->low, each->high);
        }
        if (each->categories > 0) {
            inputs[each->port + code] = {{ set_code }};
        } else {
            inputs[each->port] = ({{ code }})(code + {{ zero_point }});
        }
    }
    result->stray_column = stray;
    {{ name }}_run(inputs, result{{ arena.argument }});
}
