/* A {{ task.name }} model with its uncertainty, written by demur. C99; {% block needs %}{% endblock %}.
 * It uses no heap and no global state, so any number of threads may call it. */

#ifndef {{ NAME }}_MODEL_H
#define {{ NAME }}_MODEL_H

#include <stddef.h>
{% block types %}{% endblock %}
{% if model_id %}
/* The same in every export of this model, and in `Predictor.model_id`. */
#define {{ NAME }}_ID "{{ model_id }}"

{% endif %}
#define {{ NAME }}_COLUMNS {{ schema.columns | length }}
/* The numbers in a row{{ ", as [%s][COLUMNS]" % encoding.spatial_shape | join("][") if encoding.spatial_shape }}. */
#define {{ NAME }}_FEATURES {{ encoding.size }}
{% if schema.classes %}
#define {{ NAME }}_CLASSES {{ schema.classes | length }}
{% endif %}
{% if arena.bytes %}

/* The model's working memory, which is too large for a stack. Each call needs one to itself, and
 * between calls it is yours to use. */
#define {{ NAME }}_ARENA_BYTES {{ arena.bytes }}
{% block arena %}{% endblock %}
{% endif %}

#ifdef __cplusplus
extern "C" {
#endif

{% block functions %}{% endblock %}

{% if baseline %}
{% include "monitor.h" %}

{% endif %}
/* In UTF-8. A column's categories end with NULL, so a numeric column has only that. */
extern const char *const {{ name }}_column_names[{{ NAME }}_COLUMNS];
extern const char *const *const {{ name }}_category_names[{{ NAME }}_COLUMNS];
{% if schema.classes %}
extern const char *const {{ name }}_class_names[{{ NAME }}_CLASSES];
{% endif %}

#ifdef __cplusplus
}
#endif

#endif
