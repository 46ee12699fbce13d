    if (answer.stray_column >= 0) {
        printf("Check the {{ "channel" if schema.is_signal else "value of" }} %s. ", {{ name }}_column_names[answer.stray_column]);
    }
{% include task.name ~ "/print.c" %}
