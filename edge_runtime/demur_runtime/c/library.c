/* Entry points of the runtime's shared library. */

void demur_predict_row(const constants *c, const float *features, answer *result)
{
    predict_row(c, features, result);
}

void demur_predict_rows(const constants *c, const float *features, answer *results, size_t rows)
{
    predict_rows(c, features, results, rows);
}

/* `members` has `stride` floats for each row. */
void demur_predict_members(const constants *c, const float *features, size_t columns,
                           float *members, size_t stride, size_t rows)
{
    answer result;
    for (size_t row = 0; row < rows; row++) {
        predict_members(c, features + row * columns, &result, members + row * stride);
    }
}
