{% extends "model.h" %}
{% block needs %}integers only{% endblock %}
{% block types %}
#include <stdint.h>

typedef struct {
{% include task.name ~ "/integer_fields.h" %}
    int32_t abstain;      /* 1 for "I do not know", else 0 */
    int32_t stray_column; /* the first column that is out of range, unexpectedly missing
                           * or an unknown category; -1 if there is none */
{% if "novelty" in ones %}
    /* Divided by {{ NAME }}_NOVELTY_ONE, the share of ordinary rows that are more familiar. */
    int32_t novelty;
{% endif %}
} {{ name }}_answer;

#define {{ NAME }}_LOGIT_ONE {{ ones.logits }}
#define {{ NAME }}_SCORE_ONE {{ ones.scores }}
{% if "novelty" in ones %}
#define {{ NAME }}_NOVELTY_ONE {{ ones.novelty }}
{% endif %}
#define {{ NAME }}_MISSING INT32_MIN
{% endblock %}
{% block arena %}
typedef union {
    {{ code }} input[{{ input_count }}];
    int16_t values[{{ arena.bytes // 2 }}];
    int32_t aligned;
} {{ name }}_arena;
{% endblock %}
{% block functions %}
/* Answers one row of {{ NAME }}_FEATURES codes. {{ name }}_encode.h makes them from floats, or you
 * can from a sensor's own integers: a number's code is (value - center) * gain * {{ one }}, rounded,
 * with the constants of that file. A category's code is its index, and a missing value's is
 * {{ NAME }}_MISSING. Any code is safe to pass: a value outside the limits below, or a missing one
 * where none is allowed, makes the model abstain.
 *
{% include "columns.h" %}
 */
void {{ name }}_predict(const int32_t *codes, {{ name }}_answer *answer{{ arena.parameter }});
{% if plain %}

/* The same from the network's own inputs, each of which is a code plus {{ zero_point }}.
{% if arena.bytes %}
 * They may lie in `memory->input`, which the call then overwrites.
{% endif %}
 * A row that the range guard refuses is run as it is, and the model abstains. */
void {{ name }}_predict_{{ code[:-2] }}(const {{ code }} *inputs, {{ name }}_answer *answer{{ arena.parameter }});
{% endif %}

/* For {{ name }}_encode.h: the network alone, once `answer->stray_column` is set. */
void {{ name }}_run(const {{ code }} *inputs, {{ name }}_answer *answer{{ arena.parameter }});
{% endblock %}
