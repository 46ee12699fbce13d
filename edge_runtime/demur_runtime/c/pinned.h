/* A frozen sensor repeats one value, and a saturated one stays at the end of its range. Either
 * way, many of a window's readings equal its highest or its lowest. */

#ifndef DEMUR_PINNED_H
#define DEMUR_PINNED_H

/* Whether more than `most` readings of a channel do. They lie `channels` floats apart. */
DEMUR_TEST int32_t demur_is_pinned(const float *first, int32_t readings, int32_t channels,
                                   int32_t most)
{
    int32_t lowest = INT32_MAX, highest = INT32_MIN, at_lowest = 0, at_highest = 0;
    for (int32_t i = 0; i < readings; i++) {
        const int32_t rank = demur_rank(first + i * channels);
        if (demur_is_nan(first + i * channels)) return 0;
        at_lowest = rank < lowest ? 1 : at_lowest + (rank == lowest);
        at_highest = rank > highest ? 1 : at_highest + (rank == highest);
        lowest = rank < lowest ? rank : lowest;
        highest = rank > highest ? rank : highest;
    }
    return at_lowest > most || at_highest > most;
}

#endif
