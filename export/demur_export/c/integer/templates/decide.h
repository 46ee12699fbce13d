SPECIALISED void hand_out{{ bits }}(const int{{ bits }}_t *x, int count, int32_t zero_point, int32_t factor,
                           int32_t *y)
{
    for (int i = 0; i < count; i++) {
        y[i] = (x[i] - zero_point) * factor;
    }
}

/* The first largest logit, after the offsets that costs of mistakes add, if there are any. */
SPECIALISED int32_t label{{ bits }}(const int{{ bits }}_t *logits, int classes, const int32_t *offsets)
{
    int32_t best = 0, best_merit = INT32_MIN;
    for (int i = 0; i < classes; i++) {
        const int32_t merit = offsets ? larger(logits[i] + offsets[i], INT{{ bits }}_MIN) : logits[i];
        if (merit > best_merit) {
            best = i;
            best_merit = merit;
        }
    }
    return best;
}
