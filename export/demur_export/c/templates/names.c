{% if has_long_names %}
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif

{% endif %}
const char *const {{ name }}_column_names[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
    {{ column.name | c_string }},
{% endfor %}
};

static const char *const all_categories[] = {
    NULL,
{% for column in schema.columns if column.categories %}
    /* {{ column.name | c_string }} */
{% for category in column.categories %}
    {{ category | c_string }},
{% endfor %}
    NULL,
{% endfor %}
};

const char *const *const {{ name }}_category_names[{{ NAME }}_COLUMNS] = {
{% set next = namespace(place=1) %}
{% for column in schema.columns %}
{% if column.categories %}
    all_categories + {{ next.place }},
{% set next.place = next.place + (column.categories | length) + 1 %}
{% else %}
    all_categories,
{% endif %}
{% endfor %}
};
{% if schema.classes %}

const char *const {{ name }}_class_names[{{ NAME }}_CLASSES] = {
{% for label in schema.classes %}
    {{ label | c_string }},
{% endfor %}
};
{% endif %}
