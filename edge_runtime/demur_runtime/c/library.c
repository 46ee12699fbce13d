/* Entry points of the runtime's shared library. */

void demur_predict_row(const constants *c, const float *features, answer *result)
{
    predict_row(c, features, result);
}

void demur_predict_rows(const constants *c, const float *features, answer *results, size_t rows)
{
    predict_rows(c, features, results, rows);
}
