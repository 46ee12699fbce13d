/* Entry points of the runtime's shared library. */

/* Only for a model that needs no arena. */
void demur_predict_row(const constants *c, const float *features, answer *result)
{
    predict_members(c, features, result, NULL, NULL);
}

void demur_predict_rows(const constants *c, const float *features, answer *results, size_t rows,
                        float *arena)
{
    predict_rows(c, features, results, rows, arena);
}

/* `members` has `stride` floats for each row. */
void demur_predict_members(const constants *c, const float *features, size_t size, float *members,
                           size_t stride, size_t rows, float *arena)
{
    answer result;
    for (size_t row = 0; row < rows; row++) {
        predict_members(c, features + row * size, &result, members + row * stride, arena);
    }
}
