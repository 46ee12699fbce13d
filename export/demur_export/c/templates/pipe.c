/* Answers the binary rows of rows.bin into answers.bin, which starts with the words in an
 * answer, so that demur can check the folder. */

#include <stdio.h>

#include "{{ header }}"

int main(void)
{
    static float features[{{ NAME }}_FEATURES];
{% if arena.bytes %}
    static {{ name }}_arena arena;
{% endif %}
    {{ name }}_answer answer;
    FILE *rows = fopen("rows.bin", "rb"), *answers = fopen("answers.bin", "wb");
    const int32_t words = sizeof answer / sizeof words;
    const int open = rows && answers && fwrite(&words, sizeof words, 1, answers);
    while (open && fread(features, sizeof features, 1, rows) == 1) {
        {{ predict }}(features, &answer{{ arena.static }});
        fwrite(&answer, sizeof answer, 1, answers);
    }
    return !open || fclose(rows) || fclose(answers);
}
