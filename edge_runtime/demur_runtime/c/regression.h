/* From standardised values to the target's units. `units` holds the offset, the scale, half the
 * interval's width for a deviation of 1, and the step of float32, by which the interval is wider. */
KERNEL void decide(const float *estimate, const float *uncertainty, const float *noise,
                   const float *units, int above_threshold, int32_t stray, answer *result)
{
    const float deviation = sqrtf(multiply_add(*uncertainty, *uncertainty, *noise * *noise));
    const float half = multiply_add(deviation, units[2], units[3]);
    result->value = multiply_add(*estimate, units[1], units[0]);
    result->low = result->value - half;
    result->high = result->value + half;
    result->uncertainty = *uncertainty * units[1];
    result->abstain = above_threshold || stray != ALL_IN_RANGE;
    result->stray_column = stray == ALL_IN_RANGE ? -1 : stray;
}
