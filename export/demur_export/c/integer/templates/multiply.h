{% import "assembly.h" as asm %}
{% set code, size = "int%d_t" % bits, bits // 8 %}
{% set e = {"bits": bits, "lowest": lowest, "shift": shift, "nudge": nudge} %}
{% set record, second = 1 if offset else 2 if shift else 3, 1 if outputs > 1 else 0 %}
{# r0 to r2 are x, the table and y. The sums take the highest registers, and loads the others. #}
{% set registers = ["r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "lr"] %}
{% set each = 3 if form == "long" else 2 %}
{% set free = registers[:-each * pixels] %}
{# Over many inputs, one more register for weights repays keeping y on the stack. #}
{% set y_on_stack = form != "wide" and pixels > 1 and pairs >= 32 %}
{% set loaded = ["r2"] + free if y_on_stack else free %}
{% set sums = registers[-each * pixels:] | batch(each) | list %}
{% set per_pair = 2 if form == "wide" else 1 %}
{% set at_once = [free | length // (pixels + per_pair), 1 if form == "wide" else loaded | length - pixels if pixels > 1 else 1] | max %}
{% macro pairs_step(count, first=False) %}
{% set w, x = loaded[:count * per_pair], loaded[count * per_pair:] %}
{% set together = x | length >= count * pixels %}
{{ asm.load("r1", w) }}
{% for pair in range(count) %}
{% if pair == 0 or not together %}
{{ asm.load("r0", x[:count * pixels if together else pixels]) }}
{% endif %}
{% for output in (0, 1) %}
{% set weight = w[2 * pair + output] if form == "wide" else w[pair] %}
{% if output and form != "wide" %}
sxtb16 {{ weight }}, {{ weight }}
{% endif %}
{% for pixel in range(pixels) | reverse %}
{% set own, inputs = sums[pixel], x[(pair * pixels if together else 0) + pixel] %}
{% set before = sums[0] if first and pair == 0 and form != "long" else own %}
{% if form == "long" and not output %}
smlald {{ own[0] }}, {{ own[1] }}, {{ inputs }}, {{ weight }}
{% else %}
smlad {{ own[-output] }}, {{ inputs }}, {{ weight }}, {{ before[-output] }}
{% endif %}
{% endfor %}
{% endfor %}
{% endfor %}
{% endmacro %}
/* {{ 2 * pairs }} inputs to {{ outputs }} outputs, for {{ pixels }} row{{ "s whose outputs lie %d apart" % stride if pixels > 1 }}. */
#if DEMUR_DSP
ASSEMBLY void {{ name }}_tiles(const int16_t *x IN_REGISTER, const int32_t *table IN_REGISTER,
                              {{ code }} *y IN_REGISTER, int tiles IN_REGISTER)
{
{% call asm.body() %}
{% set loops = pairs > 1.5 * unrolled_pairs %}
{# Without a loop, the first step also hands the sums' start from the first row to the others. #}
{% set opening = 0 if loops else [at_once, pairs] | min %}
{% set steps, rest = (pairs - opening) // at_once, (pairs - opening) % at_once %}
{% set turns = (steps * at_once + unrolled_pairs - 1) // unrolled_pairs if loops else 0 %}
{% set unrolled = steps // turns if loops else 0 %}
add r3, r2, r3, lsl #{{ size }}
{% if loops %}
{{ asm.add("r12", "r0", 4 * pixels * turns * unrolled * at_once, "r12") }}
{% endif %}
push {r4-r11, lr}
push {r0, r3, r12}
{{ "sub sp, #8" if y_on_stack }}
1:
{{ "str r2, [sp]" if y_on_stack }}
{% if form == "long" or loops %}
{% for own in sums[1:] %}
ldm r1, { {{- own | join(", ") -}} }
{% endfor %}
{% endif %}
{{ asm.load("r1", sums[0]) }}
{% if not loops %}
{{ pairs_step(opening, first=True) }}
{% else %}
2:
.rept {{ unrolled }}
{{ pairs_step(at_once) }}
.endr
ldr r3, [sp, #{{ 16 if y_on_stack else 8 }}]
cmp r0, r3
bne 2b
{% endif %}
{% if steps > turns * unrolled %}
.rept {{ steps - turns * unrolled }}
{{ pairs_step(at_once) }}
.endr
{% endif %}
{% if rest %}
{{ pairs_step(rest) }}
{% endif %}
{{ "ldr r2, [sp]" if y_on_stack }}
{% set together = free | length > 2 * record %}
{{ "mov %s, #%d" % (free[2], offset) if offset }}
{% for output in (0, 1) %}
{% set numbers = free[record * output if together else 0:] %}
{% if output == 0 or not together %}
{{ asm.load("r1", free[:2 * record if together else record]) }}
{% endif %}
{% for own in sums %}
{% set sum = own[-output] %}
{% if form == "long" and not output %}
lsrs {{ sum }}, {{ sum }}, #8
orr {{ sum }}, {{ sum }}, {{ own[1] }}, lsl #24
sub {{ sum }}, {{ sum }}, {{ own[2] }}, asr #8
{% endif %}
{% if form == "packed" and not output %}
sub {{ sum }}, {{ sum }}, {{ own[1] }}
{% elif left %}
lsl {{ sum }}, {{ sum }}, #{{ left }}
{% endif %}
{{ asm.rescale(sum, numbers[0], free[2] if offset else numbers[1], numbers[2], free[-1], e) }}
{% if loop.first and not output %}
str{{ "bh"[size - 1] }} {{ sum }}, [r2], #{{ 2 * size }}
{% else %}
str{{ "bh"[size - 1] }} {{ sum }}, [r2, #{{ (loop.index0 * stride + output * second - 2) * size }}]
{% endif %}
{% endfor %}
{% endfor %}
ldrd r0, r3, [sp, #{{ 8 if y_on_stack else 0 }}]
cmp r2, r3
bne 1b
add sp, #{{ 20 if y_on_stack else 12 }}
pop {r4-r11, pc}
{% endcall %}

}
#else
APART void {{ name }}_tiles(const int16_t *x, const int32_t *table, {{ code }} *y, int tiles)
{
    for (int tile = 0; tile < tiles; tile++, table += {{ words }}) {
        int32_t sums[2][3];
        tile_sums(x, table, {{ form | upper }}, {{ pixels }}, {{ pairs }}, {{ left }}, sums);
        for (int output = 0; output < {{ 1 + second }}; output++) {
            const int32_t *record = table + {{ words - 2 * record }} + {{ record }} * output;
            for (int row = 0; row < {{ pixels }}; row++) {
                y[row * {{ stride }} + 2 * tile + output] = rescale{{ bits }}(
                    sums[output][row], record[0], {{ offset or "record[1]" }}, {{ shift or "record[2]" }}, {{ nudge }}, {{ lowest }});
            }
        }
    }
}
#endif

static inline void {{ name }}(const int16_t *x, const int32_t *table, {{ code }} *y)
{
    {{ name }}_tiles(x, table, y, {{ [outputs // 2, 1] | max }});
{% if outputs % 2 and second %}
    {{ name }}_tiles(x, table + {{ outputs // 2 * words }}, y + {{ outputs - 2 }}, 1);
{% endif %}
}
