/* Answers one synthetic row. Build and run it with: make example && ./example */

#include <math.h>
#include <stdio.h>

#include "../{{ header }}"

int main(void)
{
{% include "example_row.c" %}

    if (answer.stray_column >= 0) {
        printf("Check the value of %s. ", {{ name }}_column_names[answer.stray_column]);
    }
{% if not schema.classes %}
{% include "example_number.c" %}
{% elif integer %}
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
    return 0;
}
