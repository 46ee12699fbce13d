#include <stdint.h>

typedef struct {
    float probability[$classes];
    float uncertainty[$classes]; /* the standard deviation of each probability */
    int32_t label;        /* the index of the likeliest class, or the cheapest under costs */
    int32_t abstain;      /* 1 for "I do not know", else 0 */
    int32_t stray_column; /* the first column that is out of range, unexpectedly missing
                           * or an unknown category; -1 if there is none */
$novelty} $name;
