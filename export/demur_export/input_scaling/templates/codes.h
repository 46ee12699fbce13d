#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math: the range guard must see NaN and infinity."
#endif

typedef struct {
    float low, high;             /* the range guard's limits */
    float center, gain;          /* input = (value - center) * gain */
    int32_t low_code, high_code; /* the limits as codes */
    int32_t categories;          /* 0 for a numeric column */
} {{ name }}_column;

static const {{ name }}_column {{ name }}_columns[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
{% set i = loop.index0 %}
    /* {{ column.name | c_string }} */
    { {{- encoding.low[i] | c_number }}, {{ encoding.high[i] | c_number }}, {{ encoding.center[i] | c_number }}, {{ encoding.gain[i] | c_number }}, {{ codes[i].low }}, {{ codes[i].high }}, {{ codes[i].categories -}} },
{% endfor %}
};

/* The code of any value but NaN: a category's index, or a number's input times {{ one }}, rounded.
 * A value that the range guard refuses gets a code just past a limit. */
static inline int32_t {{ name }}_code(const {{ name }}_column *column, float value)
{
    if (value < column->low) return column->low_code - 1;
    if (value > column->high) return column->high_code + 1;
    if (column->categories > 0) return (float)(int32_t)value == value ? (int32_t)value : -1;
    const float centered = value - column->center;
    const float input = centered * column->gain;
    const float scaled = input * {{ (one * 1.0) | c_number }};
    if (scaled <= (float)column->low_code) return column->low_code;
    if (scaled >= (float)column->high_code) return column->high_code;
    /* Ties go upwards. Adding a half first would round twice. */
    const int32_t whole = (int32_t)scaled;
    const float rest = scaled - (float)whole;
    return whole + (rest >= 0.5f) - (rest < -0.5f);
}
