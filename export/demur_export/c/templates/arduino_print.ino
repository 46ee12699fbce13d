    if (answer.stray_column >= 0) {
        Serial.print("Check the {{ "channel" if schema.is_signal else "value of" }} ");
        Serial.println({{ name }}_column_names[answer.stray_column]);
    } else if (answer.abstain) {
        Serial.println("I do not know");
    } else {
{% include task.name ~ "/print.ino" %}
    }
