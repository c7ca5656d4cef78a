/* Attention's two products, for Q8_0 pages, in integers. Keys are packed Q8_0 panels, and queries
 * are rounded to bytes like any activations. For the values, each softmax weight times its value's
 * scale is rounded to 15 bits, which over a segment still sums within 32. */
#pragma once

#include "backend/cpu/kernels/attention_tile.h"
#include "backend/cpu/kernels/int_matmul.h"

#define KEY_SCHEME   \
    ((block_scheme){ \
        .block_weights = KV_BLOCK, .group_weights = KV_BLOCK, .code_bits = 8, .code_offset = 128})

enum { MAX_KV_BLOCKS = MAX_HEAD_SIZE / KV_BLOCK, PAGE_PAIRS = PAGE_TOKENS / 2 };

/* An even height, since heads mostly come in pairs. */
enum { BYTE_TILE = INT_TILE / 2 * 2 };

typedef struct value_steps {
    float scales[MAX_KV_BLOCKS][SEGMENT_TOKENS]; /* zero where no row sees */
    float largest[MAX_QUERY_ROWS];               /* of a row's weights times scales */
} value_steps;

static void store_bytes(bool is_key, const float *x, size_t size, size_t place, uint8_t *head) {
    size_t blocks = size / KV_BLOCK, block_bytes = packed_block_size(KEY_SCHEME) * PANEL_ROWS;
    for (size_t b = 0; b < blocks; b++) {
        int8_t codes[KV_BLOCK];
        uint16_t scale = f32_to_f16(round_to_bytes(x + b * KV_BLOCK, KV_BLOCK, codes));
        if (is_key) {
            uint8_t *block = head + (place / PANEL_ROWS * blocks + b) * block_bytes;
            size_t row = place % PANEL_ROWS;
            for (int i = 0; i < KV_BLOCK; i++) codes[i] ^= INT8_MIN;
            memcpy(block + 2 * row, &scale, 2);
            scatter(codes, BUNDLE_QUADS, 4, LINE_BYTES, block + 2 * PANEL_ROWS + 4 * row);
        } else {
            size_t word = place % PAGE_PAIRS * size + b * KV_BLOCK;
            scatter(codes, KV_BLOCK, 1, 2, head + 2 * word + place / PAGE_PAIRS);
            memcpy(head + PAGE_TOKENS * size + 2 * (b * PAGE_TOKENS + place), &scale, 2);
        }
    }
}

ALWAYS_INLINE size_t byte_query_size(size_t key_size) {
    return key_size / KV_BLOCK * prepared_stride(KEY_SCHEME);
}

ALWAYS_INLINE void score_bytes(int rows, const page_tile *tile) {
    block_scheme s = KEY_SCHEME;
    const attention_segment *segment = tile->segment;
    size_t query_size = byte_query_size(segment->key_size),
           block_bytes = packed_block_size(s) * PANEL_ROWS;
    const uint8_t *queries[BYTE_TILE], *keys = tile->data, *ahead = tile->ahead;
    UNROLL
    for (int r = 0; r < rows; r++)
        queries[r] = (const uint8_t *)(segment->queries + (tile->first_row + r) * QUERY_STRIDE);
    bool fetches = tile->first_row == 0;
    line header[1], sums[BYTE_TILE];
    block_operands in = {.tokens = rows, .is_packed = true, .header = header, .prepared = queries};
    for (int place = 0; place < PAGE_TOKENS; place += PANEL_ROWS) {
        float totals[BYTE_TILE][PANEL_ROWS];
        UNROLL
        for (int i = 0; i < 2 * rows; i++) store_f(totals[i / 2] + i % 2 * LANES, (vf){0});
        for (in.offset = 0; in.offset < query_size; in.offset += prepared_stride(s)) {
            if (fetches) prefetch_far(ahead, block_bytes);
            expand_header(s, keys, header);
            in.codes = keys + packed_codes_at(s) * PANEL_ROWS;
            start_span(s, in, 0, sums);
            add_bundle(s, in, 0, sums);
            UNROLL
            for (int r = 0; r < rows; r++) add_to_totals(s, in, r, 0, sums[r], totals[r]);
            keys += block_bytes;
            ahead += block_bytes;
        }
        float *scores = tile_scores(tile) + place;
        UNROLL
        for (int i = 0; i < 2 * rows; i++)
            store_f(scores + i / 2 * SCORES_STRIDE + i % 2 * LANES,
                    load_f(totals[i / 2] + i % 2 * LANES));
    }
}

