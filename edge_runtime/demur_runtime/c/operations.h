/* The other operations of the network. */

KERNEL void copy(const float *x, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = x[i];
    }
}

KERNEL void affine(const float *x, int positions, int channels, const float *gain,
                   const float *offset, float *y)
{
    for (int position = 0; position < positions; position++, x += channels, y += channels) {
        for (int i = 0; i < channels; i++) {
            y[i] = multiply_add(x[i], gain[i], offset[i]);
        }
    }
}

/* Trees that descend side by side, so that one's loads wait while another's arrive. */
#define TREES_AT_ONCE (LANES > 1 ? 8 : 1)

/* Adds to y the leaf that x reaches in each tree. A leaf sends every value left, to itself. */
KERNEL void trees(const float *x, int count, const int32_t *roots, const int32_t *first_output,
                  const int32_t *feature, const float *threshold, const int32_t *left,
                  const float *values, int leaf_width, float *y)
{
    const int together = count < TREES_AT_ONCE ? count : TREES_AT_ONCE;
    for (int first = 0; first < count; first += together) {
        int32_t node[TREES_AT_ONCE], moved = 1;
        UNROLL for (int k = 0; k < together; k++) {
            node[k] = roots[first + k < count ? first + k : first];
        }
        while (moved) {
            moved = 0;
            UNROLL for (int k = 0; k < together; k++) {
                const int32_t next = left[node[k]] + (x[feature[node[k]]] >= threshold[node[k]]);
                moved |= next ^ node[k];
                node[k] = next;
            }
        }
        for (int k = 0; k < together && first + k < count; k++) {
            for (int i = 0; i < leaf_width; i++) {
                y[first_output[first + k] + i] += values[node[k] * leaf_width + i];
            }
        }
    }
}

KERNEL float largest(const float *x, int count)
{
    float top = x[0];
    for (int i = 1; i < count; i++) {
        top = larger(top, x[i]);
    }
    return top;
}

/* Each logit minus the top one, then the runner-up's margin; none below `lowest`. */
KERNEL void margins(const float *logits, int classes, float lowest, float *y)
{
    float top = larger(logits[0], logits[1]), second = smaller(logits[0], logits[1]);
    for (int i = 2; i < classes; i++) {
        second = larger(second, smaller(top, logits[i]));
        top = larger(top, logits[i]);
    }
    for (int i = 0; i < classes; i++) {
        y[i] = larger(logits[i] - top, lowest);
    }
    y[classes] = larger(second - top, lowest);
}

KERNEL void anchor(const float *offset, int offsets, const float *margin, int classes,
                   float slope, float *y)
{
    for (int i = 0; i < classes; i++) {
        const float nearest = smaller(margin[i], margin[classes]);
        y[i] = multiply_add(slope, nearest, offset[offsets == 1 ? 0 : i]);
    }
}
