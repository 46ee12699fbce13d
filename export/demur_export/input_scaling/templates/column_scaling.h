/* Turns a row in your own units into the codes that {{ name }}_predict takes.
 * Only this file uses floating point. */

#ifndef {{ NAME }}_ENCODE_H
#define {{ NAME }}_ENCODE_H

#include "{{ name }}.h"

{% include "codes.h" %}

/* features[COLUMNS]: a category is its index, and a missing value is NaN. Any float is safe. */
static inline void {{ name }}_encode(const float *features, int32_t *codes)
{
    for (int i = 0; i < {{ NAME }}_COLUMNS; i++) {
        const float value = features[i];
        codes[i] = value != value ? {{ NAME }}_MISSING : {{ name }}_code(&{{ name }}_columns[i], value);
    }
}

/* Scales a row and answers it. */
static inline void {{ name }}_predict_features(const float *features, {{ name }}_answer *answer)
{
    int32_t codes[{{ NAME }}_COLUMNS];
    {{ name }}_encode(features, codes);
    {{ name }}_predict(codes, answer);
}

#endif
