/* Attention's two products, for F32 and F16 pages. */
#pragma once

#include "backend/cpu/kernels/attention_tile.h"

enum { PAGE_VECTORS = PAGE_TOKENS / LANES, MAX_TILE_VECTORS = 4 };
enum { QUERY_TILE = LANES == 16 ? 12 : FLOAT_TILE };

ALWAYS_INLINE size_t float_bytes(tensor_type type) {
    return type == TYPE_F32 ? 4 : 2;
}

ALWAYS_INLINE vf load_kv(tensor_type type, const uint8_t *head, size_t index) {
    const uint8_t *at = head + index * float_bytes(type);
    return type == TYPE_F32 ? load_f(at) : load_f16(at);
}

ALWAYS_INLINE void store_floats(tensor_type type, bool is_key, const float *x, size_t size,
                                size_t place, uint8_t *head) {
    uint16_t halves[MAX_KEY_SIZE];
    for (size_t at = 0; type == TYPE_F16 && at < size; at += LANES)
        store_f16(halves + at, load_some(x + at, size - at));
    const uint8_t *from = type == TYPE_F16 ? (const uint8_t *)halves : (const uint8_t *)x;
    size_t bytes = float_bytes(type);
    if (is_key)
        scatter(from, size, bytes, PAGE_TOKENS * bytes, head + place * bytes);
    else
        memcpy(head + place * size * bytes, from, size * bytes);
}

/* With few rows, a wider tile gives enough separate sums to hide the latency. */
ALWAYS_INLINE int tile_vectors(int rows) {
    return MIN(PAGE_VECTORS, rows <= 2 ? MAX_TILE_VECTORS : 2);
}

ALWAYS_INLINE void add_outer_product(int rows, int vectors, const float *left, size_t stride,
                                     const vf *right, vf (*sums)[MAX_TILE_VECTORS]) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        vf factor = splat_f(left[r * stride]);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[r][v] = fma_f(factor, right[v], sums[r][v]);
            IN_REGISTER(sums[r][v]);
        }
    }
}

ALWAYS_INLINE void score_floats(tensor_type type, int rows, const page_tile *tile) {
    const attention_segment *segment = tile->segment;
    size_t size = segment->key_size;
    int vectors = tile_vectors(rows);
    for (size_t place = 0; place < PAGE_TOKENS; place += vectors * LANES) {
        vf sums[QUERY_TILE][MAX_TILE_VECTORS], key[MAX_TILE_VECTORS];
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < vectors; v++) sums[r][v] = (vf){0};
        }
        const float *queries = segment->queries + tile->first_row * QUERY_STRIDE;
        const uint8_t *keys = tile->data + place * float_bytes(type);
        const uint8_t *ahead = tile->ahead + place * size * float_bytes(type);
        for (size_t d = 0; d < size; d++) {
            __builtin_prefetch(ahead + d * vectors * LANES * float_bytes(type));
            UNROLL
            for (int v = 0; v < vectors; v++)
                key[v] = load_kv(type, keys, d * PAGE_TOKENS + v * LANES);
            add_outer_product(rows, vectors, queries + d, QUERY_STRIDE, key, sums);
        }
        float *scores = tile_scores(tile) + place;
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                store_f(scores + r * SCORES_STRIDE + v * LANES, sums[r][v]);
        }
    }
}

/* Adds to `vectors` vectors of each row's values, from `column`; `lanes` cuts the last one short.
 */
ALWAYS_INLINE void weigh_columns(tensor_type type, int rows, int vectors, size_t column,
                                 size_t lanes, const page_tile *tile) {
    const attention_segment *segment = tile->segment;
    int page_start = tile->page * PAGE_TOKENS;
    size_t first = MAX(segment->whole.first - page_start, 0);
    size_t end = MIN(segment->whole.end - page_start, PAGE_TOKENS);
    size_t size = segment->value_size, element = float_bytes(type);
    size_t stride = tile->stride, sums_stride = partial_bytes(size) / sizeof(float);
    const float *weights = tile_scores(tile);
    const uint8_t *from = tile->data + (first * stride + column) * element;
    const uint8_t *ahead = tile->ahead + column * PAGE_TOKENS * element;
    float *out = partial_of(segment, tile->first_row)->values + column;
    vf sums[QUERY_TILE][MAX_TILE_VECTORS], value[MAX_TILE_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = load_f(out + r * sums_stride + v * LANES);
    }
    for (size_t place = first; place < end; place++, from += stride * element) {
        __builtin_prefetch(ahead + place * vectors * LANES * element);
        if (lanes < LANES) {
            uint8_t padded[sizeof(vf)] = {0};
            memcpy(padded, from, lanes * element);
            value[0] = load_kv(type, padded, 0);
        }
        UNROLL
        for (int v = 0; v < vectors && lanes == LANES; v++)
            value[v] = load_kv(type, from, v * LANES);
        add_outer_product(rows, vectors, weights + place, SCORES_STRIDE, value, sums);
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++) store_f(out + r * sums_stride + v * LANES, sums[r][v]);
    }
}

ALWAYS_INLINE void weigh_floats(tensor_type type, int rows, const page_tile *tile) {
    size_t size = tile->segment->value_size, column = 0, width = tile_vectors(rows) * LANES;
    for (; column + width <= size; column += width)
        weigh_columns(type, rows, tile_vectors(rows), column, LANES, tile);
    for (; column + LANES <= size; column += LANES)
        weigh_columns(type, rows, 1, column, LANES, tile);
    if (column < size) weigh_columns(type, rows, 1, column, (size - column) % LANES, tile);
}

TILE_KERNELS(score_f32, QUERY_TILE, score_floats(TYPE_F32, rows, tile));
TILE_KERNELS(score_f16, QUERY_TILE, score_floats(TYPE_F16, rows, tile));
TILE_KERNELS(weigh_f32, QUERY_TILE, weigh_floats(TYPE_F32, rows, tile));
TILE_KERNELS(weigh_f16, QUERY_TILE, weigh_floats(TYPE_F16, rows, tile));
