{% import "assembly.h" as asm %}
{% set code = "int%d_t" % bits %}
{% if bits == 8 %}
#if DEMUR_DSP
{% for count in (4, 16) %}
ASSEMBLY void widen_by{{ count }}(const int8_t *a IN_REGISTER, const int8_t *b IN_REGISTER,
                        const int8_t *c IN_REGISTER, int16_t *patch IN_REGISTER,
                        const int16_t *end IN_REGISTER)
{
{% call asm.body() %}
ldr r12, [sp]
push {r4-r8, lr}
1:
.rept {{ count // 4 }}
ldr r4, [r0], #4
ldr r5, [r1], #4
ldr r6, [r2], #4
sxtb16 r7, r4, ror #8
sxtb16 r8, r5, ror #8
sxtb16 lr, r6, ror #8
sxtb16 r4, r4
sxtb16 r5, r5
sxtb16 r6, r6
stm r3!, {r4-r8, lr}
.endr
cmp r3, r12
bne 1b
pop {r4-r8, pc}
{% endcall %}

}

{% endfor %}
#endif

{% endif %}
/* Copies `count` codes of each of up to three rows to a patch of [pairs][rows][2 inputs], from the
 * input `first` on.{{ " With `grouped`, codes go four at a time, as 0, 2, 1, 3." if bits == 8 else " With `grouped`, both `first` and `count` are even." }} */
SPECIALISED void widen{{ bits }}(const {{ code }} *const *x, int rows, int first, int count, int grouped,
                        int16_t *patch)
{
#if DEMUR_DSP
{% if bits == 8 %}
    if (grouped && rows == 3) {
        (count % 16 == 0 ? widen_by16 : widen_by4)(x[0], x[1], x[2], patch + 3 * first,
                                                   patch + 3 * (first + count));
        return;
    }
{% endif %}
    if (grouped) {
        UNROLL({{ bits // 4 }}) for (int i = 0; i < count; i += {{ 32 // bits }}) {
            UNROLL(3) for (int row = 0; row < rows; row++) {
                int16_t *const to = patch + (first + i) * rows + 2 * row;
                int32_t word;
                memcpy(&word, x[row] + i, sizeof word);
{% if bits == 8 %}
                int32_t odd;
                __asm__("sxtb16 %0, %1, ror #8" : "=r"(odd) : "r"(word));
                __asm__("sxtb16 %0, %0" : "+r"(word));
                memcpy(to + 2 * rows, &odd, sizeof odd);
{% endif %}
                memcpy(to, &word, sizeof word);
            }
        }
        return;
    }
#endif
    UNROLL(3) for (int row = 0; row < rows; row++) {
        const {{ code }} *const from = x[row];
        int16_t *to = patch + first / 2 * 2 * rows + 2 * row;
        int i = 0;
{% if bits == 8 %}
        for (; grouped && i < count; i += 4, to += 4 * rows) {
            to[0] = from[i];
            to[1] = from[i + 2];
            to[2 * rows] = from[i + 1];
            to[2 * rows + 1] = from[i + 3];
        }
{% endif %}
        if (!grouped && first % 2) {
            to[1] = from[i++];
            to += 2 * rows;
        }
        UNROLL(5) for (; i + 1 < count; i += 2, to += 2 * rows) {
            to[0] = from[i];
            to[1] = from[i + 1];
        }
        if (i < count) {
            to[0] = from[i];
            to[1] = 0;
        }
    }
}

SPECIALISED void widen_row{{ bits }}(const {{ code }} *x, int count, int16_t *row)
{
    const int grouped = count - count % {{ 32 // bits }};
    const {{ code }} *const rest = x + grouped;
    widen{{ bits }}(&x, 1, 0, grouped, 1, row);
    widen{{ bits }}(&rest, 1, grouped, count - grouped, 0, row);
}
{% if shared %}

APART void shared_widen_row{{ bits }}(const {{ code }} *x, int count, int16_t *row)
{
    widen_row{{ bits }}(x, count, row);
}
{% endif %}
