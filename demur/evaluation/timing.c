/* Times a model from inside C, where no call from Python hides its speed. */

#define _POSIX_C_SOURCE 199309L
#include <stddef.h>
#include <time.h>

typedef void predict_row(const void *constants, const float *features, void *answer);

/* For each of `samples`, the mean seconds of `calls` one-row calls, each on another row. */
void demur_time_rows(predict_row *predict, const void *constants, const float *features,
                     void *answer, size_t rows, size_t columns, size_t calls, double *seconds,
                     size_t samples)
{
    size_t row = 0;
    for (size_t sample = 0; sample < samples; sample++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (size_t call = 0; call < calls; call++) {
            predict(constants, features + row * columns, answer);
            row = row + 1 < rows ? row + 1 : 0;
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        seconds[sample] = ((double)(end.tv_sec - start.tv_sec) +
                           (double)(end.tv_nsec - start.tv_nsec) * 1e-9) / (double)calls;
    }
}
