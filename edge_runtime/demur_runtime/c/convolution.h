/* Convolution and average pooling. */

#define PATCH_ROWS (LANES > 1 ? 4 : 1) /* positions that share each load of a weight */

/* The channels under one place of the kernel, or NULL in the padding. */
KERNEL const float *tap(const float *x, const window *w, int32_t position, int32_t i, int32_t j)
{
    const int32_t row = position / w->output_width * w->stride_y - w->top + i * w->dilation_y;
    const int32_t column = position % w->output_width * w->stride_x - w->left + j * w->dilation_x;
    const int inside = row >= 0 && row < w->height && column >= 0 && column < w->width;
    return inside ? x + (row * w->width + column) * w->channels : NULL;
}

/* Each patch of each group goes through a dense layer of `outputs`, which are padded to `width`.
 * Weights are [groups][size_y][size_x][a group's channels][width], and biases [groups][width]. */
KERNEL void convolve(const float *x, const window *w, int groups, const float *weights,
                     const float *bias, int outputs, int width, int relu, float *patches,
                     float *sums, float *y)
{
    const int32_t positions = w->output_height * w->output_width;
    const int channels = w->channels / groups, inputs = w->size_y * w->size_x * channels;
    for (int group = 0; group < groups; group++) {
        for (int32_t first = 0; first < positions; first += PATCH_ROWS) {
            float *next = patches;
            for (int row = 0; row < PATCH_ROWS; row++) {
                for (int k = 0; k < w->size_y * w->size_x; k++, next += channels) {
                    const float *read = tap(x, w, first + row, k / w->size_x, k % w->size_x);
                    if (read) {
                        memcpy(next, read + group * channels, sizeof *next * (size_t)channels);
                    } else {
                        clear(channels, next);
                    }
                }
            }
            dense(PATCH_ROWS, patches, inputs, inputs, FULL, weights + group * inputs * width,
                  width, bias + group * width, 0, relu, sums);
            for (int row = 0; row < PATCH_ROWS && first + row < positions; row++) {
                copy(sums + row * width, outputs, y + ((first + row) * groups + group) * outputs);
            }
        }
    }
}

/* One kernel for each channel. Weights are [size_y][size_x][channels]. */
KERNEL void depthwise(const float *x, const window *w, const float *weights, const float *bias,
                      int relu, float *UNSHARED y)
{
    const int channels = w->channels;
    for (int32_t position = 0; position < w->output_height * w->output_width; position++) {
        copy(bias, channels, y);
        for (int k = 0; k < w->size_y * w->size_x; k++) {
            const float *read = tap(x, w, position, k / w->size_x, k % w->size_x);
            for (int i = 0; read && i < channels; i++) {
                y[i] = multiply_add(read[i], weights[k * channels + i], y[i]);
            }
        }
        for (int i = 0; relu && i < channels; i++) {
            y[i] = larger(y[i], 0.0f);
        }
        y += channels;
    }
}

#define SUMMED_APART 64 /* a float that sums thousands one by one loses their last digits */

KERNEL void average_pool(const float *x, const window *w, float *y)
{
    for (int32_t position = 0; position < w->output_height * w->output_width; position++) {
        const region r = pooled_region(w, position);
        for (int32_t channel = 0; channel < w->channels; channel++) {
            float total = 0.0f;
            for (int32_t row = r.top; row < r.bottom; row++) {
                for (int32_t first = r.left; first < r.right; first += SUMMED_APART) {
                    float part = 0.0f;
                    for (int32_t i = first; i < r.right && i < first + SUMMED_APART; i++) {
                        part += x[(row * w->width + i) * w->channels + channel];
                    }
                    total += part;
                }
            }
            *y++ = total / (float)((r.bottom - r.top) * (r.right - r.left));
        }
    }
}
