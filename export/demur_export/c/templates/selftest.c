/* Compares this build with demur's reference, on synthetic rows that include gaps and values
 * out of range. Run it on each new compiler or target: make test */

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../{{ header }}"

#define ROWS {{ rows | length }}

/* Floats as bits, since NAN is no constant to every compiler. */
static const uint32_t feature_bits[ROWS][{{ NAME }}_COLUMNS] = {{ rows | c_bits | c_array }};

{% for field, values in by_class.items() %}
static const {{ "int32_t" if integer else "float" }} {{ field }}[ROWS][{{ NAME }}_CLASSES] = {{ values | c_array }};

{% endfor %}
{% if not integer %}
/* -1 where rounding may decide between two classes. */
{% endif %}
static const int32_t label[ROWS] = {{ label | c_array }};

static const int32_t abstain[ROWS] = {{ abstain | c_array }};

static const int32_t stray_column[ROWS] = {{ stray_column | c_array }};

{% if not integer %}
{% include "float_bits.h" %}

static int is_near(const float *found, float expected)
{
    return !demur_is_nan(found) && fabsf(*found - expected) <= {{ tolerance | c_number }};
}

{% endif %}
static int agrees(const {{ name }}_answer *answer, int row)
{
    int same = answer->abstain == abstain[row] && answer->stray_column == stray_column[row];
    same &= answer->label == label[row]{{ "" if integer else " || label[row] < 0" }};
    for (int i = 0; i < {{ NAME }}_CLASSES; i++) {
{% for field in by_class %}
{% if integer %}
        same &= answer->{{ field }}[i] == {{ field }}[row][i];
{% else %}
        same &= is_near(&answer->{{ field }}[i], {{ field }}[row][i]);
{% endif %}
{% endfor %}
    }
    return same;
}

int main(void)
{
    int failures = 0;
{% if not integer %}
    static {{ name }}_answer together[ROWS];
    static float all_features[ROWS * {{ NAME }}_COLUMNS];

    memcpy(all_features, feature_bits, sizeof all_features);
    {{ name }}_predict_rows(all_features, together, ROWS);
{% endif %}
    for (int row = 0; row < ROWS; row++) {
        {{ name }}_answer alone;
        static float features[{{ NAME }}_COLUMNS];
        memcpy(features, feature_bits[row], sizeof features);
        {{ predict }}(features, &alone);
        if (!agrees(&alone, row){{ "" if integer else " || !agrees(&together[row], row)" }}) {
            printf("row %d differs from the reference\n", row);
            failures++;
        }
    }
    printf("%d of %d rows agree with the reference\n", ROWS - failures, ROWS);
    return failures != 0;
}
