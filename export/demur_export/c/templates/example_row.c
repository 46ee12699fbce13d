    const float features[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
        {{ example[loop.index0] | c_number }}, /* {{ column.name | c_string }} */
{% endfor %}
    };
    {{ name }}_answer answer;

    {{ predict }}(features, &answer);
