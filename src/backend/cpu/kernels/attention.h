/* Attention over one segment, as two small matrix products around a softmax. */
#pragma once

#include "backend/cpu/kernels/vector_math.h"

enum { PAGE_VECTORS = PAGE_TOKENS / LANES, MAX_TILE_VECTORS = 4 };

ALWAYS_INLINE size_t kv_element_bytes(tensor_type type) {
    return type == TYPE_F32 ? 4 : type == TYPE_F16 ? 2 : 1;
}

ALWAYS_INLINE vf load_kv(tensor_type type, const uint8_t *head, size_t index) {
    const uint8_t *at = head + index * kv_element_bytes(type);
    return type == TYPE_F32 ? load_f(at) : type == TYPE_F16 ? load_f16(at) : to_float(load_i8(at));
}

ALWAYS_INLINE void scatter(const void *from, size_t count, size_t bytes, size_t stride,
                           uint8_t *to) {
    if (stride == 1) memcpy(to, from, count * bytes);
    for (size_t i = 0; i < count && stride > 1; i++)
        memcpy(to + i * stride * bytes, (const uint8_t *)from + i * bytes, bytes);
}

static void store_kv(tensor_type type, bool is_key, const float *x, size_t size, size_t place,
                     uint8_t *head) {
    size_t stride = is_key ? PAGE_TOKENS : 1;
    uint8_t *first = head + (is_key ? place : place * size) * kv_element_bytes(type);
    uint16_t halves[MAX_HEAD_SIZE];
    if (type == TYPE_F32) {
        scatter(x, size, 4, stride, first);
    } else if (type == TYPE_F16) {
        for (size_t at = 0; at < size; at += LANES)
            store_f16(halves + at, load_some(x + at, size - at));
        scatter(halves, size, 2, stride, first);
    } else {
        int8_t codes[MAX_HEAD_SIZE];
        size_t blocks = size / KV_BLOCK;
        for (size_t b = 0; b < blocks; b++)
            halves[b] =
                f32_to_f16(round_to_bytes(x + b * KV_BLOCK, KV_BLOCK, codes + b * KV_BLOCK));
        scatter(codes, blocks * KV_BLOCK, 1, stride, first);
        scatter(halves, blocks, 2, stride,
                head + size * PAGE_TOKENS + 2 * (is_key ? place : place * blocks));
    }
}

/* Some query rows against one page. */
typedef struct {
    const attention_segment *segment;
    size_t first_row;
    int page;
    const uint8_t *ahead; /* bytes to fetch into the cache meanwhile, as many as are read */
    const float *value_scales;
} page_tile;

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
        for (int v = 0; v < vectors; v++) sums[r][v] = fma_f(factor, right[v], sums[r][v]);
    }
}

ALWAYS_INLINE void score_tile(tensor_type type, int rows, const page_tile *tile) {
    const attention_segment *segment = tile->segment;
    const uint8_t *keys = segment->keys[tile->page], *ahead = tile->ahead;
    size_t size = segment->key_size, query_stride = segment->rows;
    int vectors = tile_vectors(rows);
    for (size_t place = 0; place < PAGE_TOKENS; place += vectors * LANES) {
        vf sums[FLOAT_TILE][MAX_TILE_VECTORS] = {0}, scales[MAX_TILE_VECTORS],
           key[MAX_TILE_VECTORS];
        const float *queries = segment->queries + tile->first_row;
        for (size_t block = 0; block < size; block += KV_BLOCK) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                scales[v] =
                    type != TYPE_Q8_0
                        ? (vf){0}
                        : load_f16(keys + size * PAGE_TOKENS + 2 * (block + place + v * LANES));
            for (size_t d = block; d < MIN(block + KV_BLOCK, size); d++, queries += query_stride) {
                __builtin_prefetch(ahead);
                ahead += vectors * LANES * kv_element_bytes(type);
                UNROLL
                for (int v = 0; v < vectors; v++) {
                    key[v] = load_kv(type, keys, d * PAGE_TOKENS + place + v * LANES);
                    if (type == TYPE_Q8_0) key[v] *= scales[v];
                }
                add_outer_product(rows, vectors, queries, 1, key, sums);
            }
        }
        float *scores =
            segment->scores + tile->first_row * SCORES_STRIDE + tile->page * PAGE_TOKENS + place;
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < vectors; v++)
                store_f(scores + r * SCORES_STRIDE + v * LANES, sums[r][v]);
        }
    }
}

