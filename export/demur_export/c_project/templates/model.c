/* Written by demur. See {{ name }}.h for how to call it. */

#include "{{ name }}.h"

typedef {{ name }}_answer answer;

{{ program.code }}
#if LANES > 1
__attribute__((aligned(64)))
#endif
static const constants trained = {
{% for member, array in program.constants.items() %}
    /* {{ member }} */
    {{ array | c_array(1) }},
{% endfor %}
};

const char *const {{ name }}_column_names[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
    {{ column.name | c_string }},
{% endfor %}
};

const char *const {{ name }}_class_names[{{ NAME }}_CLASSES] = {
{% for label in schema.classes %}
    {{ label | c_string }},
{% endfor %}
};

void {{ name }}_predict(const float *features, {{ name }}_answer *result)
{
    predict_row(&trained, features, result);
}

void {{ name }}_predict_rows(const float *features, {{ name }}_answer *results, size_t rows)
{
    predict_rows(&trained, features, results, rows);
}
