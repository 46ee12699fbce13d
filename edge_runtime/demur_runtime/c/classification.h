/* `costs` is NULL, or [true class][answer]. */
KERNEL void decide(const float *probability, const float *uncertainty, int classes,
                   const float *costs, int above_threshold, int32_t stray, answer *result)
{
    int32_t best = 0;
    float best_merit = 0.0f;
    for (int i = 0; i < classes; i++) {
        float merit = costs ? 0.0f : probability[i];
        for (int truth = 0; costs && truth < classes; truth++) {
            merit = multiply_add(-probability[truth], costs[truth * classes + i], merit);
        }
        if (i == 0 || merit > best_merit) {
            best = i;
            best_merit = merit;
        }
        result->probability[i] = probability[i];
        result->uncertainty[i] = uncertainty[i];
    }
    result->label = best;
    result->abstain = above_threshold || stray != ALL_IN_RANGE;
    result->stray_column = stray == ALL_IN_RANGE ? -1 : stray;
}
