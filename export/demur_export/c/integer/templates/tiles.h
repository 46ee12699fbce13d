{% import "assembly.h" as asm %}
/* Multiplies up to three rows of inputs with tiles of two outputs. x is [pairs][rows][2 inputs].
 * A tile of the table holds the words that start its sums, then its weights, then for each output
 * a multiplier, and the offset and shift that are not shared. A word holds two inputs' weights:
 *   WIDE    has a word for each output, of 16-bit weights;
 *   PACKED  has one word, whose halves are 256 * (first output's weight) + (second's);
 *   LONG    is the same, but its first sum starts from 64 bits. */
enum { WIDE, PACKED, LONG };

#if CORTEX_M0
/* Sums for three rows, as [rows][2 outputs]. They stay in the high registers, which compilers
 * hardly use. */
{% for form in ("wide", "packed") %}
ASSEMBLY void {{ form }}_products(const int16_t *x IN_REGISTER, const int32_t *words IN_REGISTER,
                            const int16_t *end IN_REGISTER, uint32_t *sums IN_REGISTER)
{
{% call asm.body() %}
{% set sums = ["r8", "r9", "r10", "r11", "r12", "lr"] %}
.syntax unified
push {r4-r7, lr}
{% for low in range(4, 8) %}
mov r{{ low }}, r{{ low + 4 }}
{% endfor %}
push {r1-r7}
movs r2, #0
{% for sum in sums %}
mov {{ sum }}, r2
{% endfor %}
1:
{% if form == "wide" %}
ldm r1!, {r5, r7}
sxth r6, r7
asrs r7, r7, #16
sxth r4, r5
asrs r5, r5, #16
{% else %}
ldm r1!, {r5}
sxth r4, r5
sxtb r6, r5
asrs r5, r5, #16
sxtb r7, r5
{% endif %}
{% for first, second in sums | batch(2) %}
{% set row = loop.index0 %}
{% for half in (0, 1) %}
movs r3, #{{ 4 * row + 2 * half }}
ldrsh r2, [r0, r3]
movs r3, r2
muls r3, r{{ 4 + half }}, r3
add {{ first }}, r3
muls r2, r{{ 6 + half }}, r2
add {{ second }}, r2
{% endfor %}
{% endfor %}
adds r0, #12
ldr r2, [sp, #4]
cmp r0, r2
bne 1b
pop {r1-r7}
{% for sum in sums %}
mov r0, {{ sum }}
stm r3!, {r0}
{% endfor %}
{% for low in range(4, 8) %}
mov r{{ low + 4 }}, r{{ low }}
{% endfor %}
pop {r4-r7, pc}
{% endcall %}

}

{% endfor %}
/* The same for one row of packed weights, which it takes apart. */
ASSEMBLY void row_products(const int16_t *x IN_REGISTER, const int32_t *words IN_REGISTER,
                           const int16_t *end IN_REGISTER, uint32_t *sums IN_REGISTER)
{
{% call asm.body() %}
.syntax unified
push {r3-r7, lr}
mov r12, r2
movs r6, #0
movs r7, #0
{# Two pairs in a turn. An odd number starts in the middle. #}
subs r2, r2, r0
lsrs r2, r2, #3
bcs 2f
{% for label in (1, 2) %}
{{ label }}:
ldm r0!, {r2}
ldm r1!, {r3}
sxth r4, r2
sxtb r5, r3
muls r5, r4, r5
adds r7, r5
sxth r5, r3
adds r5, #128
asrs r5, r5, #8
muls r5, r4, r5
adds r6, r5
asrs r2, r2, #16
asrs r3, r3, #16
sxtb r5, r3
muls r5, r2, r5
adds r7, r5
adds r3, #128
asrs r3, r3, #8
muls r3, r2, r3
adds r6, r3
{% endfor %}
cmp r0, r12
bne 1b
pop {r3}
stm r3!, {r6, r7}
pop {r4-r7, pc}
{% endcall %}

}
#endif

/* One tile's sums, as [2 outputs][rows], shifted for rescaling. Unsigned parts may wrap. */
SPECIALISED void tile_sums(const int16_t *x, const int32_t *tile, int form, int rows, int pairs,
                           int left, int32_t sums[2][3])
{
    const int32_t *word = tile + (form == LONG ? 3 : 2);
    uint32_t a0 = 0, a1 = 0, a2 = 0, b0 = 0, b1 = 0, b2 = 0;
    const int16_t *const end = x + 2 * rows * pairs;
#if CORTEX_M0
    if (rows == 3) {
        uint32_t found[6];
        (form == WIDE ? wide_products : packed_products)(x, word, end, found);
        a0 = found[0], b0 = found[1], a1 = found[2], b1 = found[3], a2 = found[4], b2 = found[5];
        x = end;
    } else if (rows == 1 && form != WIDE) {
        uint32_t found[2];
        row_products(x, word, end, found);
        a0 = form == PACKED ? 256 * found[0] + found[1] : found[0], b0 = found[1];
        x = end;
    }
#endif
    for (; x != end; x += 2 * rows) {
        const int32_t first = *word++, second = form == WIDE ? *word++ : first;
        const int32_t v0 = form == WIDE ? (int16_t)second : (int8_t)first;
        const int32_t v1 = form == WIDE ? second >> 16 : (int8_t)(first >> 16);
        const int32_t u0 = (int16_t)first, u1 = first >> 16;
        const int32_t w0 = form == LONG ? (u0 - v0) >> 8 : u0;
        const int32_t w1 = form == LONG ? (u1 - v1) >> 8 : u1;
        a0 += (uint32_t)(x[0] * w0) + (uint32_t)(x[1] * w1);
        b0 += (uint32_t)(x[0] * v0) + (uint32_t)(x[1] * v1);
        if (rows > 1) {
            a1 += (uint32_t)(x[2] * w0) + (uint32_t)(x[3] * w1);
            b1 += (uint32_t)(x[2] * v0) + (uint32_t)(x[3] * v1);
        }
        if (rows > 2) {
            a2 += (uint32_t)(x[4] * w0) + (uint32_t)(x[5] * w1);
            b2 += (uint32_t)(x[4] * v0) + (uint32_t)(x[5] * v1);
        }
    }
    const uint32_t firsts[3] = {a0, a1, a2}, seconds[3] = {b0, b1, b2};
    for (int row = 0; row < rows; row++) {
        const uint32_t a = firsts[row] + (form == LONG ? first_sum(tile) : (uint32_t)tile[0]);
        const uint32_t b = seconds[row] + (uint32_t)tile[form == LONG ? 2 : 1];
        sums[0][row] = (int32_t)(form == PACKED ? a - b : a << left);
        sums[1][row] = (int32_t)(b << left);
    }
}
