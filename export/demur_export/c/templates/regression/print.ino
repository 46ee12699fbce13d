        Serial.println({{ "%s_decode(&answer)" % name if integer else "answer" }}.value);