/* Scales and weights are not negative, so their bits compare as they do, with NaN the largest. */
static void find_value_steps(const attention_segment *segment, size_t first_row, size_t end_row,
                             value_steps *steps) {
    int first = first_page(segment) * PAGE_TOKENS, end = end_page(segment) * PAGE_TOKENS;
    float widest[SEGMENT_TOKENS];
    for (int at = first; at < end; at += LANES) {
        const uint8_t *halves =
            segment->values[at / PAGE_TOKENS] + PAGE_TOKENS * segment->value_size;
        vi seen = within(segment->whole, at) & INT32_MAX, top = {0};
        for (size_t b = 0; b < segment->value_size / KV_BLOCK; b++) {
            vi scale = (vi)load_f16(halves + 2 * (b * PAGE_TOKENS + at % PAGE_TOKENS)) & seen;
            store_f(&steps->scales[b][at], (vf)scale);
            top = max_i(top, scale);
        }
        store_f(widest + at, (vf)top);
    }
    for (size_t row = first_row; row < end_row; row++) {
        const float *weights = segment->scores + row * SCORES_STRIDE;
        vi top = {0};
        for (int at = first; at < end; at += LANES)
            top = max_i(top, (vi)(load_f(weights + at) * load_f(widest + at)) & INT32_MAX);
        steps->largest[row] = float_from_bits((uint32_t)largest_lane(top));
    }
}

/* Rounds two products, neither negative, into the halves of each word. */
ALWAYS_INLINE vi round_pair(vf low, vf low_factor, vf high, vf high_factor) {
    vf rounder = splat_f(ROUNDER);
    return (vi)(((vu)fma_f(low, low_factor, rounder) & 0xffff) |
                (vu)fma_f(high, high_factor, rounder) << 16);
}

/* A word holds the rounded weights of tokens t and t + PAGE_PAIRS, as the page holds their values.
 */
ALWAYS_INLINE void round_weights(const page_tile *tile, int row, size_t block, int32_t *words) {
    const float *weights = tile_scores(tile) + row * SCORES_STRIDE;
    const float *scales = tile->steps->scales[block] + tile->page * PAGE_TOKENS;
    float largest = tile->steps->largest[tile->first_row + row];
    vf inverse = splat_f(largest > 1e-30f ? INT16_MAX / largest : 0);
    UNROLL
    for (int t = 0; t < PAGE_PAIRS; t += LANES) {
        vf low = load_f(weights + t) * inverse, high = load_f(weights + PAGE_PAIRS + t) * inverse;
        store_f(words + t,
                (vf)round_pair(low, load_f(scales + t), high, load_f(scales + PAGE_PAIRS + t)));
    }
}

/* Until finish_bytes, a partial's values are integers. */
ALWAYS_INLINE void weigh_bytes(int rows, const page_tile *tile) {
    const attention_segment *segment = tile->segment;
    size_t size = segment->value_size, sums_stride = partial_bytes(size) / sizeof(float);
    int32_t words[MAX_KV_BLOCKS][BYTE_TILE][PAGE_PAIRS];
    for (int r = 0; r < rows; r++)
        for (size_t b = 0; b < size / KV_BLOCK; b++) round_weights(tile, r, b, words[b][r]);
    for (size_t column = 0; column < size; column += PANEL_ROWS) {
        const uint8_t *from = tile->data + 2 * column;
        float *out = partial_of(segment, tile->first_row)->values + column;
        line sums[BYTE_TILE];
        UNROLL
        for (int r = 0; r < rows; r++) {
            sums[r][0] = load_i(out + r * sums_stride);
            sums[r][1] = load_i(out + r * sums_stride + LANES);
        }
        prefetch_far(tile->ahead + column * PAGE_TOKENS, PANEL_ROWS * PAGE_TOKENS);
        UNROLL
        for (int pair = 0; pair < PAGE_PAIRS; pair++, from = fresh(from + 2 * size)) {
            line values = {load_byte_pairs(from), load_byte_pairs(from + 2 * LANES)};
            UNROLL
            for (int r = 0; r < rows; r++) {
                vi weights = splat_at(&words[column / KV_BLOCK][r][pair]);
                UNROLL
                for (int half = 0; half < 2; half++) {
                    sums[r][half] = dot_halves(sums[r][half], values[half], weights);
                    IN_REGISTER(sums[r][half]);
                }
            }
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            store_f(out + r * sums_stride, (vf)sums[r][0]);
            store_f(out + r * sums_stride + LANES, (vf)sums[r][1]);
        }
    }
}

static void finish_bytes(const attention_segment *segment, size_t first_row, size_t end_row,
                         const value_steps *steps) {
    for (size_t row = first_row; row < end_row; row++) {
        float *values = partial_of(segment, row)->values, step = steps->largest[row] / INT16_MAX;
        for (size_t at = 0; at < segment->value_size; at += LANES)
            store_f(values + at, to_float(load_i(values + at)) * step);
    }
}

TILE_KERNELS(score_q8_0, BYTE_TILE, score_bytes(rows, tile));
TILE_KERNELS(weigh_q8_0, BYTE_TILE, weigh_bytes(rows, tile));
