/* Adds to y the leaf that x reaches in each tree. A leaf is its own left child. */
KERNEL void trees(const int16_t *x, int32_t count, const int32_t *roots,
                  const int32_t *first_output, const int32_t *feature, const int32_t *left,
                  const int32_t *threshold, const int32_t *values, int32_t leaf_width, int32_t *y)
{
    for (int32_t tree = 0; tree < count; tree++) {
        int32_t node = roots[tree];
        while (left[node] != node) {
            node = left[node] + (x[feature[node]] >= threshold[node]);
        }
        for (int32_t i = 0; i < leaf_width; i++) {
            y[first_output[tree] + i] += values[node * leaf_width + i];
        }
    }
}
