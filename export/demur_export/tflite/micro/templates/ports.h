{% if bits %}
/* Inputs, of int{{ bits }}_t, which {{ name }}_encode.h makes from a row in your own units:
 *     {{ name }}_encode(features, input(0)->data.{{ "int8" if bits == 8 else "i16" }}) fills input 0, and returns input 1.
 *   0 encoded[{{ NAME }}_INPUTS]
 *   1 stray[1]
 * Outputs, of int{{ bits }}_t, each standing for params.scale * (code - params.zero_point):
{% if not schema.classes %}
 *   0 logits[1]   value = {{ quantity.offset }} + {{ quantity.scale }} * logit
 *   1 scores[2]   uncertainty = {{ quantity.scale }} * exp(score 0), and the interval is
 *                 value +- {{ quantity.width }} * sqrt(exp(2 * score 0) + exp(2 * score 1))
 *   2 abstain[1]  1 for "I do not know", else 0
{% else %}
 *   0 logits[{{ schema.classes | length }}]   their softmax is the probability
 *   1 scores[{{ schema.classes | length }}]   the uncertainty is {{ "the score, held between 0 and 0.5" if plain_scores else "0.5 / (1 + exp(-score))" }}
 *   2 abstain[1]  1 for "I do not know", else 0
 * Output 3 is int32_t label[1], the index of the likeliest class, or the cheapest under costs.
{% endif %}
{% if has_novelty %}
 * Output {{ 4 if schema.classes else 3 }} is novelty[1], scaled like the first: the share of ordinary rows that are more familiar.
{% endif %}
{% elif not schema.classes %}
/* Input 0 is float features[{{ encoding.feature_shape | join('][') }}]. Outputs, each one number:
 *   0 float value, 1 float uncertainty, 2 bool abstain, 3 float low, 4 float high{{ ", 5 float novelty" if has_novelty }}
{% else %}
/* Input 0 is float features[{{ encoding.feature_shape | join('][') }}]. Outputs:
 *   0 float probability[{{ schema.classes | length }}]
 *   1 float uncertainty[{{ schema.classes | length }}]
 *   2 bool abstain[1]
{% if members %}
 *   3 float member_probability[{{ members }}][{{ schema.classes | length }}]
{% endif %}
 *   {{ 4 if members else 3 }} int32_t label[1], the index of the likeliest class, or the cheapest under costs
{% if has_novelty %}
 *   {{ 5 if members else 4 }} float novelty[1], the share of ordinary rows that are more familiar than this one
{% endif %}
{% endif %}
 *
 * Features are in the units of the training table. A category is its index, and a missing value is NAN.
{% include "columns.h" %}
{% if schema.classes %}
 *
 * Classes:
{% endif %}
{% for label in schema.classes %}
 *   {{ loop.index0 }}: {{ label | c_string }}
{% endfor %}
 */
{% if bits and schema.classes %}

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
