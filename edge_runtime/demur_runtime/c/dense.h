/* Dense layers. Weights are [inputs][width], where width is the outputs padded to a multiple of 8.
 * `start` is the bias (start_stride 0), or y itself to add one more source to a layer. */

enum { LINEAR, RELU };
enum { FULL, SPARSE }; /* after ReLU most values are zero, and skipping them saves most work */

#define NARROW 8 /* the least width */

KERNEL int padded(int outputs)
{
    return (outputs + NARROW - 1) / NARROW * NARROW;
}

#if LANES > 1

#define ACCUMULATORS 12
#define TILE_ROWS 4
#define SLAB 64 /* inputs that are summed apart, one for each bit of a mask */

/* A bit for each of `count` inputs that any of the rows needs. */
KERNEL uint64_t needed_inputs(int rows, const float *x, int x_stride, int count, int sparse)
{
    uint64_t needed = 0;
    if (!sparse || !DEMUR_SKIP_ZEROS) {
        return UINT64_MAX >> (SLAB - count);
    }
    UNROLL for (int i = 0; i < count; i += LANES) {
        vector_bits any = {0};
        UNROLL for (int row = 0; row < rows; row++) {
            any |= *(const vector_bits *)(x + row * x_stride + i);
        }
        needed |= nonzero_lanes((vector)any) << i;
    }
    return needed;
}

/* `rows` x `vectors` outputs, in registers. A zero adds nothing and the order is fixed, so a row
 * gives the same bits alone and in a batch. */
KERNEL void dense_tile(int rows, int vectors, const float *x, int x_stride, uint64_t needed,
                       const float *weights, int width, const float *start, int start_stride,
                       int relu, float *y)
{
    vector sum[ACCUMULATORS] = {{0}}; /* [rows][vectors] */
    for (; needed != 0; needed &= needed - 1) {
        const ptrdiff_t i = __builtin_ctzll(needed);
        UNROLL for (int k = 0; k < rows * vectors; k++) {
            const vector weight = *(const vector *)(weights + i * width + k / rows * LANES);
            sum[k] = vector_multiply_add(x[k % rows * x_stride + i], weight, sum[k]);
        }
    }
    UNROLL for (int k = 0; k < rows * vectors; k++) {
        const int row = k % rows, j = k / rows * LANES;
        const vector total = sum[k] + *(const vector *)(start + row * start_stride + j);
        *(vector *)(y + row * width + j) = relu ? rectify(total) : total;
    }
}

KERNEL void dense_slab(int rows, const float *x, int x_stride, int count, int sparse,
                       const float *weights, int width, const float *start, int start_stride,
                       int relu, float *y)
{
    const int tile = rows % TILE_ROWS == 0 ? TILE_ROWS : 1;
    const int vectors = width / LANES;
    const int passes = (vectors * tile + ACCUMULATORS - 1) / ACCUMULATORS;
    const int step = (vectors + passes - 1) / passes;
    const int whole = vectors / step * step * LANES;
    for (int row = 0; row < rows; row += tile) {
        const uint64_t needed = needed_inputs(tile, x + row * x_stride, x_stride, count, sparse);
        for (int j = 0; j < whole; j += step * LANES) {
            dense_tile(tile, step, x + row * x_stride, x_stride, needed, weights + j, width,
                       start + row * start_stride + j, start_stride, relu,
                       y + row * width + j);
        }
        if (whole < width) {
            dense_tile(tile, vectors % step, x + row * x_stride, x_stride, needed, weights + whole,
                       width, start + row * start_stride + whole, start_stride, relu,
                       y + row * width + whole);
        }
    }
}

/* With so few outputs, looking for zeros costs more than it saves, and a single sum would make each
 * product wait for the one before. */
