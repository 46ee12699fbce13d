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

{% include "names.c" %}

{% set given = "memory->values" if arena.bytes else "NULL" %}
void {{ name }}_predict(const float *features, {{ name }}_answer *result{{ arena.parameter }})
{
    predict_members(&trained, features, result, NULL, {{ given }});
}

void {{ name }}_predict_rows(const float *features, {{ name }}_answer *results, size_t rows{{ arena.parameter }})
{
    predict_rows(&trained, features, results, rows, {{ given }});
}
{% if members %}

void {{ name }}_predict_members(const float *features, {{ name }}_answer *result, float *members{{ arena.parameter }})
{
    predict_members(&trained, features, result, members, {{ given }});
}
{% endif %}
{% if baseline %}

{% include "monitor.c" %}
{% endif %}
