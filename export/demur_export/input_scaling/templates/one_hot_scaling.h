/* Turns a row in your own units into the inputs of {{ name }}. C99 or C++, with no heap. */

#ifndef {{ NAME }}_ENCODE_H
#define {{ NAME }}_ENCODE_H

#include <stdint.h>

{% set positions = encoding.size // encoding.columns %}
{% set width = encoding.width + (encoding.numeric | length if split > 1 else 0) %}
#define {{ NAME }}_COLUMNS {{ encoding.columns }}
#define {{ NAME }}_FEATURES {{ encoding.size }}
#define {{ NAME }}_INPUTS {{ positions * width }}
#define {{ NAME }}_CLASSES {{ schema.classes | length }}
/* An input's value is its code{{ ", less %d," | format(zero_point) if zero_point }} divided by this. */
#define {{ NAME }}_ONE {{ (one // split if one is integer else one) | c_number }}

{% include "codes.h" %}

typedef struct {
    int32_t port;      /* the column's input, or its first category's */
    int32_t flag_port; /* the input that marks a missing value, or -1 if training saw none */
    int32_t usual;     /* the code that stands in for a missing value */
} {{ name }}_place;

static const {{ name }}_place {{ name }}_places[{{ NAME }}_COLUMNS] = {
{% for column in codes %}
    { {{- column.port }}, {{ column.flag_port }}, {{ column.usual -}} },
{% endfor %}
};

/* features[FEATURES]: a category is its index, and a missing value is NaN.
 * codes[INPUTS]: receives the input `encoded`.
 * Returns the input `stray`: 1 for a number out of range, an unknown category, or a missing value
 * where training saw none. */
static inline int {{ name }}_encode(const float *features, {{ code_type }} *codes)
{
    int stray = 0;
{% if encoding.categorical | length %}
    memset(codes, {{ zero_point }}, {{ NAME }}_INPUTS * sizeof *codes);
{% endif %}
    for (int32_t i = 0; i < {{ NAME }}_FEATURES; i++) {
{% set index = "i %% %s_COLUMNS" | format(NAME) if positions > 1 else "i" %}
        const {{ name }}_column *column = {{ name }}_column_at({{ index }});
        const {{ name }}_place *place = &{{ name }}_places[{{ index }}];
        const int32_t port = {{ "i" if positions > 1 else "place->port" }};
        const float *value = {{ name ~ "_feature(features, i)" if encoding.most_pinned else "&features[i]" }};
        const int missing = {{ name }}_is_missing(column, value);
        const int32_t code = missing ? place->usual : {{ name }}_code(column, value);
        const int below = code < column->low_code, above = code > column->high_code;
        if (place->flag_port >= 0) {
            codes[place->flag_port] = missing ? {{ set_code }} : {{ zero_point }};
        }
        if (column->categories > 0 && !below && !above) {
            codes[port + code] = {{ set_code }};
        }
        if (column->categories <= 0) {
            const int32_t kept = (below || above ? {{ name }}_held({{ index }}, value, code) : code){{ " %+d" | format(zero_point) if zero_point }};
{% if split > 1 %}
            /* A second input holds what the first rounds away. */
            const int32_t coarse = (kept + {{ 128 * split + split // 2 }}) / {{ split }} - 128;
            codes[port] = ({{ code_type }})coarse;
            codes[{{ encoding.width }} + port] = ({{ code_type }})(kept - {{ split }} * coarse);
{% else %}
            codes[port] = ({{ code_type }})kept;
{% endif %}
        }
        stray |= missing ? place->flag_port < 0 : below || above;
    }
    return stray;
}

#endif
