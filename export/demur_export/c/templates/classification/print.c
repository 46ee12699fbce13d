{% if integer %}
    printf("%s%s: score %ld of %ld\n",
           answer.abstain ? "I do not know. The likeliest class is " : "",
           {{ name }}_class_names[answer.label], (long)answer.scores[answer.label],
           (long){{ NAME }}_SCORE_ONE);
{% else %}
    printf("%s%s: probability %.3f, uncertainty %.3f\n",
           answer.abstain ? "I do not know. The likeliest class is " : "",
           {{ name }}_class_names[answer.label], (double)answer.probability[answer.label],
           (double)answer.uncertainty[answer.label]);
{% endif %}
