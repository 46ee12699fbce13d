/* One row through a TFLite interpreter, whose tensors are read and written in place. The NumPy
 * calls that this replaces take longer than a keyword spotter does. It follows bridge.c. */

/* The same as `_Ports` in backends/tflite_row.py. */
typedef struct {
    PyObject *invoke;
    void *input;
    const void *probability, *uncertainty, *novelty; /* in an int8 file, the codes behind them */
    const int8_t *abstain;
    const int32_t *label;
    int32_t size, classes;
    /* The rest is for an int8 file. A float file has no `stray`, and guards itself. */
    int8_t *stray;
    const float *powers;                    /* e to the minus so many steps of the logits */
    const float *uncertainties, *novelties; /* for each code, as an unsigned byte */
    const int32_t *most_pinned;
    int32_t pinned_channels, zero_point, lowest;
    float low, high, one;
    char busy;
} ports;

/* As `InputScaling.inputs` for a row that passes the guard. It returns 0 for any other. */
static int quantize_row(const ports *p, const float *restrict features, int8_t *restrict codes)
{
    const float low = p->low, high = p->high, one = p->one;
    const float least = (float)(p->lowest - p->zero_point), most = (float)(127 - p->zero_point);
    const int32_t size = p->size, channels = p->pinned_channels, zero_point = p->zero_point;
    int32_t within = 1;
    for (int32_t i = 0; i < size; i++) {
        float steps = features[i] * one;
        within &= (features[i] >= low) & (features[i] <= high);
        steps = steps > least ? steps : least;
        steps = steps < most ? steps : most;
        const float below = __builtin_floorf(steps);
        codes[i] = (int8_t)((int32_t)below + (steps >= below + 0.5f) + zero_point);
    }
    for (int32_t i = 0; i < channels; i++) {
        within &= !demur_is_pinned(features + i, size / channels, channels, p->most_pinned[i]);
    }
    *p->stray = 0;
    return within;
}

static void read_codes(const ports *p, float *probability, float *uncertainty, float *novelty)
{
    const int8_t *logits = p->probability;
    const uint8_t *scores = p->uncertainty;
    float sum = 0;
    for (int32_t i = 0; i < p->classes; i++) {
        sum += probability[i] = p->powers[(uint8_t)(logits[*p->label] - logits[i])];
        uncertainty[i] = p->uncertainties[scores[i]];
    }
    for (int32_t i = 0; i < p->classes; i++) {
        probability[i] /= sum;
    }
    *novelty = p->novelties[*(const uint8_t *)p->novelty];
}

static void invoke(const ports *p, float *answer)
{
    PyObject *result = PyObject_CallNoArgs(p->invoke);
    if (!result) {
        return;
    }
    Py_DECREF(result);
    const int32_t classes = p->classes, words[] = {*p->label, *p->abstain > 0};
    if (p->stray) {
        read_codes(p, answer, answer + classes, answer + 2 * classes + 3);
    } else {
        memcpy(answer, p->probability, classes * sizeof *answer);
        memcpy(answer + classes, p->uncertainty, classes * sizeof *answer);
        memcpy(answer + 2 * classes + 3, p->novelty, sizeof *answer);
    }
    memcpy(answer + 2 * classes, words, sizeof words);
}

/* Other threads run during `invoke`. One that finds the interpreter busy gets no answer here, and
 * neither does a child that was forked at such a moment. */
void demur_interpret_row(ports *p, const float *features, float *answer)
{
    if (__atomic_test_and_set(&p->busy, __ATOMIC_ACQUIRE)) {
        return;
    }
    if (!p->stray) {
        memcpy(p->input, features, p->size * sizeof *features);
    }
    if (!p->stray || quantize_row(p, features, p->input)) {
        invoke(p, answer);
    }
    __atomic_clear(&p->busy, __ATOMIC_RELEASE);
}
