/* The unit of attention's two products: some query rows against one page. */
#pragma once

#include "backend/cpu/kernels/vector_math.h"

typedef struct {
    const attention_segment *segment;
    size_t first_row;
    int page;
    size_t stride;        /* for values in floats: from one place to the next */
    const uint8_t *data;  /* the page's keys or values */
    const uint8_t *ahead; /* bytes to fetch into the cache meanwhile, as many as are read */
    const struct value_steps *steps; /* for Q8_0 values */
} page_tile;

typedef struct {
    size_t rows;
    void (*run)(const page_tile *tile);
} tile_kernel;

/* Defines `name`, a list of kernels from the tallest down to one row. `call` uses `rows` and
 * `tile`. */
// clang-format off
#define TILE_KERNEL(name, height, call) \
    static void name(const page_tile *tile) { enum { rows = (height) }; call; }
#define TILE_ROW(name, tallest, height) \
    {MIN(tallest, height), (tallest) > (height) ? name##_##height : name##_tall}
#define TILE_KERNELS(name, tallest, call)                                                          \
    TILE_KERNEL(name##_tall, tallest, call) TILE_KERNEL(name##_8, MIN(tallest, 8), call)           \
    TILE_KERNEL(name##_4, MIN(tallest, 4), call) TILE_KERNEL(name##_2, 2, call)                    \
    TILE_KERNEL(name##_1, 1, call)                                                                 \
    static const tile_kernel name[] = {{tallest, name##_tall}, TILE_ROW(name, tallest, 8),         \
                                       TILE_ROW(name, tallest, 4), {2, name##_2}, {1, name##_1}}
// clang-format on

ALWAYS_INLINE float *tile_scores(const page_tile *tile) {
    return tile->segment->scores + tile->first_row * SCORES_STRIDE + tile->page * PAGE_TOKENS;
}

ALWAYS_INLINE attention_partial *partial_of(const attention_segment *segment, size_t row) {
    return (attention_partial *)(segment->partials + row * partial_bytes(segment->value_size));
}

ALWAYS_INLINE int first_page(const attention_segment *segment) {
    return segment->whole.first / PAGE_TOKENS;
}

ALWAYS_INLINE int end_page(const attention_segment *segment) {
    return (segment->whole.end + PAGE_TOKENS - 1) / PAGE_TOKENS;
}

ALWAYS_INLINE vi within(token_span span, int first_place) {
    vi place = lane_numbers() + first_place;
    return (place >= span.first) & (place < span.end);
}

ALWAYS_INLINE void scatter(const void *from, size_t count, size_t bytes, size_t stride,
                           uint8_t *to) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * stride, (const uint8_t *)from + i * bytes, bytes);
}
