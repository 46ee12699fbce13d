{% extends "model.h" %}
{% block needs %}integers only{% endblock %}
{% block types %}
#include <stdint.h>

typedef struct {
    /* Divided by {{ NAME }}_LOGIT_ONE, their softmax is the probability of each class. */
    int32_t logits[{{ schema.classes | length }}];
    /* With s = score / {{ NAME }}_SCORE_ONE, a class's uncertainty is
     * {{ "s, held between 0 and 0.5" if plain_scores else "0.5 / (1 + exp(-s))" }}. */
    int32_t scores[{{ schema.classes | length }}];
    int32_t label;        /* the index of the likeliest class, or the cheapest under costs */
    int32_t abstain;      /* 1 for "I do not know", else 0 */
    int32_t stray_column; /* the first column that is out of range, unexpectedly missing
                           * or an unknown category; -1 if there is none */
} {{ name }}_answer;

#define {{ NAME }}_LOGIT_ONE {{ 2 ** program.logit_fraction }}
#define {{ NAME }}_SCORE_ONE {{ 2 ** program.score_fraction }}
#define {{ NAME }}_MISSING INT32_MIN
{% endblock %}
{% block functions %}
/* Answers one row of {{ NAME }}_COLUMNS codes. {{ name }}_encode.h makes them from floats, or you
 * can from a sensor's own integers: a number's code is (value - center) * gain * {{ one }}, rounded,
 * with the constants of that file. A category's code is its index, and a gap's is
 * {{ NAME }}_MISSING. Any code is safe to pass: a value outside the limits below, or a gap where
 * none is allowed, makes the model abstain.
 *
{% include "columns.h" %}
 */
void {{ name }}_predict(const int32_t *codes, {{ name }}_answer *answer);
{% endblock %}
