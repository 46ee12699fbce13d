{% set code = "int%d_t" % bits %}
APART void add_sparse{{ bits }}(sparse_layer *layer, const {{ code }} *x, int32_t count, int32_t zero)
{
    const {{ code }} *const last = x + (count - count % 2);
    const int32_t step = 4 * layer->tiles;
    int32_t offset = layer->offset, *entry = layer->list + layer->count;
    for (; x != last; x += 2, offset += step) {
#if DEMUR_DSP
        uint{{ 2 * bits }}_t both;
        memcpy(&both, x, sizeof both);
        if (DEMUR_SKIP_ZEROS && both == (uint{{ bits }}_t)zero * {{ "0x101u" if bits == 8 else "0x10001u" }}) continue;
#else
        if (DEMUR_SKIP_ZEROS && x[0] == zero && x[1] == zero) continue;
#endif
        *entry++ = (int32_t)((uint16_t)(x[0] - zero) | (uint32_t)(x[1] - zero) << 16);
        *entry++ = offset;
        if (entry >= layer->list + 2 * LISTED - 2) {
            flush_sparse(layer, entry);
            entry = layer->list;
        }
    }
    if (count % 2) {
        *entry++ = (uint16_t)(x[0] - zero);
        *entry++ = offset;
        offset += step;
    }
    if (entry >= layer->list + 2 * LISTED - 2) {
        flush_sparse(layer, entry);
        entry = layer->list;
    }
    layer->offset = offset;
    layer->count = (int32_t)(entry - layer->list);
}

/* A record is a multiplier, then an offset if `offset` is 0, and a shift if `shift` is. */
SPECIALISED void end_sparse{{ bits }}(sparse_layer *layer, const int32_t *record, int outputs, int left,
                             int32_t offset, int shift, int32_t nudge, int32_t lowest,
                             {{ code }} *y)
{
    const int32_t *sums = layer->sums;
    flush_sparse(layer, layer->list + layer->count);
    for (int i = 0; i < outputs; i += 2, sums += 3) {
        UNROLL(2) for (int j = 0; j < 2; j++, record += 1 + !offset + !shift) {
            const int32_t sum = (int32_t)((j ? (uint32_t)sums[2] : first_sum(sums)) << left);
            if (outputs % 2 == 0 || i + j < outputs) {
                *y++ = rescale{{ bits }}(sum, record[0], offset ? offset : record[1],
                                 shift ? shift : record[2], nudge, lowest);
            }
        }
    }
}
