/* Answers one synthetic row each second, on a 32-bit board. Copy the folder that holds {{ name }}.h
 * into your Arduino libraries, and put your own readings in `features`. */

#include <{{ header }}>

void setup()
{
    Serial.begin(115200);
}

void loop()
{
{% include "example_row.c" %}

{% include "arduino_print.ino" %}
    delay(1000);
}