KERNEL void dense_narrow(const float *x, int inputs, const float *weights, const float *start,
                         int relu, float *y)
{
    const int whole = inputs / 4 * 4;
    for (int j = 0; j < NARROW; j += LANES) {
        const vector *const weight = (const vector *)(weights + j);
        vector sum[4] = {{0}};
        sum[0] = *(const vector *)(start + j);
        ROLLED for (int i = 0; i < whole; i += 4) {
            UNROLL for (int k = 0; k < 4; k++) {
                sum[k] = vector_multiply_add(x[i + k], weight[(i + k) * NARROW / LANES], sum[k]);
            }
        }
        UNROLL for (int i = whole; i < inputs; i++) {
            sum[i % 4] = vector_multiply_add(x[i], weight[i * NARROW / LANES], sum[i % 4]);
        }
        if (inputs > 1) {
            sum[0] = (sum[0] + sum[1]) + (sum[2] + sum[3]);
        }
        *(vector *)(y + j) = relu ? rectify(sum[0]) : sum[0];
    }
}

KERNEL void dense(int rows, const float *x, int x_stride, int inputs, int sparse,
                  const float *weights, int outputs, const float *start, int start_stride,
                  int relu, float *y)
{
    const int width = padded(outputs), last = (inputs - 1) / SLAB * SLAB;
    if (width == NARROW && inputs <= SLAB) {
        ROLLED for (int row = 0; row < rows; row++) {
            dense_narrow(x + row * x_stride, inputs, weights, start + row * start_stride, relu,
                         y + row * width);
        }
        return;
    }
    for (int i = 0; i < last; i += SLAB) {
        dense_slab(rows, x + i, x_stride, SLAB, sparse, weights + i * width, width, start,
                   start_stride, LINEAR, y);
        start = y;
        start_stride = width;
    }
    dense_slab(rows, x + last, x_stride, inputs - last, sparse, weights + last * width, width,
               start, start_stride, relu, y);
}

#else

#define WIDEST_TILE 24 /* sums that fit in the 32 registers of a Cortex-M's FPU */

/* `count` outputs at once, which share each input's test for zero. */
ALWAYS_INLINE void dense_tile(int count, const float *x, int inputs, const float *weight, int width,
                              const float *start, int relu, float *y)
{
    float sum[WIDEST_TILE];
    UNROLL for (int k = 0; k < count; k++) {
        sum[k] = start[k];
    }
    for (int i = 0; i < inputs; i++, weight += width) {
        uint32_t bits; /* an integer is quicker to test, above all with no FPU */
        memcpy(&bits, x + i, sizeof bits);
        if (bits != 0 || !DEMUR_SKIP_ZEROS) {
            UNROLL for (int k = 0; k < count; k++) {
                sum[k] = multiply_add(x[i], weight[k], sum[k]);
            }
        }
    }
    if (relu) {
        UNROLL for (int k = 0; k < count; k++) {
            y[k] = rectify(sum[k]);
        }
    } else {
        UNROLL for (int k = 0; k < count; k++) {
            y[k] = sum[k];
        }
    }
}

/* For one row, as there are no blocks without vectors. */
KERNEL void dense(int rows, const float *x, int x_stride, int inputs, int sparse,
                  const float *weights, int outputs, const float *start, int start_stride,
                  int relu, float *y)
{
    const int width = padded(outputs);
    (void)rows, (void)x_stride, (void)sparse, (void)start_stride;
    for (; outputs > 16; outputs -= WIDEST_TILE) {
        dense_tile(WIDEST_TILE, x, inputs, weights, width, start, relu, y);
        weights += WIDEST_TILE, start += WIDEST_TILE, y += WIDEST_TILE;
    }
    if (outputs > NARROW) {
        dense_tile(16, x, inputs, weights, width, start, relu, y);
    } else if (outputs > 2) {
        dense_tile(NARROW, x, inputs, weights, width, start, relu, y);
    } else if (outputs > 0) {
        dense_tile(2, x, inputs, weights, width, start, relu, y);
    }
}

#endif

/* The dense layer over one-hot inputs: one row of the table for each categorical column. */
KERNEL void look_up(int rows, const int32_t *slots, int count, const float *table, int outputs,
                    const float *start, int start_stride, int relu, float *y)
{
    const int width = padded(outputs);
    for (int row = 0; row < rows; row++) {
        for (int j = 0; j < (LANES > 1 ? width : outputs); j += LANES) {
            vector sum = *(const vector *)(start + row * start_stride + j);
            for (int i = 0; i < count; i++) {
                sum += *(const vector *)(table + slots[row * count + i] * width + j);
            }
            *(vector *)(y + row * width + j) = relu ? rectify(sum) : sum;
        }
    }
}
