{# Macros for the kernels in Thumb-2 assembly. Each line becomes a string literal. #}

{% macro body() %}
    __asm__(
{% for line in caller().splitlines() if line.strip() %}
        "{{ line.strip() }}\n"
{% endfor %}
    );
{%- endmacro %}

{# Loads registers, which must be in ascending order, and advances the pointer. #}
{% macro load(pointer, registers) %}
{% if registers | length == 1 %}
ldr {{ registers[0] }}, [{{ pointer }}], #4
{% else %}
ldm {{ pointer }}!, { {{- registers | join(", ") -}} }
{% endif %}
{% endmacro %}

{% macro add(to, register, number, spare) %}
{% if number | abs < 4096 %}
{{ "addw" if number >= 0 else "subw" }} {{ to }}, {{ register }}, #{{ number | abs }}
{% else %}
movw {{ spare }}, #{{ number % 65536 }}
movt {{ spare }}, #{{ number // 65536 % 65536 }}
add {{ to }}, {{ register }}, {{ spare }}
{% endif %}
{% endmacro %}

{# What rescale8 and rescale16 do, to the register `sum`. `e` describes the layer's ending. #}
{% macro rescale(sum, multiplier, offset, shift, spare, e) %}
{% if e.nudge %}
lsr {{ spare }}, {{ sum }}, #31
{% endif %}
smmla {{ sum }}, {{ sum }}, {{ multiplier }}, {{ offset }}
{% if e.nudge %}
sub {{ sum }}, {{ sum }}, {{ spare }}, lsl #{{ e.nudge.bit_length() - 1 }}
{% endif %}
{% if not e.shift %}
asr {{ sum }}, {{ sum }}, {{ shift }}
{% endif %}
{% set saturate = "usat %s, #%d" % (sum, e.bits - 1) if e.lowest == 0 else "ssat %s, #%d" % (sum, e.bits) %}
{{ saturate }}, {{ sum }}{{ ", asr #%d" % e.shift if e.shift }}
{% if e.lowest not in (0, -(2 ** (e.bits - 1))) %}
cmp {{ sum }}, #{{ e.lowest }}
it lt
movlt {{ sum }}, #{{ e.lowest }}
{% endif %}
{% endmacro %}
