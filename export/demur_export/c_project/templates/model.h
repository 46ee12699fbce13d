/* A classifier with its uncertainty, written by demur. C99; needs only libm.
 * It uses no heap and no global state, so any number of threads may call it. */

#ifndef {{ NAME }}_H
#define {{ NAME }}_H

#include <stddef.h>
{{ answer_type }}
#define {{ NAME }}_COLUMNS {{ schema.columns | length }}
#define {{ NAME }}_CLASSES {{ schema.classes | length }}

#ifdef __cplusplus
extern "C" {
#endif

/* Answers one row of {{ NAME }}_COLUMNS features, in the units of the training table.
 * A category is its index, and a missing value is NAN. Any float is safe to pass: a value
 * outside the limits below, or a gap where none is allowed, makes the model abstain.
 *
{% for column in schema.columns %}
{% set i = loop.index0 %}
 * features[{{ i }}]  {{ column.name | c_string }}
{%- if not column.categories %}, from {{ "%g" | format(encoding.low[i]) }} to {{ "%g" | format(encoding.high[i]) }}{% endif %}
{{ ", may be missing" if encoding.optional[i] else "" }}
{% for category in column.categories %}
 *     {{ loop.index0 }}: {{ category | c_string }}
{% endfor %}
{% endfor %}
 */
void {{ name }}_predict(const float *features, {{ name }}_answer *answer);

/* The same answers for `rows` rows that lie one after another: faster, with more stack. */
void {{ name }}_predict_rows(const float *features, {{ name }}_answer *answers, size_t rows);

/* In UTF-8. */
extern const char *const {{ name }}_column_names[{{ NAME }}_COLUMNS];
extern const char *const {{ name }}_class_names[{{ NAME }}_CLASSES];

#ifdef __cplusplus
}
#endif

#endif
