{% import "assembly.h" as asm %}
/* A dense layer whose inputs are mostly at their zero point. The pairs of inputs that are not are
 * listed, and only their weights are read. Weights are [pairs][tiles], and each word holds
 * 256 * (first output's weight) + (second's) for both inputs. A tile's sums are three words: the
 * 64 bits of the products with those halfwords, and the second output's sum. */

#define LISTED 32 /* pairs that are multiplied at once */

typedef struct {
    const int32_t *weights, *start;
    int32_t *sums;
    int32_t tiles, offset, count;
    int32_t list[2 * LISTED + 2]; /* two inputs, and the offset of their weights in bytes */
} sparse_layer;

/* sums = start + products, for three tiles at a time. An offset of -1 ends the list. */
#if DEMUR_DSP
ASSEMBLY void multiply_listed(sparse_layer *layer IN_REGISTER)
{
{% call asm.body() %}
push {r4-r11, lr}
ldm r0, {r1-r4}
add r4, r1, r4, lsl #2
adds r0, #24
push {r0, r2, r3, r4}
1:
ldrd r0, r2, [sp]
ldm r2!, {r4-r12}
str r2, [sp, #4]
b 3f
2:
ldr lr, [r3, #8]
smlald r10, r11, r2, lr
sxtb16 lr, lr
smlad r12, r2, lr, r12
ldm r3, {r3, lr}
smlald r4, r5, r2, r3
sxtb16 r3, r3
smlad r6, r2, r3, r6
smlald r7, r8, r2, lr
sxtb16 lr, lr
smlad r9, r2, lr, r9
3:
ldm r0!, {r2, r3}
adds r3, r3, r1
bcc 2b
ldrd r2, r3, [sp, #8]
stm r2!, {r4-r12}
str r2, [sp, #8]
adds r1, #12
cmp r1, r3
bne 1b
add sp, #16
pop {r4-r11, pc}
{% endcall %}

}
#else
APART void multiply_listed(sparse_layer *layer)
{
    for (int32_t tile = 0; tile < layer->tiles; tile++) {
        const int32_t *const start = layer->start + 3 * tile;
        const char *const weights = (const char *)(layer->weights + tile);
        uint32_t first = first_sum(start), second = (uint32_t)start[2];
        for (const int32_t *entry = layer->list; entry[1] >= 0; entry += 2) {
            const int32_t word = *(const int32_t *)(const void *)(weights + entry[1]);
            const int32_t x0 = (int16_t)entry[0], w0 = (int8_t)word;
            first += (uint32_t)(x0 * (((int16_t)word - w0) >> 8));
            second += (uint32_t)(x0 * w0);
            const int32_t x1 = entry[0] >> 16, w1 = (int8_t)(word >> 16);
            first += (uint32_t)(x1 * (((word >> 16) - w1) >> 8));
            second += (uint32_t)(x1 * w1);
        }
        first += (uint32_t)((int32_t)second >> 8);
        layer->sums[3 * tile] = (int32_t)(first << 8); /* the bits that first_sum reads */
        layer->sums[3 * tile + 1] = (int32_t)(first >> 24);
        layer->sums[3 * tile + 2] = (int32_t)second;
    }
}
#endif

SPECIALISED void begin_sparse(sparse_layer *layer, const int32_t *weights, const int32_t *start,
                              int32_t tiles, int32_t *sums)
{
    layer->weights = weights;
    layer->start = start;
    layer->sums = sums;
    layer->tiles = tiles;
    layer->offset = layer->count = 0;
}

SPECIALISED void flush_sparse(sparse_layer *layer, int32_t *end)
{
    end[0] = 0;
    end[1] = -1;
    multiply_listed(layer);
    layer->start = layer->sums;
}