ALWAYS_INLINE attention_partial *partial_of(const attention_segment *segment, size_t row) {
    return (attention_partial *)(segment->partials + row * partial_bytes(segment->value_size));
}

/* Adds to `vectors` vectors of each row's values, from `column`; `lanes` cuts the last one short.
 */
ALWAYS_INLINE void weigh_columns(tensor_type type, int rows, int vectors, size_t column,
                                 size_t lanes, const page_tile *tile) {
    const attention_segment *segment = tile->segment;
    int page_start = tile->page * PAGE_TOKENS;
    size_t first = MAX(segment->whole.first - page_start, 0);
    size_t end = MIN(segment->whole.end - page_start, PAGE_TOKENS);
    size_t size = segment->value_size, element = kv_element_bytes(type);
    size_t sums_stride = partial_bytes(size) / sizeof(float);
    const float *weights = segment->scores + tile->first_row * SCORES_STRIDE + page_start;
    const uint8_t *from = segment->values[tile->page] + (first * size + column) * element;
    const uint8_t *ahead = tile->ahead + column * PAGE_TOKENS * element;
    float *out = partial_of(segment, tile->first_row)->values + column;
    vf sums[FLOAT_TILE][MAX_TILE_VECTORS], value[MAX_TILE_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++) sums[r][v] = load_f(out + r * sums_stride + v * LANES);
    }
    for (size_t place = first; place < end; place++, from += size * element) {
        __builtin_prefetch(ahead + place * vectors * LANES * element);
        if (lanes < LANES) {
            uint8_t padded[sizeof(vf)] = {0};
            memcpy(padded, from, lanes * element);
            value[0] = load_kv(type, padded, 0);
        }
        UNROLL
        for (int v = 0; v < vectors && lanes == LANES; v++) {
            value[v] = load_kv(type, from, v * LANES);
            if (type == TYPE_Q8_0)
                value[v] *= tile->value_scales[place * (size / KV_BLOCK) + column / KV_BLOCK];
        }
        add_outer_product(rows, vectors, weights + place, SCORES_STRIDE, value, sums);
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < vectors; v++) store_f(out + r * sums_stride + v * LANES, sums[r][v]);
    }
}

ALWAYS_INLINE void weigh_tile(tensor_type type, int rows, const page_tile *tile) {
    size_t size = tile->segment->value_size, column = 0, width = tile_vectors(rows) * LANES;
    for (; column + width <= size; column += width)
        weigh_columns(type, rows, tile_vectors(rows), column, LANES, tile);
    if (type == TYPE_Q8_0) return;
    for (; column + LANES <= size; column += LANES)
        weigh_columns(type, rows, 1, column, LANES, tile);
    if (column < size) weigh_columns(type, rows, 1, column, (size - column) % LANES, tile);
}

typedef void tile_kernel(const page_tile *tile);

// clang-format off
#define TILE_KERNEL(name, type, rows) \
    static void name##_##type##_##rows(const page_tile *tile) { name##_tile(TYPE_##type, rows, tile); }
#define TILE_KERNELS(name, type)                                                                \
    TILE_KERNEL(name, type, FLOAT_TILE) TILE_KERNEL(name, type, 4)                              \
    TILE_KERNEL(name, type, 2) TILE_KERNEL(name, type, 1)                                       \
    static tile_kernel *const name##_##type[] = {name##_##type##_FLOAT_TILE, name##_##type##_4, \
                                                 name##_##type##_2, name##_##type##_1};
// clang-format on

static const size_t tile_rows[] = {FLOAT_TILE, 4, 2, 1};
TILE_KERNELS(score, F32)
TILE_KERNELS(score, F16)
TILE_KERNELS(score, Q8_0)
TILE_KERNELS(weigh, F32)
TILE_KERNELS(weigh, F16)
TILE_KERNELS(weigh, Q8_0)

