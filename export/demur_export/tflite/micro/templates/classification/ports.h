{% if bits %}
 *   0 logits[{{ schema.classes | length }}]   their softmax is the probability
 *   1 scores[{{ schema.classes | length }}]   the uncertainty is {{ "the score, held between 0 and 0.5" if plain_scores else "0.5 / (1 + exp(-score))" }}
 *   2 abstain[1]  1 for "I do not know", else 0
 * Output 3 is int32_t label[1], the index of the likeliest class, or the cheapest under costs.
{% else %}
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
