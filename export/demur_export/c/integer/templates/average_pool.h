KERNEL void average_pool{{ bits }}(const int{{ bits }}_t *x, const window *w, int{{ bits }}_t *y)
{
    for (int32_t position = 0; position < w->output_height * w->output_width; position++) {
        const region r = pooled_region(w, position);
        for (int32_t channel = 0; channel < w->channels; channel++) {
            int32_t sum = 0;
            for (int32_t row = r.top; row < r.bottom; row++) {
                for (int32_t column = r.left; column < r.right; column++) {
                    sum += x[(row * w->width + column) * w->channels + channel];
                }
            }
            *y++ = (int{{ bits }}_t)divide(sum, (r.bottom - r.top) * (r.right - r.left));
        }
    }
}
