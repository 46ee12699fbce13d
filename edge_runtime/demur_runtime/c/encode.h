/* Encode. A stray value is out of range, an unknown category, or missing where it may not be.
 * Kernels give the first column that holds one, which `stray` is so far. */

#define NO_STRAY INT32_MAX

KERNEL int32_t first_stray(int32_t stray, int32_t is_stray, int32_t column)
{
    const int32_t found = (column | (is_stray - 1)) & NO_STRAY; /* no branch, so it vectorises */
    return found < stray ? found : stray;
}

KERNEL int32_t scale_numbers(const float *features, int first, int end, const int32_t *column,
                             const float *low, const float *high, const float *center,
                             const float *origin, const float *gain, const int32_t *optional,
                             int32_t stray, float *UNSHARED inputs)
{
    for (int i = first; i < end; i++) {
        const int32_t place = column ? column[i] : i;
        const float value = features[place];
        const float least = low[i], most = high[i], middle = center[i];
        const int32_t missing = value != value;
        const float filled = missing ? middle : value;
        const float raised = filled < least ? least : filled;
        const float clipped = raised > most ? most : raised;
        stray = first_stray(stray, (clipped != filled) | (missing & ~optional[i]), place);
        inputs[i] = (clipped - origin[i]) * gain[i];
    }
    return stray;
}

/* Scales numeric columns. `column` is NULL if they are the first `count` features. */
KERNEL int32_t encode_numbers(const float *features, int count, const int32_t *column,
                              const float *low, const float *high, const float *center,
                              const float *origin, const float *gain, const int32_t *optional,
                              float *inputs)
{
    /* At -O2, compilers vectorise only a loop over whole vectors. */
    const int whole = count / LANES * LANES;
    const int32_t stray = scale_numbers(features, 0, whole, column, low, high, center, origin,
                                        gain, optional, NO_STRAY, inputs);
    return scale_numbers(features, whole, count, column, low, high, center, origin, gain,
                         optional, stray, inputs);
}

KERNEL void encode_gaps(const float *features, int count, const int32_t *column, float *inputs)
{
    for (int i = 0; i < count; i++) {
        const float value = features[column[i]];
        inputs[i] = value != value ? 1.0f : 0.0f;
    }
}

/* Finds each category's row in the look-up tables, whose row 0 is all zeros. */
KERNEL int32_t encode_categories(const float *features, int count, const int32_t *column,
                                 const int32_t *categories, const int32_t *first_slot,
                                 const int32_t *optional, int32_t stray, int32_t *slots)
{
    for (int i = 0; i < count; i++) {
        const float value = features[column[i]];
        const int32_t index = value >= 0.0f && value < (float)categories[i] ? (int32_t)value : 0;
        const int32_t known = (float)index == value;
        stray = first_stray(stray, !(known | ((value != value) & optional[i])), column[i]);
        slots[i] = known ? first_slot[i] + index : 0;
    }
    return stray;
}

/* The one-hot inputs themselves, for what cannot look them up. */
KERNEL void one_hot(const int32_t *slots, int count, int width, float *y)
{
    clear(width, y);
    for (int i = 0; i < count; i++) {
        if (slots[i] > 0) {
            y[slots[i] - 1] = 1.0f;
        }
    }
}
