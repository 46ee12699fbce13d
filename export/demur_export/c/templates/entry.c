/* One name for any model, through which demur runs it on emulated chips. */

#include "{{ header }}"

{% if arena.bytes %}
static {{ name }}_arena arena;

{% endif %}
{% if direct and arena.bytes %}
void *demur_input(void)
{
    return arena.input;
}
{% else %}
void *demur_input(void)
{
    static {{ direct or "float" }} input[{{ NAME }}_FEATURES];
    return input;
}
{% endif %}

void demur_entry(const void *input, void *answer)
{
    {{ "%s_predict_%s" % (name, direct[:-2]) if direct else predict }}((const {{ direct or "float" }} *)input, ({{ name }}_answer *)answer{{ arena.static }});
}
