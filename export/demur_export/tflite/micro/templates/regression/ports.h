{% if bits %}
 *   0 logits[1]   value = {{ task.offset }} + {{ task.scale }} * logit
 *   1 scores[2]   uncertainty = {{ task.scale }} * exp(score 0), and the interval is
 *                 value +- {{ task.width }} * sqrt(exp(2 * score 0) + exp(2 * score 1))
 *   2 abstain[1]  1 for "I do not know", else 0
{% else %}
 *   0 float value, 1 float uncertainty, 2 bool abstain, 3 float low, 4 float high{{ ", 5 float novelty" if has_novelty }}
{% endif %}
