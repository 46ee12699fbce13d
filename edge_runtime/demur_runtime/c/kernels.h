/* Kernels. Every size is a constant where a kernel is called, so the compiler
 * specialises each call to its layer. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Compile this file without -ffast-math: the range guard must see NaN and infinity."
#endif

#if defined(__GNUC__) && defined(__AVX__)
#define LANES 8
#elif defined(__GNUC__) && (defined(__SSE2__) || defined(__ARM_NEON))
#define LANES 4
#else
#define LANES 1
#endif

#if LANES > 1
#define KERNEL static inline __attribute__((always_inline, unused))
#elif defined(__GNUC__)
#define KERNEL static inline __attribute__((unused))
#else
#define KERNEL static inline
#endif

/* Encode. A stray value is out of range, an unknown category, or missing where it may not be.
 * Kernels give the first column that holds one, which `stray` is so far. */

#define NO_STRAY INT32_MAX

KERNEL int32_t first_stray(int32_t stray, int32_t is_stray, int32_t column)
{
    const int32_t found = is_stray ? column : NO_STRAY;
    return found < stray ? found : stray;
}

/* Scales numeric columns. `column` is NULL if they are the first `count` features. */
KERNEL int32_t encode_numbers(const float *features, int count, const int32_t *column,
                              const float *low, const float *high, const float *center,
                              const float *gain, const int32_t *optional, float *inputs)
{
    int32_t stray = NO_STRAY;
    for (int i = 0; i < count; i++) {
        const float value = features[column ? column[i] : i];
        const float least = low[i], most = high[i], middle = center[i];
        const int32_t missing = value != value;
        const float filled = missing ? middle : value;
        const float raised = filled < least ? least : filled;
        const float clipped = raised > most ? most : raised;
        stray = first_stray(stray, (clipped != filled) | (missing & ~optional[i]),
                            column ? column[i] : i);
        inputs[i] = (clipped - middle) * gain[i];
    }
    return stray;
}

KERNEL void encode_gaps(const float *features, int count, const int32_t *column, float *inputs)
{
    for (int i = 0; i < count; i++) {
        const float value = features[column[i]];
        inputs[i] = value != value ? 1.0f : 0.0f;
    }
}

/* Finds each category's row in the look-up tables, whose row 0 is all zeros. */
KERNEL int32_t encode_categories(const float *features, int count, const int32_t *column,
                                 const int32_t *categories, const int32_t *first_slot,
                                 const int32_t *optional, int32_t stray, int32_t *slots)
{
    for (int i = 0; i < count; i++) {
        const float value = features[column[i]];
        const int32_t index = value >= 0.0f && value < (float)categories[i] ? (int32_t)value : 0;
        const int32_t known = (float)index == value;
        stray = first_stray(stray, !(known | ((value != value) & optional[i])), column[i]);
        slots[i] = known ? first_slot[i] + index : 0;
    }
    return stray;
}

/* Network. Weights are [inputs][width], where width is the outputs padded to a multiple of 8.
 * `start` is the bias (start_stride 0), or y itself to add one more source to a layer. */

#if LANES > 1

typedef float vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t vector_mask __attribute__((vector_size(4 * LANES)));

#define UNROLL _Pragma("GCC unroll 16")
#define ACCUMULATORS 12
#define TILE_ROWS 4

KERNEL vector activate(vector sum, int relu)
{
    const vector zero = {0};
    if (relu) {
        sum = (vector)((vector_mask)sum & (vector_mask)(sum > zero));
    }
    return sum;
}

/* `rows` x `vectors` outputs. Each is the total of `chains` interleaved partial sums, of which
 * `together` are formed at once. The order of additions depends on `chains` alone, so a row
 * gives the same bits alone and in a batch. */
