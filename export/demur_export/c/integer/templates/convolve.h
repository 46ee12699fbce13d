{% set code = "int%d_t" % bits %}
/* One position of a patch. With few channels, a loop over them would cost more than the copying. */
SPECIALISED void gather_few{{ bits }}(const {{ code }} *x, const window *w, int channels, int rows,
                             int32_t top, int32_t left, const {{ code }} *padding, int16_t *patch)
{
    const int run = w->size_x * channels, step = w->dilation_x * w->channels;
    const uint32_t all = (1u << w->size_x) - 1;
    uint32_t columns = all; /* a bit for each that lies inside */
    if (padding && (left < 0 || left + (w->size_x - 1) * w->dilation_x >= w->width)) {
        UNROLL(16) for (int j = 0; j < w->size_x; j++) {
            columns ^= (uint32_t)((uint32_t)(left + j * w->dilation_x) >= (uint32_t)w->width) << j;
        }
    }
    for (int i = 0; i < w->size_y; i++, top += w->dilation_y, patch += (run + run % 2) * rows) {
        const int32_t start = (top * w->width + left) * w->channels;
        const uint32_t inside = !padding || (uint32_t)top < (uint32_t)w->height ? columns : 0;
        if (run % 2) {
            patch[(run - 1) * rows + 1] = 0;
        }
        if (!padding || inside == all) {
            const {{ code }} *const from = x + start;
            UNROLL(16) for (int j = 0; j < w->size_x; j++) {
                UNROLL(16) for (int c = 0, k = j * channels; c < channels; c++, k++) {
                    patch[(k & ~1) * rows + (k & 1)] = from[j * step + c];
                }
            }
            continue;
        }
        UNROLL(16) for (int j = 0; j < w->size_x; j++) {
            const {{ code }} *const from = inside >> j & 1 ? x + (start + j * step) : padding;
            UNROLL(16) for (int c = 0, k = j * channels; c < channels; c++, k++) {
                patch[(k & ~1) * rows + (k & 1)] = from[c];
            }
        }
    }
}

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
    if (!grouped && run <= 16) {
        for (int row = 0; row < rows; row++) {
            gather_few{{ bits }}(x, w, channels, rows, top[row], left[row], padding, patch + 2 * row);
        }
        return;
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
