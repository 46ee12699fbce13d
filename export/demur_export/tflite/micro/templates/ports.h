{% if bits %}
/* Inputs, of int{{ bits }}_t, which {{ name }}_encode.h makes from a row in your own units:
 *     {{ name }}_encode(features, input(0)->data.{{ "int8" if bits == 8 else "i16" }}) fills input 0, and returns input 1.
 *   0 encoded[{{ NAME }}_INPUTS]
 *   1 stray[1]
 * Outputs, of int{{ bits }}_t, each standing for params.scale * (code - params.zero_point):
 *   0 logits[{{ schema.classes | length }}]   their softmax is the probability
 *   1 scores[{{ schema.classes | length }}]   the uncertainty is {{ "the score, held between 0 and 0.5" if plain_scores else "0.5 / (1 + exp(-score))" }}
 *   2 abstain[1]  1 for "I do not know", else 0
{% else %}
/* Input 0 is float features[{{ schema.columns | length }}]. Outputs:
 *   0 float probability[{{ schema.classes | length }}]
 *   1 float uncertainty[{{ schema.classes | length }}]
 *   2 bool abstain[1]
{% if members %}
 *   3 float member_probability[{{ members }}][{{ schema.classes | length }}]
{% endif %}
{% endif %}
 *
 * Features are in the units of the training table. A category is its index, and a gap is NAN.
{% include "columns.h" %}
 *
 * Classes:
{% for label in schema.classes %}
 *   {{ loop.index0 }}: {{ label | c_string }}
{% endfor %}
 */
{% if bits %}

#include <stdint.h>

/* The index of the likeliest class, or the cheapest under costs, from output 0. */
static inline int {{ name }}_label(const int{{ bits }}_t *logits)
{
    /* In 256ths of a code. */
    static const int32_t offsets[{{ schema.classes | length }}] = {{ offsets | c_array(1) }};
    int best = 0;
    for (int i = 1; i < {{ schema.classes | length }}; i++) {
        if (((int32_t)logits[i] - logits[best]) * 256 > offsets[best] - offsets[i]) {
            best = i;
        }
    }
    return best;
}
{% endif %}
