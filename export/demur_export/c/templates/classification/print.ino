        Serial.println({{ name }}_class_names[answer.label]);
