{% set positions = encoding.size // encoding.columns %}
/* The drift monitor. A linker that drops unused sections leaves it out of a program that does not
 * call it. For any other linker, define {{ NAME }}_NO_MONITOR. */
#ifndef {{ NAME }}_NO_MONITOR

{% include "float_bits.h" %}

/* Numbers in the user's units are given as demur_rank gives them. */
static const struct monitored_column {
    int32_t edges[{{ test.EDGES }}];   /* a value's bin is the number of these that lie below it */
    int32_t low, high;  /* the range guard's limits */
    uint16_t limits[4]; /* of the location, the spread, the absence and the relation */
    int32_t partner;    /* the column that this one follows most closely */
    int16_t slope;      /* of its location on the partner's, times {{ test.SLOPE_ONE }} */
    int16_t is_numeric;
} monitored_columns[{{ NAME }}_COLUMNS] = {
{% for i in range(encoding.columns) %}
    { {{- ranks(baseline.edges[i]) | c_array(1) }},
     {{ ranks(monitored.low[i]) }}, {{ ranks(monitored.high[i]) }}, {{ baseline.limits[i] | c_array }}, {{ baseline.partners[i] }}, {{ baseline.slopes[i] }}, {{ 0 if encoding.categories[i] else 1 -}} },
{% endfor %}
};

/* The mean scores of the training rows that got each answer, as [answers][COLUMNS * 3]. */
static const uint8_t monitored_means[{{ baseline.means | length }}][{{ NAME }}_COLUMNS * 3] = {{ baseline.means.reshape(baseline.means | length, -1) | c_array }};

int {{ name }}_monitor_moved(const {{ name }}_monitor *monitor, int32_t column)
{
    if (column < 0 || column >= {{ NAME }}_COLUMNS) {
        return 0;
    }
    const struct monitored_column *const usual = &monitored_columns[column];
    const int16_t *const averages = monitor->averages[column];
    const int32_t predicted = (int32_t)monitor->averages[usual->partner][0] * usual->slope / {{ test.SLOPE_ONE }};
    const int32_t statistics[4] = {averages[0], averages[1], averages[2], averages[0] - predicted};
    int moved = 0;
    for (int k = 0; k < 4; k++) {
        const int32_t limit = usual->limits[k];
        moved |= (statistics[k] > limit || statistics[k] < -limit) << k;
    }
    return moved;
}

int {{ name }}_monitor_update({{ name }}_monitor *monitor, const float *features, const {{ name }}_answer *result)
{
{% if baseline.means | length > 1 %}
    const uint8_t *const means = monitored_means[(uint32_t)result->label < {{ baseline.means | length }} ? result->label : 0];
{% else %}
    const uint8_t *const means = monitored_means[0];
    (void)result;
{% endif %}
    for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++) {
        const struct monitored_column *const usual = &monitored_columns[i];
        int32_t sums[3] = {0, 0, 0}; /* of the location, the spread and the absence */
        for (int32_t place = i; place < {{ NAME }}_FEATURES; place += {{ NAME }}_COLUMNS) {
            const int32_t rank = demur_rank(&features[place]);
            int missing = demur_is_nan(&features[place]);
{% for mark in encoding.marks %}
            missing |= usual->is_numeric && rank == {{ ranks(mark) }}; /* {{ "%g" | format(mark) }} */
{% endfor %}
            int32_t bin = 0;
            for (int k = 0; k < {{ test.EDGES }}; k++) {
                bin += rank > usual->edges[k];
            }
{% set middle = test.EDGES // 2 %}
            bin = missing ? {{ middle }} : bin;
            sums[0] += bin;
            sums[1] += 2 * (bin < {{ middle }} ? {{ middle }} - bin : bin - {{ middle }});
            sums[2] += missing || rank < usual->low || rank > usual->high ? {{ test.EDGES }} : 0;
        }
        for (int k = 0; k < 3; k++) {
            const int32_t deviation = sums[k] * {{ test.UNIT }}{{ " / %d" | format(positions) if positions > 1 }} - means[3 * i + k];
            /* An average is kept times {{ test.MEMORY }}. The offset keeps the shifted number positive. */
            const int32_t average = monitor->averages[i][k];
            const int32_t forgotten = ((average + {{ 32768 + test.MEMORY // 2 }}) >> {{ test.MEMORY_BITS }}) - {{ 32768 // test.MEMORY }};
            monitor->averages[i][k] = (int16_t)(average + deviation - forgotten);
        }
    }
    for (int32_t i = 0; i < {{ NAME }}_COLUMNS; i++) {
        if ({{ name }}_monitor_moved(monitor, i)) {
            return 1;
        }
    }
    return 0;
}

#endif
