#include <stdint.h>

typedef struct {
    float value;          /* in the target's units, as are the next three */
    float low, high;      /* the interval */
    float uncertainty;    /* the standard deviation of the value over plausible networks */
    int32_t abstain;      /* 1 for "I do not know", else 0 */
    int32_t stray_column; /* the first column that is out of range, unexpectedly missing
                           * or an unknown category; -1 if there is none */
$novelty} $name;
