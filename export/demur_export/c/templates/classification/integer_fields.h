    /* Divided by {{ NAME }}_LOGIT_ONE, their softmax is the probability of each class. */
    int32_t logits[{{ schema.classes | length }}];
    /* With s = score / {{ NAME }}_SCORE_ONE, a class's uncertainty is
     * {{ "s, held between 0 and 0.5" if plain_scores else "0.5 / (1 + exp(-s))" }}. */
    int32_t scores[{{ schema.classes | length }}];
    int32_t label;        /* the index of the likeliest class, or the cheapest under costs */
