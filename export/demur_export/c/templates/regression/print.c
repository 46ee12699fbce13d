{% if integer %}
    const {{ name }}_numbers numbers = {{ name }}_decode(&answer);
{% endif %}
{% set source = "numbers" if integer else "answer" %}
    printf("%s%g, between %g and %g\n", answer.abstain ? "I do not know. My guess is " : "",
           (double){{ source }}.value, (double){{ source }}.low, (double){{ source }}.high);
