{% set code = "int%d_t" % bits %}
SPECIALISED {{ code }} largest{{ bits }}(const {{ code }} *x, int count)
{
    int32_t top = x[0];
    for (int i = 1; i < count; i++) {
        top = larger(top, x[i]);
    }
    return ({{ code }})top;
}

/* Each logit minus the top one, then the runner-up's margin; none below the code `lowest`. */
SPECIALISED void margins{{ bits }}(const {{ code }} *logits, int classes, int32_t zero_point,
                          int32_t lowest, {{ code }} *y)
{
    int32_t top = larger(logits[0], logits[1]), second = smaller(logits[0], logits[1]);
    for (int i = 2; i < classes; i++) {
        second = larger(second, smaller(top, logits[i]));
        top = larger(top, logits[i]);
    }
    for (int i = 0; i < classes; i++) {
        y[i] = ({{ code }})larger(logits[i] - top + zero_point, lowest);
    }
    y[classes] = ({{ code }})larger(second - top + zero_point, lowest);
}
