/* Kernels. A value is an integer that counts steps of a power of two. No sum can overflow: demur
 * chose `total`, and how many inputs one call sums in 32 bits, from each layer's worst case. */

#if (-3 >> 1) != -2
#error "Rounding needs >> to keep the sign."
#endif

#if defined(__GNUC__)
#define KERNEL static __attribute__((unused))
#define SPECIALISED static inline __attribute__((always_inline, unused))
#define PAIRED __attribute__((aligned(4)))
#else
#define KERNEL static inline
#define SPECIALISED static inline
#define PAIRED
#endif

typedef struct {
    int32_t low, high;  /* the range guard's limits */
    int32_t usual;      /* stands in for a missing number */
    int32_t port;       /* the column's input, or its first category's */
    int32_t flag_port;  /* the input that marks a gap, or -1 if training saw none */
    int32_t categories; /* 0 for a numeric column */
} column;

/* Fills the `plain` inputs, which are numbers and flags, and finds each category's slot: 0 for
 * none, else 1 and up. Returns the first column that the range guard refuses, or -1. */
KERNEL int32_t guard(const int32_t *codes, const column *each, int32_t count, int32_t plain,
                     input *inputs, int32_t *slots)
{
    int32_t stray = -1;
    for (int32_t i = 0; i < count; i++, each++) {
        const int missing = codes[i] == MISSING;
        int32_t code = codes[i];
        int known = 1;
        if (code < each->low || code > each->high) {
            code = missing ? each->usual : code < each->low ? each->low : each->high;
            known = 0;
            if (stray < 0 && !(missing && each->flag_port >= 0)) {
                stray = i;
            }
        }
        if (each->flag_port >= 0) {
            inputs[each->flag_port] = missing ? INPUT_ONE : 0;
        }
        if (each->categories > 0) {
            *slots++ = known ? each->port - plain + code + 1 : 0;
        } else {
            inputs[each->port] = (input)code;
        }
    }
    for (int32_t i = plain; i % 4 != 0; i++) {
        inputs[i] = 0;
    }
    return stray;
}

KERNEL void copy(const total *x, int32_t count, total *y)
{
    for (int32_t i = 0; i < count; i++) {
        y[i] = x[i];
    }
}

KERNEL void widen(const int16_t *x, int32_t count, total *y)
{
    for (int32_t i = 0; i < count; i++) {
        y[i] = x[i];
    }
}

/* The one-hot inputs themselves, for what cannot look them up. */
KERNEL void one_hot(const int32_t *slots, int32_t count, int32_t width, total *y)
{
    for (int32_t i = 0; i < width; i++) {
        y[i] = 0;
    }
    for (int32_t i = 0; i < count; i++) {
        if (slots[i] > 0) {
            y[slots[i] - 1] = INPUT_ONE;
        }
    }
}

/* sums = start + factor * (x times weights). Both counts are padded to a multiple of 4, and
 * weights are [outputs / 4][inputs / 2][4 outputs][2 inputs]. */
KERNEL void dense(const int16_t *x, int32_t inputs, const int16_t *weights, int32_t outputs,
                  total factor, const total *start, total *sums)
{
    const int16_t *const end = x + inputs;
    for (const total *const last = sums + outputs; sums != last; start += 4, sums += 4) {
        const int16_t *next = x;
        int32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__)
        /* SMLAD multiplies two pairs of 16-bit numbers, and adds both products, in one cycle. */
        int32_t x01, x23, a, b;
        __asm__("1: ldrd %[x01], %[x23], [%[next]], #8\n"
                "   ldrd %[a], %[b], [%[w]], #8\n"
                "   smlad %[s0], %[x01], %[a], %[s0]\n"
                "   smlad %[s1], %[x01], %[b], %[s1]\n"
                "   ldrd %[a], %[b], [%[w]], #8\n"
                "   smlad %[s2], %[x01], %[a], %[s2]\n"
                "   smlad %[s3], %[x01], %[b], %[s3]\n"
                "   ldrd %[a], %[b], [%[w]], #8\n"
                "   smlad %[s0], %[x23], %[a], %[s0]\n"
                "   smlad %[s1], %[x23], %[b], %[s1]\n"
                "   ldrd %[a], %[b], [%[w]], #8\n"
                "   smlad %[s2], %[x23], %[a], %[s2]\n"
                "   smlad %[s3], %[x23], %[b], %[s3]\n"
                "   cmp %[next], %[end]\n"
                "   bne 1b"
                : [s0] "+&r"(sum0), [s1] "+&r"(sum1), [s2] "+&r"(sum2), [s3] "+&r"(sum3),
                  [next] "+&r"(next), [w] "+&r"(weights), [x01] "=&r"(x01), [x23] "=&r"(x23),
                  [a] "=&r"(a), [b] "=&r"(b)
                : [end] "r"(end)
                : "cc", "memory");
#else
        for (; next != end; next += 2, weights += 8) {
            const int32_t a = next[0], b = next[1];
            sum0 += a * weights[0] + b * weights[1];
            sum1 += a * weights[2] + b * weights[3];
            sum2 += a * weights[4] + b * weights[5];
            sum3 += a * weights[6] + b * weights[7];
        }
#endif
        sums[0] = start[0] + sum0 * factor;
        sums[1] = start[1] + sum1 * factor;
        sums[2] = start[2] + sum2 * factor;
        sums[3] = start[3] + sum3 * factor;
    }
}

