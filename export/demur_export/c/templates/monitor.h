/* Watches for drift. Start a monitor with all bytes zero, and keep one for each source of rows. */
typedef struct {
    int16_t averages[{{ NAME }}_COLUMNS][3];
} {{ name }}_monitor;

/* Takes each row in turn, in your own units, with the model's answer to it. Returns 1 while the
 * latest rows differ from the training data, and else 0. Any float is safe to pass, and only its
 * bits are read, so this needs no floating-point arithmetic. */
int {{ name }}_monitor_update({{ name }}_monitor *monitor, const float *features, const {{ name }}_answer *answer);

/* How a column differs now: 0 if it does not, and else a sum of the flags below. */
int {{ name }}_monitor_moved(const {{ name }}_monitor *monitor, int32_t column);

#define {{ NAME }}_MOVED_LOCATION 1 /* its values are higher or lower */
#define {{ NAME }}_MOVED_SPREAD 2   /* they are more or less spread out */
#define {{ NAME }}_MOVED_ABSENCE 4  /* another share of them is missing or out of range */
#define {{ NAME }}_MOVED_RELATION 8 /* they moved against the column that they usually follow */
