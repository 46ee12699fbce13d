{% if bits %}
/* Inputs, of int{{ bits }}_t, which {{ name }}_encode.h makes from a row in your own units:
 *     {{ name }}_encode(features, input(0)->data.{{ "int8" if bits == 8 else "i16" }}) fills input 0, and returns input 1.
 *   0 encoded[{{ NAME }}_INPUTS]
 *   1 stray[1]
 * Outputs, of int{{ bits }}_t, each standing for params.scale * (code - params.zero_point):
{% else %}
/* Input 0 is float features[{{ encoding.feature_shape | join('][') }}]. Outputs:
{% endif %}
{% include task.name ~ "/ports.h" %}
{% if bits and has_novelty %}
 * Output {{ 3 + task.has_label }} is novelty[1], scaled like the first: the share of ordinary rows that are more familiar.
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
{% include task.name ~ "/label.h" ignore missing %}
