/* Written by demur. See {{ name }}.h for how to call it. */

#include "{{ name }}.h"

{{ program.kernels | join("\n") }}
/* The model. */

{% for constant, array in program.constants.items() %}
static const {{ array.dtype }}_t c_{{ constant }}[{{ array.size }}] =
    {{ array | c_array(1) }};

{% endfor %}
{% include "names.c" %}

void {{ name }}_run(const {{ code }} *v_input_codes, {{ name }}_answer *result{{ arena.parameter }})
{
{% if arena.bytes %}
    int16_t *const arena = memory->values;
{% else %}
    union {
        int32_t aligned;
        int16_t values[{{ program.value_bytes // 2 }}];
    } memory;
    int16_t *const arena = memory.values;
{% endif %}
{{ program.lines | join("\n") | indent(4, first=True) }}
}

{% include "plain_guard.c" if plain else "table_guard.c" %}
{% if baseline %}

{% include "monitor.c" %}
{% endif %}
