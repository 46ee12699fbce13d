/* Decide. */

/* e to the power x, which is held within 80 of zero; good to 2 parts in 10 million. Unlike expf,
 * it is inlined and vectorised, and never sets errno. */
KERNEL float exponential(float x)
{
    const float held = larger(smaller(x, 80.0f), -80.0f);
    /* held = n ln 2 + r, where n + 127 is the exponent field of 2 to the power n. */
    const int32_t field = (int32_t)multiply_add(held, 1.44269504f, 127.5f);
    const int32_t bits = field << 23;
    const float n = (float)(field - 127);
    const float r = multiply_add(n, 2.12194440e-4f, multiply_add(n, -0.693359375f, held));
    float scale, series = multiply_add(r, 1.0f / 720.0f, 1.0f / 120.0f);
    series = multiply_add(series, r, 1.0f / 24.0f);
    series = multiply_add(series, r, 1.0f / 6.0f);
    series = multiply_add(series, r, 0.5f);
    memcpy(&scale, &bits, sizeof scale);
    return multiply_add(multiply_add(series, r * r, r), scale, scale);
}

KERNEL void softmax(const float *logits, int classes, float *y)
{
    const float top = largest(logits, classes);
    float total = 0.0f;
    for (int i = 0; i < classes; i++) {
        y[i] = exponential(logits[i] - top);
    }
    for (int i = 0; i < classes; i++) {
        total += y[i];
    }
    for (int i = 0; i < classes; i++) {
        y[i] /= total;
    }
}

KERNEL void half_sigmoid(const float *scores, int count, float *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = 0.5f / (1.0f + exponential(-scores[i]));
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
            total = multiply_add(deviation, deviation, total);
        }
        y[i] = sqrtf(total / (float)members);
    }
}
