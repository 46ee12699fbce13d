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

    if (answer.stray_column >= 0) {
        Serial.print("Check the value of ");
        Serial.println({{ name }}_column_names[answer.stray_column]);
    } else if (answer.abstain) {
        Serial.println("I do not know");
    } else {
{% if schema.classes %}
        Serial.println({{ name }}_class_names[answer.label]);
{% else %}
        Serial.println({{ "%s_decode(&answer)" % name if integer else "answer" }}.value);
{% endif %}
    }
    delay(1000);
}