/* The same for values or weights of more than 16 bits. Weights are [outputs][inputs]. */
KERNEL void wide_dense(const total *x, int32_t inputs, const total *weights, int32_t outputs,
                       const total *start, total *sums)
{
    for (int32_t j = 0; j < outputs; j++) {
        sums[j] = start[j];
        for (int32_t i = 0; i < inputs; i++) {
            sums[j] += x[i] * *weights++;
        }
    }
}

/* The same for one-hot inputs: one row of the table for each categorical column. */
KERNEL void look_up(const int32_t *slots, int32_t count, const int16_t *table, int32_t outputs,
                    total factor, const total *start, total *sums)
{
    for (int32_t j = 0; j < outputs; j += 4) {
        int32_t sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
        for (int32_t i = 0; i < count; i++) {
            const int16_t *const row = table + slots[i] * outputs + j;
            sum0 += row[0];
            sum1 += row[1];
            sum2 += row[2];
            sum3 += row[3];
        }
        sums[j] = start[j] + sum0 * factor;
        sums[j + 1] = start[j + 1] + sum1 * factor;
        sums[j + 2] = start[j + 2] + sum2 * factor;
        sums[j + 3] = start[j + 3] + sum3 * factor;
    }
}

static inline total larger(total a, total b)
{
    return a > b ? a : b;
}

static inline total smaller(total a, total b)
{
    return a < b ? a : b;
}

/* Drops `bits` bits with ties upwards, or adds some if that is negative, and saturates. */
SPECIALISED total rounded(total x, int bits, total low, total high)
{
    x = bits > 0 ? (x + ((total)1 << (bits - 1))) >> bits : x * ((total)1 << -bits);
    return smaller(larger(x, low), high);
}

SPECIALISED void round_wide(const total *x, int32_t count, int bits, total low, total high,
                            total *y)
{
    for (int32_t i = 0; i < count; i++) {
        y[i] = rounded(x[i], bits, low, high);
    }
}

/* Also clears the padding that `dense` reads. */
SPECIALISED void round_short(const total *x, int32_t count, int bits, total low, total high,
                             int16_t *y)
{
    int32_t i = 0;
    for (; i < count; i++) {
        y[i] = (int16_t)rounded(x[i], bits, low, high);
    }
    for (; i % 4 != 0; i++) {
        y[i] = 0;
    }
}

KERNEL void largest(const total *x, int32_t count, total *y)
{
    *y = x[0];
    for (int32_t i = 1; i < count; i++) {
        *y = larger(*y, x[i]);
    }
}

/* Each logit minus the top one, then the runner-up's gap; none below `lowest`. */
KERNEL void gaps(const total *logits, int32_t classes, total lowest, total *y)
{
    total top = larger(logits[0], logits[1]), second = smaller(logits[0], logits[1]);
    for (int32_t i = 2; i < classes; i++) {
        second = larger(second, smaller(top, logits[i]));
        top = larger(top, logits[i]);
    }
    for (int32_t i = 0; i < classes; i++) {
        y[i] = larger(logits[i] - top, lowest);
    }
    y[classes] = larger(second - top, lowest);
}

KERNEL void anchor(const total *offset, int32_t offsets, total factor, const total *gap,
                   int32_t classes, total slope, total *y)
{
    for (int32_t i = 0; i < classes; i++) {
        y[i] = factor * offset[offsets == 1 ? 0 : i] + slope * smaller(gap[i], gap[classes]);
    }
}

/* A function whose table starts at the argument `first`. */
KERNEL void tabulated(const total *x, int32_t count, total first, const int32_t *table, total *y)
{
    for (int32_t i = 0; i < count; i++) {
        y[i] = table[x[i] - first];
    }
}

/* Adds to y the leaf that x reaches in each tree. A leaf is its own left child. */
KERNEL void trees(const total *x, int32_t count, const int32_t *roots, const int32_t *first_output,
                  const int32_t *feature, const int32_t *left, const int32_t *threshold,
                  const int32_t *values, int32_t leaf_width, total *y)
{
    for (int32_t tree = 0; tree < count; tree++) {
        int32_t node = roots[tree];
        while (left[node] != node) {
            node = left[node] + (x[feature[node]] >= threshold[node]);
        }
        for (int32_t i = 0; i < leaf_width; i++) {
            y[first_output[tree] + i] += values[node * leaf_width + i];
        }
    }
}

KERNEL void decide(const total *logits, const total *offsets, const total *scores, int32_t classes,
                   int doubtful, answer *result)
{
    int32_t best = 0;
    for (int32_t i = 0; i < classes; i++) {
        result->logits[i] = (int32_t)logits[i];
        result->scores[i] = (int32_t)scores[i];
        best = logits[i] + offsets[i] > logits[best] + offsets[best] ? i : best;
    }
    result->label = best;
    result->abstain = doubtful || result->stray_column >= 0;
}
