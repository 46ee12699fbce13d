    const float features[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
        {{ rows[0][loop.index0] | c_number }}, /* {{ column.name | c_string }} */
{% endfor %}
    };
    {{ name }}_answer answer;

    {{ predict }}(features, &answer);
