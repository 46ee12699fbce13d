/* Streams synthetic readings until the model answers. Run it with: make example && ./example */

#include <stdio.h>
#include <stdlib.h>

#include "../{{ header }}"

{% include "example_reading.c" %}

int main(void)
{
    float reading[{{ NAME }}_COLUMNS];
    {{ name }}_answer answer;

    do {
        read_sensor(reading);
    } while (!{{ name }}_push(&stream, reading, &answer));

    if (answer.stray_column >= 0) {
        printf("Check the channel %s. ", {{ name }}_column_names[answer.stray_column]);
    }
{% if not schema.classes %}
{% include "example_number.c" %}
{% else %}
    printf("%s%s\n", answer.abstain ? "I do not know. The likeliest class is " : "",
           {{ name }}_class_names[answer.label]);
{% endif %}
    return 0;
}
