/* Drawing memory into the caches ahead of its use. No address here need be valid. */
#pragma once

#include "backend/cpu/kernels/vector_types.h"

enum { CACHE_LINE = 64, INTO_L1 = 3, INTO_L2 = 2 };
enum { STREAM_AHEAD = STREAMS == 1 ? 8192 : 4096 / STREAMS };

ALWAYS_INLINE void prefetch_far(const uint8_t *at, size_t bytes) {
    UNROLL
    for (size_t done = 0; done < bytes; done += CACHE_LINE)
        __builtin_prefetch(at + done, 0, INTO_L2);
}

ALWAYS_INLINE void prefetch_near(const uint8_t *at, size_t bytes) {
    UNROLL
    for (size_t done = 0; done < bytes; done += CACHE_LINE)
        __builtin_prefetch(at + done, 0, INTO_L1);
}

/* For each piece of one of the tier's streams, as it is read. */
ALWAYS_INLINE void fetch_along_stream(const uint8_t *at, size_t bytes) {
    UNROLL
    for (size_t done = 0; done < bytes; done += CACHE_LINE)
        __builtin_prefetch(at + done + STREAM_AHEAD, 0, STREAMS == 1 ? INTO_L1 : INTO_L2);
}

/* Makes `call` with `packed.unaided` a constant, so that its loop has no test. Only the tier of the
 * one processor that gains by the hint has both copies. */
#define WITH_FIXED_FETCHING(packed, call)   \
    do {                                    \
        if (BF16_DOT && (packed).unaided) { \
            call;                           \
            break;                          \
        }                                   \
        (packed).unaided = false;           \
        call;                               \
    } while (0)

/* For a tile of packed weights, which reads `bytes` meanwhile. Its step is less if other tiles
 * share the fetching. */
ALWAYS_INLINE void advance_stream(read_ahead *ahead, size_t bytes) {
    size_t half = ceil_div(bytes / 2, CACHE_LINE) * CACHE_LINE;
    prefetch_near(ahead->at, half);
    if (ahead->step > half) prefetch_near(ahead->at + half, bytes - half);
    ahead->at += ahead->step;
}

ALWAYS_INLINE void advance(read_ahead *ahead) {
    size_t done = 0;
    do {
        __builtin_prefetch(ahead->at + done, 0, INTO_L2);
        done += CACHE_LINE;
    } while (done < ahead->step);
    ahead->at += ahead->step;
}

/* A tile's activations come from beyond the L1 cache, in runs too short for the hardware to follow.
 */
ALWAYS_INLINE void fetch_next_tile(int tokens, const uint8_t *const *prepared, size_t offset) {
    prepared = fresh(prepared);
    UNROLL
    for (int t = 0; t < tokens; t++) __builtin_prefetch(prepared[tokens + t] + offset, 0, INTO_L1);
}
