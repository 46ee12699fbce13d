/* Compares this build with demur's reference, on synthetic rows that include missing values and
 * values out of range. Run it on each new compiler or target: make test */

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../{{ header }}"

#define ROWS {{ rows | length }}

/* Floats as bits, since NAN is no constant to every compiler. */
static const uint32_t feature_bits[ROWS][{{ NAME }}_FEATURES] = {{ rows | c_bits | c_array }};

{% if not integer and "label" in expected %}
/* A label is -1 where rounding may decide between two classes. */
{% endif %}
{% for field, values in expected.items() %}
static const {{ "float" if field in tolerances else "int32_t" }} {{ field }}[ROWS]{{ "[%d]" % values.shape[1] if values.ndim > 1 }} = {{ values | c_array }};

{% endfor %}
{% if not integer %}
{% include "float_bits.h" %}

static int is_near(const float *found, float expected, float tolerance)
{
    return !demur_is_nan(found) && fabsf(*found - expected) <= tolerance;
}

{% endif %}
{% macro same(field, index="") %}
{% if field in tolerances %}
same &= is_near(&answer->{{ field }}{{ index }}, {{ field }}[row]{{ index }}, {{ tolerances[field] | c_number }});
{%- else %}
same &= answer->{{ field }}{{ index }} == {{ field }}[row]{{ index }}{{ " || label[row] < 0" if field == "label" }};
{%- endif %}
{% endmacro %}
static int agrees(const {{ name }}_answer *answer, int row)
{
    int same = 1;
{% for field, values in expected.items() if values.ndim == 1 %}
    {{ same(field) }}
{% endfor %}
{% for field, values in expected.items() if values.ndim > 1 %}
    for (int i = 0; i < {{ values.shape[1] }}; i++) {
        {{ same(field, "[i]") }}
    }
{% endfor %}
    return same;
}

int main(void)
{
    int failures = 0;
    static float features[{{ NAME }}_FEATURES];
{% if arena.bytes %}
    static {{ name }}_arena arena;
{% endif %}
{% if not integer %}
    static {{ name }}_answer together[ROWS];
    static float all_features[ROWS * {{ NAME }}_FEATURES];

    memcpy(all_features, feature_bits, sizeof all_features);
    {{ name }}_predict_rows(all_features, together, ROWS{{ arena.static }});
{% endif %}
    for (int row = 0; row < ROWS; row++) {
        {{ name }}_answer alone;
        memcpy(features, feature_bits[row], sizeof features);
        {{ predict }}(features, &alone{{ arena.static }});
        if (!agrees(&alone, row){{ "" if integer else " || !agrees(&together[row], row)" }}) {
            printf("row %d differs from the reference\n", row);
            failures++;
        }
    }
    printf("%d of %d rows agree with the reference\n", ROWS - failures, ROWS);
    return failures != 0;
}
