{% set window = schema.spatial_shape[0] %}
/* Streaming. The model answers on the last WINDOW readings, once every HOP readings. */
#define {{ NAME }}_WINDOW {{ window }}
#define {{ NAME }}_HOP {{ schema.hop }}

/* One sensor's latest readings. It starts as all zeros, as a static one does. */
typedef struct {
    float readings[{{ NAME }}_WINDOW * {{ NAME }}_COLUMNS];
    long count; /* of the readings held{{ "; below 0 while some are skipped" if schema.hop > window }} */
{% if arena.bytes %}
    {{ name }}_arena arena;
{% endif %}
} {{ name }}_stream;

/* Forgets the readings so far, as after a pause or a change of wearer. */
static inline void {{ name }}_reset({{ name }}_stream *stream)
{
    stream->count = 0;
}

/* Takes one reading of {{ NAME }}_COLUMNS values in the sensor's own units, at the rate of the
 * training log. Returns 1 if that completed a window and filled `answer`, and else 0. After a 1,
 * `stream->readings` is that window until the next call, for the monitor or for your own log. */
static inline int {{ name }}_push({{ name }}_stream *stream, const float *reading, {{ name }}_answer *answer)
{
    if (stream->count == {{ NAME }}_WINDOW) {
        stream->count -= {{ NAME }}_HOP;
        for (long i = 0; i < stream->count * {{ NAME }}_COLUMNS; i++) {
            stream->readings[i] = stream->readings[i + (long){{ NAME }}_HOP * {{ NAME }}_COLUMNS];
        }
    }
    for (long i = 0; i < {{ NAME }}_COLUMNS && stream->count >= 0; i++) {
        stream->readings[stream->count * {{ NAME }}_COLUMNS + i] = reading[i];
    }
    if (++stream->count < {{ NAME }}_WINDOW) {
        return 0;
    }
    {{ predict }}(stream->readings, answer{{ ", &stream->arena" if arena.bytes }});
    return 1;
}
