/* Streams a sensor's readings to the model, on a 32-bit board. Copy the folder that holds
 * {{ name }}.h into your Arduino libraries, and read your own sensor in `read_sensor`. */

#include <stdlib.h>

#include <{{ header }}>

{% if period %}
/* The training log's clock advanced by {{ "%.6g" | format(period) }} a reading, which is taken here as {{ "seconds" if period < 1 else "milliseconds" }}.
 * Correct this if it has another unit. */
#define PERIOD_MICROSECONDS {{ (period * (1e6 if period < 1 else 1e3)) | round | int }}UL
{% else %}
/* Set this to the time between two readings of the training data. */
#define PERIOD_MICROSECONDS 20000UL
{% endif %}

{% include "example_reading.c" %}

void setup()
{
    Serial.begin(115200);
}

void loop()
{
    static unsigned long last = micros();
    float reading[{{ NAME }}_COLUMNS];
    {{ name }}_answer answer;

    if (micros() - last < PERIOD_MICROSECONDS) {
        return;
    }
    last += PERIOD_MICROSECONDS;
    read_sensor(reading);
    if (!{{ name }}_push(&stream, reading, &answer)) {
        return;
    }
{% include "arduino_print.ino" %}
}
