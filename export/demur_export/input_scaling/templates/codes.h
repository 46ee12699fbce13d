{% include "float_bits.h" %}

typedef struct {
    int32_t low_rank, high_rank; /* the range guard's limits, as demur_rank gives them */
    float center, gain;          /* input = (value - center) * gain */
    int32_t low_code, high_code; /* the limits as codes */
    int32_t categories;          /* 0 for a numeric column, and -1 for one of whole numbers */
} {{ name }}_column;

static const {{ name }}_column {{ name }}_columns[{{ encoding.columns }}] = {
{% for column in schema.columns %}
{% set i = loop.index0 %}
    /* {{ column.name | c_string }}, from {{ "%g" | format(encoding.low[i]) }} to {{ "%g" | format(encoding.high[i]) }} */
    { {{- ranks(encoding.low[i]) }}, {{ ranks(encoding.high[i]) }}, {{ encoding.center[i] | c_number }}, {{ encoding.gain[i] | c_number }}, {{ codes[i].low }}, {{ codes[i].high }}, {{ -1 if i in encoding.code_columns else codes[i].categories -}} },
{% endfor %}
};

static inline int {{ name }}_is_missing(const {{ name }}_column *column, const float *value)
{
{% for mark in encoding.marks %}
    if (column->categories <= 0 && demur_rank(value) == {{ ranks(mark) }}) return 1; /* {{ "%g" | format(mark) }} */
{% else %}
    (void)column;
{% endfor %}
    return demur_is_nan(value);
}

/* The code of a value that is not missing: a category's index, or a number's input times {{ one }},
 * rounded with ties upwards. A value that the range guard refuses gets a code just past a limit. */
static inline int32_t {{ name }}_code(const {{ name }}_column *column, const float *value)
{
    const int32_t rank = demur_rank(value);
    if (rank < column->low_rank) return column->low_code - 1;
    if (rank > column->high_rank) return column->high_code + 1;
{% if encoding.categorical | length or encoding.code_columns %}
    if (column->categories {{ ">" if guarded else "!=" }} 0 && !demur_is_whole(value)) return column->low_code - 1;
    if (column->categories > 0) return (int32_t)*value;
{% endif %}
    /* Counted in halves, the product meets no sum that a compiler could fuse with it. */
    const float halves = (*value - column->center) * column->gain * {{ (one * 2.0) | c_number }};
{% if saturates %}
    if (halves <= (float)(2 * column->low_code)) return column->low_code;
    if (halves >= (float)(2 * column->high_code)) return column->high_code;
{% endif %}
    const int32_t truncated = (int32_t)halves;
    const int32_t floored = truncated - (halves < (float)truncated);
    return column->low_code + (floored + 1 - 2 * column->low_code) / 2;
}
{% if encoding.most_pinned %}

{% include "pinned.h" %}

/* A feature. A frozen or saturated channel's first one is given as far below its range. */
static inline const float *{{ name }}_feature(const float *features, int32_t i)
{
    static const int32_t most_pinned[{{ encoding.columns }}] = { {{- encoding.most_pinned | join(", ") -}} };
    static const float far_below = -3.4028234e38f;
    const int pinned = i < {{ encoding.columns }} && demur_is_pinned(&features[i], {{ encoding.spatial_shape[0] }}, {{ encoding.columns }}, most_pinned[i]);
    return pinned ? &far_below : &features[i];
}
{% endif %}
