{% include "float_bits.h" %}

typedef struct {
    int32_t low_rank, high_rank; /* the range guard's limits, as demur_rank gives them */
    float center, gain;          /* input = (value - center) * gain */
    int32_t low_code, high_code; /* the limits as codes */
    int32_t categories;          /* 0 for a numeric column, and -1 for one of whole numbers */
} {{ name }}_column;

static const {{ name }}_column {{ name }}_columns[{{ listed | length }}] = {
{% for i in listed %}
    /* {{ schema.columns[i].name | c_string }}{{ " and those like it" if entries }}, from {{ "%g" | format(encoding.low[i]) }} to {{ "%g" | format(encoding.high[i]) }} */
    { {{- ranks(encoding.low[i]) }}, {{ ranks(encoding.high[i]) }}, {{ encoding.center[i] | c_number }}, {{ encoding.gain[i] | c_number }}, {{ codes[i].low }}, {{ codes[i].high }}, {{ -1 if i in encoding.code_columns else codes[i].categories -}} },
{% endfor %}
};

static inline const {{ name }}_column *{{ name }}_column_at(int32_t index)
{
{% if entries and listed | length > 1 %}
    static const uint16_t entries[{{ entries | length }}] = { {{- entries | join(", ") -}} };
    return &{{ name }}_columns[entries[index]];
{% elif entries %}
    (void)index;
    return {{ name }}_columns;
{% else %}
    return &{{ name }}_columns[index];
{% endif %}
}

static inline int {{ name }}_is_missing(const {{ name }}_column *column, const float *value)
{
{% for mark in encoding.marks %}
    if (column->categories <= 0 && demur_rank(value) == {{ ranks(mark) }}) return 1; /* {{ "%g" | format(mark) }} */
{% else %}
    (void)column;
{% endfor %}
    return demur_is_nan(value);
}

static inline int32_t {{ name }}_rounded(const {{ name }}_column *column, const float *value,
    int32_t lowest, int32_t highest)
{
    /* Counted in halves, the product meets no sum that a compiler could fuse with it. */
    const float halves = (*value - column->center) * column->gain * {{ (one * 2.0) | c_number }};
{% if saturates or encoding.reach %}
    if (halves <= (float)(2 * lowest)) return lowest;
    if (halves >= (float)(2 * highest)) return highest;
{% else %}
    (void)highest;
{% endif %}
    const int32_t truncated = (int32_t)halves;
    const int32_t floored = truncated - (demur_bits(&halves) < 0 && !demur_is_whole(&halves));
    return lowest + (int32_t)((uint32_t)(floored + 1 - 2 * lowest) / 2);
}

/* The code of a value that is not missing: a category's index, or a number's input times {{ one }},
 * rounded with ties upwards. A value that the range guard refuses gets a code just past a limit. */
static inline int32_t {{ name }}_code(const {{ name }}_column *column, const float *value)
{
    const int32_t rank = demur_rank(value);
    if (rank < column->low_rank) return column->low_code - 1;
    if (rank > column->high_rank) return column->high_code + 1;
{% if encoding.categorical | length or encoding.code_columns %}
    if (column->categories != 0 && !demur_is_whole(value)) return column->low_code - 1;
    if (column->categories > 0) return (int32_t)*value;
{% endif %}
    return {{ name }}_rounded(column, value, column->low_code, column->high_code);
}

/* What the network is given for a number of the column `index` whose code is past a limit. */
static inline int32_t {{ name }}_held(int32_t index, const float *value, int32_t code)
{
    const {{ name }}_column *column = {{ name }}_column_at(index);
{% if encoding.reach %}
    /* An imported network gives its own label there too: two ranks, and their codes. */
    static const int32_t bounds[{{ encoding.columns }}][4] = {{ bounds | c_array(1) }};
    const int32_t *const ends = bounds[index], rank = demur_rank(value);
    if (rank <= ends[0] || (column->categories != 0 && code < column->low_code)) return ends[2];
    return rank >= ends[1] ? ends[3] : {{ name }}_rounded(column, value, ends[2], ends[3]);
{% else %}
    (void)value;
    return code < column->low_code ? column->low_code : column->high_code;
{% endif %}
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