KERNEL void dense_tile(int rows, int vectors, int chains, int together, const float *x,
                       int x_stride, int inputs, const float *weights, int width,
                       const float *start, int start_stride, int relu, float *y)
{
    const int outputs = rows * vectors;
    UNROLL for (int chain = 0; chain < chains; chain += together) {
        vector sum[ACCUMULATORS] = {{0}}; /* [together][rows][vectors] */
        int i = chain;
        if (chain == 0) {
            UNROLL for (int k = 0; k < outputs; k++) {
                sum[k] = *(const vector *)(start + k / vectors * start_stride + k % vectors * LANES);
            }
        }
        for (; i + together <= inputs; i += chains) {
            UNROLL for (int k = 0; k < together * outputs; k++) {
                const int input = i + k / outputs, row = k % outputs / vectors;
                sum[k] += x[row * x_stride + input] *
                          *(const vector *)(weights + input * width + k % vectors * LANES);
            }
        }
        UNROLL for (int k = 0; k < inputs % together * outputs; k++) {
            const int input = inputs - inputs % together + k / outputs;
            sum[k] += x[k % outputs / vectors * x_stride + input] *
                      *(const vector *)(weights + input * width + k % vectors * LANES);
        }
        UNROLL for (int k = 0; k < outputs; k++) {
            vector *out = (vector *)(y + k / vectors * width + k % vectors * LANES);
            vector total = sum[k];
            if (chain > 0) {
                total += *out;
            }
            UNROLL for (int other = 1; other < together; other++) {
                total += sum[other * outputs + k];
            }
            *out = activate(total, relu && chain + together == chains);
        }
    }
}

KERNEL void dense(int rows, const float *x, int x_stride, int inputs, const float *weights,
                  int outputs, int width, const float *start, int start_stride, int relu, float *y)
{
    const int vectors = (outputs + LANES - 1) / LANES;
    /* A narrow layer has too few sums to hide the latency of each, so it splits them. */
    const int chains = inputs < 16 || vectors > 6 ? 1 : vectors > 3 || inputs < 32 ? 2 : 4;
    const int tile = rows % TILE_ROWS == 0 ? TILE_ROWS : 1;
    const int together = tile == 1 ? chains : 1;
    const int step = ACCUMULATORS / (tile * together);
    const int whole = vectors / step * step * LANES;
    for (int j = 0; j < whole; j += step * LANES) {
        for (int row = 0; row < rows; row += tile) {
            dense_tile(tile, step, chains, together, x + row * x_stride, x_stride, inputs,
                       weights + j, width, start + row * start_stride + j, start_stride, relu,
                       y + row * width + j);
        }
    }
    for (int row = 0; row < rows && vectors % step != 0; row += tile) {
        dense_tile(tile, vectors % step, chains, together, x + row * x_stride, x_stride, inputs,
                   weights + whole, width, start + row * start_stride + whole, start_stride, relu,
                   y + row * width + whole);
    }
}

#else

typedef float vector;

KERNEL vector activate(vector sum, int relu)
{
    return relu && sum < 0.0f ? 0.0f : sum;
}

KERNEL void dense(int rows, const float *x, int x_stride, int inputs, const float *weights,
                  int outputs, int width, const float *start, int start_stride, int relu, float *y)
{
    for (int row = 0; row < rows; row++) {
        for (int j = 0; j < outputs; j++) {
            float sum = start[row * start_stride + j];
            for (int i = 0; i < inputs; i++) {
                sum += x[row * x_stride + i] * weights[i * width + j];
            }
            y[row * width + j] = activate(sum, relu);
        }
    }
}

#endif

/* The dense layer over one-hot inputs: one row of the table for each categorical column. */
KERNEL void look_up(int rows, const int32_t *slots, int slots_stride, int count,
                    const float *table, int outputs, int width, const float *start,
                    int start_stride, int relu, float *y)
{
    for (int row = 0; row < rows; row++) {
        for (int j = 0; j < outputs; j += LANES) {
            vector sum = *(const vector *)(start + row * start_stride + j);
            for (int i = 0; i < count; i++) {
                sum += *(const vector *)(table + slots[row * slots_stride + i] * width + j);
            }
            *(vector *)(y + row * width + j) = activate(sum, relu);
        }
    }
}

/* The one-hot inputs themselves, for what cannot look them up. */
KERNEL void one_hot(const int32_t *slots, int count, int width, float *y)
{
    for (int i = 0; i < width; i++) {
        y[i] = 0.0f;
    }
    for (int i = 0; i < count; i++) {
        if (slots[i] > 0) {
            y[slots[i] - 1] = 1.0f;
        }
    }
}

KERNEL void copy(const float *x, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = x[i];
    }
}

