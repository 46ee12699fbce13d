/* Multiplies up to three rows of inputs with tiles of two outputs. x is [pairs][rows][2 inputs].
 * A tile of the table holds the words that start its sums, then its weights, then for each output
 * a multiplier, an offset, and a shift unless all share one. A word holds two inputs' weights:
 *   WIDE    has a word for each output, of 16-bit weights;
 *   PACKED  has one word, whose halves are 256 * (first output's weight) + (second's);
 *   LONG    is the same, but its first sum starts from 64 bits. */
enum { WIDE, PACKED, LONG };

/* One tile's sums, as [2 outputs][rows], shifted for rescaling. Unsigned parts may wrap. */
SPECIALISED void tile_sums(const int16_t *x, const int32_t *tile, int form, int rows, int pairs,
                           int left, int32_t sums[2][3])
{
    const int32_t *word = tile + (form == LONG ? 3 : 2);
    uint32_t a0 = 0, a1 = 0, a2 = 0, b0 = 0, b1 = 0, b2 = 0;
    for (const int16_t *const end = x + 2 * rows * pairs; x != end; x += 2 * rows) {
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
