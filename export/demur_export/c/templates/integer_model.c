/* Written by demur. See {{ name }}.h for how to call it. */

#include "{{ name }}.h"

typedef {{ name }}_answer answer;
typedef int{{ program.total_bits }}_t total; /* holds every sum, on any row */
typedef {{ program.input_type }} input;

#define MISSING {{ NAME }}_MISSING
#define INPUT_ONE {{ one }}

{% include "integer_kernels.h" %}

/* The model. */

static const column columns[{{ NAME }}_COLUMNS] = {
{% for column in codes %}
    { {{- column | join(", ") -}} },
{% endfor %}
};

{% for constant in program.constants %}
static const {{ constant.type }} {{ constant.name }}[{{ constant.values.size }}]{{ " PAIRED" if constant.type == "int16_t" else "" }} =
    {{ constant.values.ravel() | c_array(1) }};

{% endfor %}
{% include "names.c" %}

void {{ name }}_predict(const int32_t *codes, {{ name }}_answer *result)
{
    struct {
{% for field in program.fields %}
        {{ field }}
{% endfor %}
    } v;

{{ program.lines | join("\n") | indent(4, first=True) }}
}