/* Adds to y the leaf that x reaches in each tree. A leaf is its own left child. */
KERNEL void trees(const float *x, int count, const int32_t *roots, const int32_t *first_output,
                  const int32_t *feature, const float *threshold, const int32_t *left,
                  const float *values, int leaf_width, float *y)
{
    for (int tree = 0; tree < count; tree++) {
        int32_t node = roots[tree];
        while (left[node] != node) {
            node = left[node] + !(x[feature[node]] < threshold[node]);
        }
        for (int i = 0; i < leaf_width; i++) {
            y[first_output[tree] + i] += values[node * leaf_width + i];
        }
    }
}

KERNEL float larger(float a, float b)
{
    return a > b ? a : b;
}

KERNEL float smaller(float a, float b)
{
    return a < b ? a : b;
}

KERNEL float largest(const float *x, int count)
{
    float top = x[0];
    for (int i = 1; i < count; i++) {
        top = larger(top, x[i]);
    }
    return top;
}

/* Each logit minus the top one, then the runner-up's gap; none below `lowest`. */
KERNEL void gaps(const float *logits, int classes, float lowest, float *y)
{
    float top = larger(logits[0], logits[1]), second = smaller(logits[0], logits[1]);
    for (int i = 2; i < classes; i++) {
        second = larger(second, smaller(top, logits[i]));
        top = larger(top, logits[i]);
    }
    for (int i = 0; i < classes; i++) {
        y[i] = larger(logits[i] - top, lowest);
    }
    y[classes] = larger(second - top, lowest);
}

KERNEL void anchor(const float *offset, int offsets, const float *gap, int classes, float slope,
                   float *y)
{
    for (int i = 0; i < classes; i++) {
        y[i] = offset[offsets == 1 ? 0 : i] + slope * smaller(gap[i], gap[classes]);
    }
}

/* Decide. Exponents stay within 80 of zero, so expf never sets errno. */

KERNEL void softmax(const float *logits, int classes, float *y)
{
    const float top = largest(logits, classes);
    float total = 0.0f;
    for (int i = 0; i < classes; i++) {
        y[i] = expf(larger(logits[i] - top, -80.0f));
        total += y[i];
    }
    for (int i = 0; i < classes; i++) {
        y[i] /= total;
    }
}

KERNEL void half_sigmoid(const float *scores, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = 0.5f / (1.0f + expf(larger(smaller(-scores[i], 80.0f), -80.0f)));
    }
}

KERNEL void half_clamp(const float *scores, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = smaller(larger(scores[i], 0.0f), 0.5f);
    }
}

/* The mean over members, whose values lie `stride` apart. */
KERNEL void mean(const float *x, int members, int stride, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        float total = 0.0f;
        for (int member = 0; member < members; member++) {
            total += x[member * stride + i];
        }
        y[i] = total / (float)members;
    }
}

/* The standard deviation over members. */
KERNEL void spread(const float *x, int members, int stride, int count, float *y)
{
    mean(x, members, stride, count, y);
    for (int i = 0; i < count; i++) {
        float total = 0.0f;
        for (int member = 0; member < members; member++) {
            const float deviation = x[member * stride + i] - y[i];
            /* Rounded here, so that a row's bits do not depend on how the loop is compiled. */
            const volatile float square = deviation * deviation;
            total += square;
        }
        y[i] = sqrtf(total / (float)members);
    }
}

/* `costs` is NULL, or [true class][answer]. */
KERNEL void decide(const float *probability, const float *uncertainty, int classes,
                   const float *costs, int doubtful, int32_t stray, answer *result)
{
    int32_t best = 0;
    float best_merit = 0.0f;
    for (int i = 0; i < classes; i++) {
        float merit = costs ? 0.0f : probability[i];
        for (int truth = 0; costs && truth < classes; truth++) {
            merit -= probability[truth] * costs[truth * classes + i];
        }
        if (i == 0 || merit > best_merit) {
            best = i;
            best_merit = merit;
        }
        result->probability[i] = probability[i];
        result->uncertainty[i] = uncertainty[i];
    }
    result->label = best;
    result->abstain = doubtful || stray != NO_STRAY;
    result->stray_column = stray == NO_STRAY ? -1 : stray;
}
