/* Answers the binary rows of rows.bin into answers.bin, so that demur can check the folder. */

#include <stdio.h>

#include "{{ header }}"

int main(void)
{
    float features[{{ NAME }}_COLUMNS];
    {{ name }}_answer answer;
    FILE *rows = fopen("rows.bin", "rb"), *answers = fopen("answers.bin", "wb");
    while (rows && answers && fread(features, sizeof features, 1, rows) == 1) {
        {{ predict }}(features, &answer);
        fwrite(&answer, sizeof answer, 1, answers);
    }
    return !rows || !answers || fclose(rows) || fclose(answers);
}
