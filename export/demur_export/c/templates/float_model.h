{% extends "model.h" %}
{% block needs %}needs only libm{% endblock %}
{% block types %}
{{ answer_type }}
{% if members %}
#define {{ NAME }}_MEMBERS {{ members }}
{% endif %}
{% endblock %}
{% block arena %}
typedef struct {
    float values[{{ arena.bytes // 4 }}];
} {{ name }}_arena;
{% endblock %}
{% block functions %}
/* Answers one row of {{ NAME }}_FEATURES features, in the units of the training table.
 * A category is its index, and a missing value is NAN. Any float is safe to pass: a value
 * outside the limits below, or a missing one where none is allowed, makes the model abstain.
 *
{% include "columns.h" %}
 */
void {{ name }}_predict(const float *features, {{ name }}_answer *answer{{ arena.parameter }});

/* The same answers for `rows` rows that lie one after another: faster, with more stack. */
void {{ name }}_predict_rows(const float *features, {{ name }}_answer *answers, size_t rows{{ arena.parameter }});
{% if schema.is_signal %}

{% include "stream.h" %}
{% endif %}
{% if members %}

/* Answers one row, and writes each member's probabilities, as [MEMBERS][CLASSES]. */
void {{ name }}_predict_members(const float *features, {{ name }}_answer *answer, float *members{{ arena.parameter }});
{% endif %}
{% endblock %}
