/* The geometry of a convolution or a pooling. Values are [height][width][channels]. */
typedef struct {
    int32_t height, width, channels; /* of the source */
    int32_t output_height, output_width;
    int32_t size_y, size_x, stride_y, stride_x, dilation_y, dilation_x;
    int32_t top, left; /* the padding */
} window;

/* The rows and columns of the source that a pooling reads for one position of its result. */
typedef struct {
    int32_t top, bottom, left, right; /* bottom and right lie just outside */
} region;

KERNEL region pooled_region(const window *w, int32_t position)
{
    const int32_t top = position / w->output_width * w->stride_y - w->top;
    const int32_t left = position % w->output_width * w->stride_x - w->left;
    region found;
    found.top = top < 0 ? 0 : top;
    found.left = left < 0 ? 0 : left;
    found.bottom = top + w->size_y < w->height ? top + w->size_y : w->height;
    found.right = left + w->size_x < w->width ? left + w->size_x : w->width;
    return found;
}
