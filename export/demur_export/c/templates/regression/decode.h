#include <math.h>

typedef struct {
    float value, low, high, uncertainty; /* in the target's units */
} {{ name }}_numbers;

/* An answer as floats, which takes libm. The interval is wider by one step of float32. */
static inline {{ name }}_numbers {{ name }}_decode(const {{ name }}_answer *answer)
{
    const float uncertainty = expf((float)answer->scores[0] / (float){{ NAME }}_SCORE_ONE);
    const float noise = expf((float)answer->scores[1] / (float){{ NAME }}_SCORE_ONE);
    const float deviation = sqrtf(uncertainty * uncertainty + noise * noise);
    const float half = {{ task.width | c_number }} * deviation + {{ task.float32_step | c_number }};
    const float mean = (float)answer->logits[0] / (float){{ NAME }}_LOGIT_ONE;
    {{ name }}_numbers numbers;
    numbers.value = {{ task.offset | c_number }} + {{ task.scale | c_number }} * mean;
    numbers.low = numbers.value - half;
    numbers.high = numbers.value + half;
    numbers.uncertainty = {{ task.scale | c_number }} * uncertainty;
    return numbers;
}

