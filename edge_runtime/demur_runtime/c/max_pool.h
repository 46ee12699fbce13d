KERNEL void max_pool_$type(const $type *x, const window *w, $type *y)
{
    for (int32_t position = 0; position < w->output_height * w->output_width; position++) {
        const region r = pooled_region(w, position);
        for (int32_t channel = 0; channel < w->channels; channel++) {
            $type top = x[(r.top * w->width + r.left) * w->channels + channel];
            for (int32_t row = r.top; row < r.bottom; row++) {
                for (int32_t column = r.left; column < r.right; column++) {
                    const $type value = x[(row * w->width + column) * w->channels + channel];
                    top = value > top ? value : top;
                }
            }
            *y++ = top;
        }
    }
}
