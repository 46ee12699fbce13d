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

{% include "example_print.c" %}
    return 0;
}
