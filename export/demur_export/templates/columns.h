{% for column in schema.columns %}
{% set i = loop.index0 %}
 * features{{ "[...]" if encoding.spatial_shape }}[{{ i }}]  {{ column.name | c_string }}
{%- if not column.categories %}, from {{ "%g" | format(encoding.low[i]) }} to {{ "%g" | format(encoding.high[i]) }}{% endif %}
{{ ", may be missing" if encoding.optional[i] else "" }}
{% for category in column.categories %}
 *     {{ loop.index0 }}: {{ category | c_string }}
{% endfor %}
{% endfor %}
