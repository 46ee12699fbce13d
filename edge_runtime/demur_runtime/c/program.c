$kernels
/* The model. */

typedef struct {
$constants
} constants;

/* `members` is NULL, or takes each sampled member's probabilities: [members][classes]. */
static void predict_members(const constants *c, const float *features, answer *results,
                            float *members)
{
$row
}

static void predict_row(const constants *c, const float *features, answer *results)
{
    predict_members(c, features, results, NULL);
}

#if LANES > 1
static void predict_block(const constants *c, const float *features, answer *results)
{
$block
}
#endif

static void predict_rows(const constants *c, const float *features, answer *results, size_t rows)
{
    size_t row = 0;
#if LANES > 1
    for (; row < rows - rows % $block_rows; row += $block_rows) {
        predict_block(c, features + row * $columns, results + row);
    }
#endif
    for (; row < rows; row++) {
        predict_row(c, features + row * $columns, results + row);
    }
}