static void run_tiles(tile_kernel *const *kernels, page_tile *tile) {
    tile->first_row = 0;
    for (size_t k = 0; k < COUNT_OF(tile_rows); k++)
        for (; tile->first_row + tile_rows[k] <= tile->segment->rows;
             tile->first_row += tile_rows[k])
            kernels[k](tile);
}

/* Turns a row's scores into exp(score - top), with zeros where it does not see. */
static void soften(const attention_segment *segment, size_t row) {
    float *scores = segment->scores + row * SCORES_STRIDE;
    token_span span = segment->spans[row];
    int first = segment->whole.first / LANES * LANES, end = segment->whole.end;
    float cap = segment->soft_cap;
    vf top = splat_f(-INFINITY), total = {0};
    for (int at = first; at < end; at += LANES) {
        vf score = load_f(scores + at);
        if (cap != 0) score = cap * tanh_f(score / cap);
        if (at < span.first || at + LANES > span.end) {
            vi place = lane_numbers() + at;
            score = select_f((place >= span.first) & (place < span.end), score, splat_f(-INFINITY));
        }
        store_f(scores + at, score);
        top = max_f(score, top);
    }
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2)
        top = max_f(top, (vf)swap_lanes((vi)top, distance));
    if (span.first >= span.end) top = (vf){0};
    for (int at = first; at < end; at += LANES) {
        vf weight = exp_f(load_f(scores + at) - top);
        store_f(scores + at, weight);
        total += weight;
    }
    attention_partial *partial = partial_of(segment, row);
    partial->top = top[0];
    partial->total = sum_of_lanes(total);
    for (size_t at = 0; at < segment->value_size; at += LANES)
        store_f(partial->values + at, (vf){0});
}

static void attend(const attention_segment *segment) {
    tensor_type key_type = segment->key_type, value_type = segment->value_type;
    int first = segment->whole.first / PAGE_TOKENS, last = (segment->whole.end - 1) / PAGE_TOKENS;
    float scales[PAGE_TOKENS * MAX_HEAD_SIZE / KV_BLOCK];
    page_tile tile = {.segment = segment, .value_scales = scales};
    for (tile.page = first; tile.page <= last; tile.page++) {
        tile.ahead = tile.page < last ? segment->keys[tile.page + 1] : segment->values[first];
        run_tiles(key_type == TYPE_F32   ? score_F32
                  : key_type == TYPE_F16 ? score_F16
                                         : score_Q8_0,
                  &tile);
    }
    for (size_t row = 0; row < segment->rows; row++) soften(segment, row);
    for (tile.page = first; tile.page <= last; tile.page++) {
        tile.ahead = tile.page < last ? segment->values[tile.page + 1] : segment->following;
        const uint8_t *halves = segment->values[tile.page] + segment->value_size * PAGE_TOKENS;
        for (size_t at = 0; value_type == TYPE_Q8_0 && at < segment->value_size; at += LANES)
            store_f(scales + at, load_f16(halves + 2 * at));
        run_tiles(value_type == TYPE_F32   ? weigh_F32
                  : value_type == TYPE_F16 ? weigh_F16
                                           : weigh_Q8_0,
                  &tile);
    }
}

static void merge(attention_partial *into, const attention_partial *next, size_t value_size) {
    if (next->total == 0) return;
    if (into->total == 0) {
        memcpy(into, next, partial_bytes(value_size));
        return;
    }
    bool rises = next->top > into->top;
    float shrink = exp_f(splat_f(rises ? into->top - next->top : next->top - into->top))[0];
    const attention_partial *lower = rises ? into : next, *higher = rises ? next : into;
    for (size_t at = 0; at < value_size; at += LANES)
        store_f(into->values + at,
                fma_f(load_f(lower->values + at), splat_f(shrink), load_f(higher->values + at)));
    into->total = lower->total * shrink + higher->total;
    into->top = higher->top;
}
