/* Answers binary rows from standard input, so that demur can check the folder. */

#include <stdio.h>

#include "{{ header }}"

int main(void)
{
    float features[{{ NAME }}_COLUMNS];
    {{ name }}_answer answer;
    while (fread(features, sizeof features, 1, stdin) == 1) {
        {{ predict }}(features, &answer);
        fwrite(&answer, sizeof answer, 1, stdout);
    }
    return 0;
}
