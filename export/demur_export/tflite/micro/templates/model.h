/* {{ file }} for TFLite Micro, written by demur.
 *
 *     alignas(16) static uint8_t arena[{{ NAME }}_ARENA_BYTES];
 *     static tflite::MicroMutableOpResolver<{{ NAME }}_OPERATIONS> resolver;
 *     {{ name }}_register(resolver);
 *     static tflite::MicroInterpreter interpreter(
 *         tflite::GetModel({{ name }}_data), resolver, arena, sizeof arena);
 *     interpreter.AllocateTensors();
 *
 * Then run {{ name }}_selftest.h once on your board.
 */

#ifndef {{ NAME }}_H
#define {{ NAME }}_H

{% if model_id %}
/* The same in every export of this model, and in `Predictor.model_id`. */
#define {{ NAME }}_ID "{{ model_id }}"

{% endif %}
#define {{ NAME }}_BYTES {{ size }}
#define {{ NAME }}_OPERATIONS {{ operators | length }}

{% if arena is none %}
/* The arena was NOT measured, since the export ran without the Python package tflite-micro.
 * Export again with it, or define {{ NAME }}_ARENA_BYTES yourself: start large, and
 * read interpreter.arena_used_bytes(). */
{% else %}
/* Measured: the model ran in this arena on a 64-bit host, with the reference kernels. A 32-bit
 * chip needs less for pointers, and optimised kernels may need more for scratch buffers. */
#ifndef {{ NAME }}_ARENA_BYTES
#define {{ NAME }}_ARENA_BYTES {{ arena }}
#endif
{% endif %}

{% include "ports.h" %}

#ifdef __cplusplus
/* Returns whether the resolver took every operation. */
template <typename Resolver> bool {{ name }}_register(Resolver &resolver)
{
    int failures = 0;
{% for operator in operators %}
    failures += resolver.Add{{ operator }}() != 0;
{% endfor %}
    return failures == 0;
}

extern "C" {
#endif

extern const unsigned char {{ name }}_data[{{ NAME }}_BYTES];

#ifdef __cplusplus
}
#endif

#endif
