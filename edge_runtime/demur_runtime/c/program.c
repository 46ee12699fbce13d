$kernels
/* The model. */

typedef struct {
$constants
} constants;

/* `members` is NULL, or takes each sampled member's probabilities: [members][classes].
 * `given` is the caller's arena, if the model is too large for the stack. */
static void predict_members(const constants *c, const float *features, answer *results,
                            float *members, float *given)
{
$row
}

#if LANES > 1 && $block_rows > 1
static void predict_block(const constants *c, const float *features, answer *results)
{
$block
}
#endif

static void predict_rows(const constants *c, const float *features, answer *results, size_t rows,
                         float *given)
{
    size_t row = 0;
#if LANES > 1 && $block_rows > 1
    for (; row < rows - rows % $block_rows; row += $block_rows) {
        predict_block(c, features + row * $size, results + row);
    }
#endif
    for (; row < rows; row++) {
        predict_members(c, features + row * $size, results + row, NULL, given);
    }
}
