/* Compares this build with demur's reference, on synthetic rows that include gaps and values
 * out of range. Run it on each new compiler or target: make test */

#include <math.h>
#include <stdio.h>

#include "{{ name }}.h"

#define ROWS {{ rows | length }}
#define TOLERANCE {{ tolerance | c_number }}

static const float features[ROWS][{{ NAME }}_COLUMNS] = {{ rows | c_array }};

static const float probability[ROWS][{{ NAME }}_CLASSES] = {{ expected.probability | c_array }};

static const float uncertainty[ROWS][{{ NAME }}_CLASSES] = {{ expected.uncertainty | c_array }};

static const unsigned char abstain[ROWS] = {{ expected.abstain | c_array }};

static int agrees(const {{ name }}_answer *answer, int row)
{
    int same = answer->abstain == abstain[row];
    for (int i = 0; i < {{ NAME }}_CLASSES; i++) {
        same &= fabsf(answer->probability[i] - probability[row][i]) <= TOLERANCE;
        same &= fabsf(answer->uncertainty[i] - uncertainty[row][i]) <= TOLERANCE;
        same &= answer->probability[answer->label] >= answer->probability[i];
    }
    return same;
}

int main(void)
{
    static {{ name }}_answer together[ROWS];
    int failures = 0;

    {{ name }}_predict_rows((const float *)features, together, ROWS);
    for (int row = 0; row < ROWS; row++) {
        {{ name }}_answer alone;
        {{ name }}_predict(features[row], &alone);
        if (!agrees(&alone, row) || !agrees(&together[row], row)) {
            printf("row %d differs from the reference\n", row);
            failures++;
        }
    }
    printf("%d of %d rows agree with the reference\n", ROWS - failures, ROWS);
    return failures != 0;
}
