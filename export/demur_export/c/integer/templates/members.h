/* The mean over members. x is [members][count]. */
KERNEL void mean(const int16_t *x, int members, int count, int16_t *y)
{
    for (int i = 0; i < count; i++) {
        int32_t sum = 0;
        for (int member = 0; member < members; member++) {
            sum += x[member * count + i];
        }
        y[i] = (int16_t)divide(sum, members);
    }
}

/* The standard deviation over members: isqrt(n * sum(x * x) - sum(x) ** 2) / n. */
KERNEL void spread(const int16_t *x, int members, int count, int16_t *y)
{
    for (int i = 0; i < count; i++) {
        int64_t squares = 0;
        int32_t sum = 0, root = 0;
        for (int member = 0; member < members; member++) {
            const int32_t code = x[member * count + i];
            sum += code;
            squares += code * code;
        }
        squares = members * squares - (int64_t)sum * sum;
        for (int32_t bit = 1 << 30; bit != 0; bit >>= 1) {
            root += (int64_t)(root + bit) * (root + bit) <= squares ? bit : 0;
        }
        y[i] = (int16_t)divide(root, members);
    }
}
