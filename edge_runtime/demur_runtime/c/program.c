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

static void predict_block(const constants *c, const float *features, answer *results)
{
$block
}

static void predict_rows(const constants *c, const float *features, answer *results, size_t rows)
{
    size_t row = 0;
    for (; LANES > 1 && row + $block_rows <= rows; row += $block_rows) {
        predict_block(c, features + row * $columns, results + row);
    }
    for (; row < rows; row++) {
        predict_row(c, features + row * $columns, results + row);
    }
}
