/* Encode. An unknown category or code, or a value that is missing where it may not be, counts as
 * out of range. Kernels update `stray`, the answer's `stray_column`: the first column that is out
 * of range so far. Limits and marks are given as ranks, and `column` is NULL if the columns are the
 * first `count` features. */

#define ALL_IN_RANGE INT32_MAX

KERNEL int32_t first_out_of_range(int32_t stray, int32_t is_out, int32_t column)
{
    const int32_t found = (column | (is_out - 1)) & ALL_IN_RANGE; /* branchless, to vectorise */
    return found < stray ? found : stray;
}

KERNEL int32_t is_missing(const float *value, int marks, const int32_t *mark)
{
    int32_t missing = demur_is_nan(value);
    UNROLL for (int i = 0; i < marks; i++) {
        missing |= demur_rank(value) == mark[i];
    }
    return missing;
}

KERNEL int32_t scale_range(const float *features, int first, int end, const int32_t *column,
                           const int32_t *low, const int32_t *high, const float *origin,
                           const float *gain, float *UNSHARED inputs)
{
    int32_t outside = 0;
    for (int i = first; i < end; i++) {
        const float *value = features + (column ? column[i] : i);
        const int32_t rank = demur_rank(value);
        outside |= -(rank < low[i]) | -(rank > high[i]);
        inputs[i] = (*value - origin[i]) * gain[i];
    }
    return outside;
}

/* Scales numbers that are all within their limits. If they are not, it says so, and
 * `encode_numbers` must do the work again. */
KERNEL int32_t scale_numbers(const float *features, int count, const int32_t *column,
                             const int32_t *low, const int32_t *high, const float *origin,
                             const float *gain, float *inputs)
{
    /* At -O2, compilers vectorise only a loop over whole vectors. */
    const int whole = count / LANES * LANES;
    return scale_range(features, 0, whole, column, low, high, origin, gain, inputs) |
           scale_range(features, whole, count, column, low, high, origin, gain, inputs);
}

KERNEL int32_t encode_range(const float *features, int first, int end, const int32_t *column,
                            const int32_t *low, const int32_t *high, const float *origin,
                            const float *gain, const int32_t *lowest, const int32_t *highest,
                            const int32_t *center, const int32_t *optional,
                            int marks, const int32_t *mark, int32_t stray, float *UNSHARED inputs)
{
    for (int i = first; i < end; i++) {
        const int32_t place = column ? column[i] : i;
        const int32_t least = lowest[i], most = highest[i], middle = center[i];
        const int32_t rank = demur_rank(features + place);
        const int32_t missing = is_missing(features + place, marks, mark);
        const int32_t filled = missing ? middle : rank;
        const int32_t raised = filled < least ? least : filled;
        const int32_t clipped = raised > most ? most : raised;
        const int32_t bits = clipped < 0 ? INT32_MIN - clipped : clipped;
        float value;
        memcpy(&value, &bits, sizeof value);
        const int32_t outside = (filled < low[i]) | (filled > high[i]);
        stray = first_out_of_range(stray, outside | (missing & ~optional[i]), place);
        inputs[i] = (value - origin[i]) * gain[i];
    }
    return stray;
}

/* Fills in missing numbers, holds the others within their bounds, and scales them. */
KERNEL int32_t encode_numbers(const float *features, int count, const int32_t *column,
                              const int32_t *low, const int32_t *high, const float *origin,
                              const float *gain, const int32_t *lowest, const int32_t *highest,
                              const int32_t *center, const int32_t *optional,
                              int marks, const int32_t *mark, int32_t stray, float *inputs)
{
    const int whole = count / LANES * LANES;
    stray = encode_range(features, 0, whole, column, low, high, origin, gain, lowest, highest,
                         center, optional, marks, mark, stray, inputs);
    return encode_range(features, whole, count, column, low, high, origin, gain, lowest, highest,
                        center, optional, marks, mark, stray, inputs);
}

/* In a numeric column that holds codes, a fraction is out of range. */
KERNEL int32_t check_codes(const float *features, int count, const int32_t *column, int marks,
                           const int32_t *mark, int32_t stray)
{
    for (int i = 0; i < count; i++) {
        const float *value = features + column[i];
        const int32_t known = demur_is_whole(value) || is_missing(value, marks, mark);
        stray = first_out_of_range(stray, !known, column[i]);
    }
    return stray;
}

KERNEL void flag_missing(const float *features, int count, const int32_t *column,
                         const int32_t *numeric, int marks, const int32_t *mark, float *inputs)
{
    for (int i = 0; i < count; i++) {
        const float *value = features + column[i];
        const int32_t marked = marks && numeric[i] && is_missing(value, marks, mark);
        inputs[i] = (demur_is_nan(value) | marked) ? 1.0f : 0.0f;
    }
}

/* Finds each category's row in the look-up tables, whose row 0 is all zeros. `last` is the rank
 * of each column's highest index. */
KERNEL int32_t encode_categories(const float *features, int count, const int32_t *column,
                                 const int32_t *last, const int32_t *first_slot,
                                 const int32_t *optional, int32_t stray, int32_t *slots)
{
    for (int i = 0; i < count; i++) {
        const float *value = features + column[i];
        if ((uint32_t)demur_rank(value) <= (uint32_t)last[i] && demur_is_whole(value)) {
            slots[i] = first_slot[i] + (int32_t)*value;
        } else {
            slots[i] = 0;
            stray = first_out_of_range(stray, !(demur_is_nan(value) & optional[i]), column[i]);
        }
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
