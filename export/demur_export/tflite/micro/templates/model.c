/* The bytes of {{ file }}, written by demur. See {{ name }}.h for how to run them. */

#include "{{ name }}.h"

/* Kernels read the weights in place. */
#if defined(__GNUC__)
__attribute__((aligned(16)))
#elif defined(__cplusplus)
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char {{ name }}_data[{{ NAME }}_BYTES] = {
{% for line in lines %}
    {{ line }}
{% endfor %}
};
