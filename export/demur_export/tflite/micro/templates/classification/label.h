{% if bits %}

#include <stdint.h>

/* The index of the likeliest class, or the cheapest under costs, from output 0. Output 3 is the same. */
static inline int {{ name }}_label(const int{{ logits.bits }}_t *logits)
{
    static const int32_t offsets[{{ schema.classes | length }}] = {{ offsets | c_array(1) }};
    int32_t best = {{ logits.lowest }};
    int label = 0;
    for (int i = 0; i < {{ schema.classes | length }}; i++) {
        if (logits[i] + offsets[i] > best) {
            best = logits[i] + offsets[i];
            label = i;
        }
    }
    return label;
}
{% endif %}
