/* Answers one made-up row. Build and run it with: make example && ./example */

#include <math.h>
#include <stdio.h>

#include "{{ name }}.h"

int main(void)
{
    const float features[{{ NAME }}_COLUMNS] = {
{% for column in schema.columns %}
        {{ rows[0][loop.index0] | c_number }}, /* {{ column.name | c_string }} */
{% endfor %}
    };
    {{ name }}_answer answer;

    {{ name }}_predict(features, &answer);

    printf("%s%s: probability %.3f, uncertainty %.3f\n",
           answer.abstain ? "I do not know. The likeliest class is " : "",
           {{ name }}_class_names[answer.label], (double)answer.probability[answer.label],
           (double)answer.uncertainty[answer.label]);
    return 0;
}
