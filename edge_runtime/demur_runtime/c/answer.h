#include <stdint.h>

typedef struct {
    float probability[$classes];
    float uncertainty[$classes]; /* the standard deviation of each probability */
    int32_t label;        /* the index of the most probable class */
    int32_t abstain;      /* 1 for "I do not know", else 0 */
} $name;
