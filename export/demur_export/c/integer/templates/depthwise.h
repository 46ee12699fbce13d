{% import "assembly.h" as asm %}
{% set code, size = "int%d_t" % bits, bits // 8 %}
{% set e = {"bits": bits, "lowest": lowest, "shift": shift, "nudge": nudge} %}
{# r0 and r2 are the plane and y; r4 to r9 the weights; r10 the start; r11 the multiplier. #}
{% macro outputs_step(count) %}
{% for line in range(3) %}
{% set first, last = "r%d" % (4 + 2 * line), "r%d" % (5 + 2 * line) %}
ldrd r1, r3, {{ "[r0, #%d]" % (2 * line * pitch - 4) if line else "[r0], #4" }}
smlad r12, r1, {{ first }}, {{ "r12" if line else "r10" }}
smlabt r12, r3, {{ last }}, r12
{% if count == 2 %}
smlatb lr, r1, {{ first }}, {{ "lr" if line else "r10" }}
smlad lr, r3, {{ last }}, lr
{% endif %}
{% endfor %}
{% if shift %}
ldr r1, [sp]
{% elif not nudge %}
ldrd r1, r3, [sp]
{% endif %}
{% for sum in ("r12", "lr")[:count] %}
{% if nudge and not shift %}
ldrd r1, r3, [sp]
{% endif %}
{% if nudge and not shift %}
cmp {{ sum }}, #0
it lt
sublt r1, r1, #{{ nudge }}
{{ asm.rescale(sum, "r11", "r1", "r3", "", dict(e, nudge=0)) }}
{% else %}
{{ asm.rescale(sum, "r11", "r1", "r3", "r3", e) }}
{% endif %}
{% if y_step.along * size < 256 %}
str{{ "bh"[size - 1] }} {{ sum }}, [r2], #{{ y_step.along * size }}
{% else %}
str{{ "bh"[size - 1] }} {{ sum }}, [r2, #{{ 0 if far else loop.index0 * y_step.along * size }}]
{% if far or loop.last %}
{{ asm.add("r2", "r2", (1 if far else count) * y_step.along * size, sum) }}
{% endif %}
{% endif %}
{% endfor %}
{% endmacro %}
{% set far = y_step.along * size > 4095 %}
/* One channel of a 3 x 3 depthwise convolution, from its padded plane. For each line of the
 * kernel the table has the weights (0, 1) and (1, 2); then the start, and the rescaling. */
#if DEMUR_DSP
ASSEMBLY void {{ name }}_plane(const int16_t *plane IN_REGISTER, const int32_t *table IN_REGISTER,
                              {{ code }} *y IN_REGISTER)
{
{% call asm.body() %}
{% set together = 2 if stride.along == 1 else 1 %}
{% set steps = (y.length + together - 1) // together %}
push {r4-r11, lr}
{{ asm.add("lr", "r0", 2 * y.lines * stride.line * pitch, "lr") }}
ldm r1, {r4-r12}
{% if not shift %}
ldr r3, [r1, #36]
{% endif %}
mov r1, r12
push {r1, r3, lr}
1:
{% if y.length >= together %}
.rept {{ y.length // together }}
{{ outputs_step(together) }}
.endr
{% endif %}
{% if y.length % together %}
{{ outputs_step(1) }}
{% endif %}
{{ asm.add("r0", "r0", 2 * stride.line * pitch - 4 * steps, "r1") }}
{% if y_step.line != y.length * y_step.along %}
{{ asm.add("r2", "r2", (y_step.line - y.length * y_step.along) * size, "r1") }}
{% endif %}
ldr r1, [sp, #8]
cmp r0, r1
bne 1b
add sp, #12
pop {r4-r11, pc}
{% endcall %}

}
#else
APART void {{ name }}_plane(const int16_t *plane, const int32_t *table, {{ code }} *y)
{
    int32_t w[9];
    for (int i = 0; i < 3; i++) {
        w[3 * i] = (int16_t)table[2 * i];
        w[3 * i + 1] = table[2 * i] >> 16;
        w[3 * i + 2] = table[2 * i + 1] >> 16;
    }
    for (int32_t line = 0; line < {{ y.lines }}; line++) {
        for (int32_t i = 0; i < {{ y.length }}; i++) {
            const int16_t *const x = plane + line * {{ stride.line * pitch }} + i * {{ stride.along }};
            uint32_t sum = (uint32_t)table[6];
{% for k in range(9) %}
            sum += (uint32_t)(x[{{ k // 3 * pitch + k % 3 }}] * w[{{ k }}]);
{% endfor %}
            y[line * {{ y_step.line }} + i * {{ y_step.along }}] =
                rescale{{ bits }}((int32_t)sum, table[7], table[8], {{ shift or "table[9]" }}, {{ nudge }}, {{ lowest }});
        }
    }
}
#endif

/* y may be x, since each channel is copied to the plane before it is written. */
APART void {{ name }}(const {{ code }} *x, const int32_t *table, int16_t *plane, {{ code }} *y)
{
    for (int32_t i = 0; i < {{ plane_size }}; i++) {
        plane[i] = {{ zero_point }};
    }
    for (int channel = 0; channel < {{ channels }}; channel++) {
        for (int32_t line = 0; line < {{ x.lines }}; line++) {
            const {{ code }} *const from = x + channel + line * {{ x_step.line }};
            int16_t *const to = plane + {{ corner }} + line * {{ pitch }};
            UNROLL(32) for (int32_t i = 0; i < {{ x.length }}; i++) {
                to[i] = from[i * {{ x_step.along }}];
            }
        }
        {{ name }}_plane(plane, table + channel * {{ words }}, y + channel);
    }
}
