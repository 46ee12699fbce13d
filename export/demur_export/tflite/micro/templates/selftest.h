/* Checks that this board's TFLite Micro computes {{ file }} rightly. Written by demur.
 *
 * Some libraries run a model without an error and give wrong answers. After AllocateTensors():
 *
 *     if ({{ name }}_selftest(interpreter) != 0) report_faulty_runtime();
 *
 * The rows are synthetic, and hold nothing of the training data. C++11.
 */

#ifndef {{ NAME }}_SELFTEST_H
#define {{ NAME }}_SELFTEST_H

#include <stdint.h>
#include <string.h>

#define {{ NAME }}_SELFTEST_ROWS {{ test_inputs[0] | length }}

/* Compares whole numbers, so that -ffast-math cannot hide a NaN. A float's limits share its sign. */
template <typename Number> bool {{ name }}_near(const void *got, const Number *lowest, const Number *highest, int count)
{
    for (int i = 0; i < count; i++) {
        Number value;
        memcpy(&value, (const char *)got + i * sizeof value, sizeof value);
        if (value < lowest[i] || value > highest[i]) return false;
    }
    return true;
}

/* Returns the number of rows that failed or came out wrong: 0 if the runtime is sound. */
template <typename Interpreter> int {{ name }}_selftest(Interpreter &model)
{
{% macro table(title, array) %}
    static const {{ array.dtype }}_t {{ title }}[{{ array.shape[0] }}][{{ array.shape[1] }}] = {{ array | c_array(1) }};
{% endmacro %}
{% for array in test_inputs %}{{ table("input%d" | format(loop.index0), array) }}{% endfor %}
{% for index, (lowest, highest) in test_limits.items() %}
{{ table("lowest%d" | format(index), lowest) }}{{ table("highest%d" | format(index), highest) }}
{%- endfor %}
    int failures = 0;
    for (int row = 0; row < {{ NAME }}_SELFTEST_ROWS; row++) {
{% for array in test_inputs %}
        memcpy(model.input({{ loop.index0 }})->data.raw, input{{ loop.index0 }}[row], sizeof input{{ loop.index0 }}[row]);
{% endfor %}
        bool right = model.Invoke() == 0;
{% for index, (lowest, _) in test_limits.items() %}
        right = right && {{ name }}_near(model.output({{ index }})->data.raw, lowest{{ index }}[row], highest{{ index }}[row], {{ lowest.shape[1] }});
{% endfor %}
        failures += !right;
    }
    return failures;
}

#endif
