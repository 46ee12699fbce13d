/* Times the model from inside C, where no call from Python hides its speed. */

#include <time.h>

/* For each of `samples`, the mean seconds of `calls` one-row calls, each on another row. */
void demur_time_rows(const constants *c, const float *features, size_t rows, size_t columns,
                     size_t calls, double *seconds, size_t samples)
{
    void (*volatile predict)(const constants *, const float *, answer *) = predict_row;
    answer result;
    size_t row = 0;
    for (size_t sample = 0; sample < samples; sample++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (size_t call = 0; call < calls; call++) {
            predict(c, features + row * columns, &result);
            row = row + 1 < rows ? row + 1 : 0;
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[sample] = ((double)(end.tv_sec - start.tv_sec) +
                           (double)(end.tv_nsec - start.tv_nsec) * 1e-9) / (double)calls;
    }
}
