/* Turns a row in your own units into the codes that {{ name }}_predict takes.
 * Only this file uses floating point. */

#ifndef {{ NAME }}_ENCODE_H
#define {{ NAME }}_ENCODE_H

#include "{{ name }}.h"

{% include "codes.h" %}

/* Both arrays have {{ encoding.size }} entries. A category is its index, and a missing value is NaN.
 * Any float is safe. */
static inline void {{ name }}_encode(const float *features, int32_t *codes)
{
    for (int32_t i = 0; i < {{ encoding.size }}; i++) {
        const {{ name }}_column *column = {{ name }}_column_at(i{{ " %% %d" | format(encoding.columns) if encoding.spatial_shape }});
        const int missing = {{ name }}_is_missing(column, &features[i]);
        codes[i] = missing ? {{ NAME }}_MISSING : {{ name }}_code(column, &features[i]);
    }
}

{{ ending }}
#endif
