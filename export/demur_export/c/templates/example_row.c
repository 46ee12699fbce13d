{% if encoding.spatial_shape %}
    /* One position: the same values stand at all {{ encoding.spatial_shape | join(" x ") }}. */
{% endif %}
    const float {{ "usual" if encoding.spatial_shape else "features" }}[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
        {{ example[loop.index0] | c_number }}, /* {{ column.name | c_string }} */
{% endfor %}
    };
{% if arena.bytes %}
    static {{ name }}_arena arena;
{% endif %}
    {{ name }}_answer answer;

{% if encoding.spatial_shape %}
    static float features[{{ NAME }}_FEATURES];
    for (int32_t i = 0; i < {{ NAME }}_FEATURES; i++) {
        features[i] = usual[i % {{ NAME }}_COLUMNS];
    }
{% endif %}
    {{ predict }}(features, &answer{{ arena.static }});
