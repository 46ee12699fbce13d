    /* value = {{ task.offset }} + {{ task.scale }} * logit / {{ NAME }}_LOGIT_ONE */
    int32_t logits[1];
    /* With s = score / {{ NAME }}_SCORE_ONE, uncertainty = {{ task.scale }} * exp(s[0]), and the
     * interval is value +- {{ task.width }} * sqrt(exp(2 * s[0]) + exp(2 * s[1])).
     * {{ name }}_decode in {{ name }}_encode.h works these out in floats. */
    int32_t scores[2];
