{% set ones = "0x01010101u" if bits == 8 else "0x00010001u" %}
#ifndef TOP
#define TOP 0
#define TOP_OR_BOTTOM 1
#endif

/* Whether any code is the highest there is, or with `bottom` the lowest. Its value may then be
 * larger than it says. */
SPECIALISED int at_limit{{ bits }}(const int{{ bits }}_t *x, int32_t count, int bottom)
{
    int32_t i = 0;
    int found = 0;
#if DEMUR_DSP
    /* A word at a time: adding 1 to the highest code, and only to that, sets a clear sign bit. */
    const uint32_t signs = {{ ones }} << {{ bits - 1 }};
    uint32_t turned = 0;
    UNROLL(8) for (; i < count - count % {{ 32 // bits }}; i += {{ 32 // bits }}) {
        uint32_t word, next;
        memcpy(&word, x + i, sizeof word);
        __asm__("uadd{{ bits }} %0, %1, %2" : "=r"(next) : "r"(word), "r"({{ ones }}));
        turned |= next & ~word;
        if (bottom) {
            __asm__("usub{{ bits }} %0, %1, %2" : "=r"(next) : "r"(word), "r"({{ ones }}));
            turned |= word & ~next;
        }
    }
    found = (turned & signs) != 0;
#endif
    /* Unsigned codes are quicker to load on a Cortex-M0. */
    const uint{{ bits }}_t *next = (const uint{{ bits }}_t *)x + i, *const end = next + (count - i);
    for (; next != end; next++) {
        if (*next == INT{{ bits }}_MAX || (bottom && *next == INT{{ bits }}_MAX + 1u)) {
            return 1;
        }
    }
    return found;
}
{% if shared %}

APART int shared_at_limit{{ bits }}(const int{{ bits }}_t *x, int32_t count, int bottom)
{
    return at_limit{{ bits }}(x, count, bottom);
}
{% endif %}
