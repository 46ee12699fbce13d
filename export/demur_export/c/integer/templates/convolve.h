{% set code = "int%d_t" % bits %}
/* The patch of `rows` neighbouring positions, with each line of the kernel padded to whole pairs.
 * `padding` holds such a line of zero points, or is NULL if the convolution has no padding. */
SPECIALISED void gather{{ bits }}(const {{ code }} *x, const window *w, int channels, int rows,
                         uint32_t position, const {{ code }} *padding, int16_t *patch)
{
    const int run = w->size_x * channels, grouped = channels % {{ 32 // bits }} == 0;
    int whole_lines = w->size_x == 1 || (w->dilation_x == 1 && channels == w->channels);
    int32_t top[3], left[3], start[3];
    int32_t line = (int32_t)(position / (uint32_t)w->output_width);
    int32_t column = (int32_t)position - line * w->output_width;
    UNROLL(3) for (int row = 0; row < rows; row++) {
        top[row] = line * w->stride_y - w->top;
        left[row] = column * w->stride_x - w->left;
        start[row] = (top[row] * w->width + left[row]) * w->channels;
        whole_lines &= !padding || (left[row] >= 0 && left[row] + w->size_x <= w->width);
        if (++column == w->output_width) {
            column = 0;
            line++;
        }
    }
    for (int i = 0; i < w->size_y; i++, patch += (run + run % 2) * rows) {
        const int32_t down = i * w->dilation_y, below = down * w->width * w->channels;
        const {{ code }} *from[3];
        if (whole_lines) {
            UNROLL(3) for (int row = 0; row < rows; row++) {
                const int inside = !padding || (uint32_t)(top[row] + down) < (uint32_t)w->height;
                from[row] = inside ? x + (start[row] + below) : padding;
            }
            widen{{ bits }}(from, rows, 0, run, grouped, patch);
            continue;
        }
        /* With few channels, a loop would take longer than the copying. */
        if (!grouped && run <= 16) {
            for (int row = 0; row < rows; row++) {
                const int inside = (uint32_t)(top[row] + down) < (uint32_t)w->height;
                const uint32_t width = inside ? (uint32_t)w->width : 0;
                const int32_t zero_point = padding ? *padding : 0;
                UNROLL(16) for (int k = 0; k < run + run % 2; k++) {
                    const int32_t right = k / channels * w->dilation_x;
                    const int32_t place = start[row] + below + right * w->channels + k % channels;
                    const int read = k < run && (uint32_t)(left[row] + right) < width;
                    patch[(k / 2 * rows + row) * 2 + k % 2] = (int16_t)(read ? x[place] : zero_point);
                }
            }
            continue;
        }
        for (int j = 0; j < w->size_x; j++) {
            const int32_t right = j * w->dilation_x;
            UNROLL(3) for (int row = 0; row < rows; row++) {
                const int inside = !padding || ((uint32_t)(top[row] + down) < (uint32_t)w->height &&
                                                (uint32_t)(left[row] + right) < (uint32_t)w->width);
                from[row] = inside ? x + (start[row] + below + right * w->channels) : padding;
            }
            widen{{ bits }}(from, rows, j * channels, channels, grouped, patch);
        }
    }
}

/* Each group has `words` of the table. The last patch overlaps the one before. */
SPECIALISED void convolve{{ bits }}(const {{ code }} *x, const window *w, int groups, int rows,
                           const {{ code }} *padding, int16_t *patch,
                           void (*multiply)(const int16_t *, const int32_t *, {{ code }} *),
                           const int32_t *table, int32_t words, int outputs, {{ code }} *y)
{
    const int32_t positions = w->output_height * w->output_width;
    const int channels = w->channels / groups;
    for (int group = 0; group < groups; group++) {
        for (int32_t next = 0; next < positions; next += rows) {
            const int32_t first = smaller(next, positions - rows);
            gather{{ bits }}(x + group * channels, w, channels, rows, (uint32_t)first, padding, patch);
            multiply(patch, table + group * words, y + first * outputs + group * (outputs / groups));
        }
    }
}
