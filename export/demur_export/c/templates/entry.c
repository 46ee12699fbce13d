/* One name for any model, through which demur runs it here and on emulated chips. */

#include "{{ header }}"

void demur_entry(const float *features, void *answer)
{
    {{ predict }}(features, ({{ name }}_answer *)answer);
}
