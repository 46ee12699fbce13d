static {{ name }}_stream stream;

/* Stands in for your sensor: each channel's usual value, with some noise. */
static void read_sensor(float *reading)
{
    static const float usual[{{ NAME }}_COLUMNS][2] = {
{% for column in schema.columns %}
        { {{- encoding.center[loop.index0] | c_number }}, {{ (1 / encoding.gain[loop.index0]) | c_number -}} }, /* {{ column.name | c_string }} */
{% endfor %}
    };
    for (int i = 0; i < {{ NAME }}_COLUMNS; i++) {
        reading[i] = usual[i][0] + usual[i][1] * ((float)(rand() % 1001) / 1000.0f - 0.5f);
    }
}
