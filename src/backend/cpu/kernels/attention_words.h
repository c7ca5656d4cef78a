/* Attention's second product for Q8_0 values, for rows that see the whole of a segment. A block of
 * every token's values is widened to 16 bits with one step, so a row's weights are rounded once and
 * its sums stay in registers. Only a whole segment's step is the same whatever else is in the
 * batch.
 *
 * As in the page, a word holds tokens t and t + PAGE_PAIRS. A tier with WORD_ATTENTION gives
 * scale_halves. */
#pragma once

#include "backend/cpu/kernels/attention_bytes.h"

enum { WORD_TILE = 12, SEGMENT_PAIRS = SEGMENT_TOKENS / 2 };
_Static_assert(2 * LANES == PAGE_TOKENS && 2 * LANES == KV_BLOCK, "a line spans a page or a block");

/* No sum overflows: a widened value is below 2^14, and a row's weights add up to at most ROW_SUM
 * and a half for each rounding. */
enum { ROW_SUM = (1 << 17) - SEGMENT_TOKENS };

typedef struct {
    line values[SEGMENT_PAIRS];
    float value_step, weight_steps[MAX_QUERY_ROWS];
} word_product;

/* The weights are at most 1. Their words take their place, and the step is returned. */
ALWAYS_INLINE float round_row(float *weights, float total) {
    float step = MAX(1.0f / INT16_MAX, total * (1.0f / ROW_SUM));
    vf inverse = splat_f(1 / step);
    for (size_t at = 0; at < SEGMENT_TOKENS; at += PAGE_TOKENS)
        store_f(weights + at / 2, (vf)round_pair(load_f(weights + at), inverse,
                                                 load_f(weights + at + LANES), inverse));
    return step;
}

/* Meanwhile it fetches as many bytes of the next segment's keys. */
static void widen_values(const attention_segment *segment, size_t block, word_product *p) {
    size_t size = segment->value_size, scales_at = PAGE_TOKENS * (size + 2 * block);
    vi tops = {0};
    for (size_t page = 0; page < SEGMENT_PAGES; page++) {
        const uint8_t *scales = segment->values[page] + scales_at;
        tops = max_i(tops, max_i((vi)load_f16(scales) & INT32_MAX,
                                 (vi)load_f16(scales + 2 * LANES) & INT32_MAX));
    }
    float top = float_from_bits((uint32_t)largest_lane(tops));
    vf inverse = splat_f(top > 0 ? INT16_MAX / top : 0);
    p->value_step = top * (256.0f / INT16_MAX);
    line *to = p->values;
    for (size_t page = 0; page < SEGMENT_PAGES; page++) {
        enum { BLOCK_BYTES = PAGE_TOKENS * (KV_BLOCK + 2) };
        const uint8_t *scales = segment->values[page] + scales_at;
        const uint8_t *from = segment->values[page] + 2 * block * KV_BLOCK;
        int32_t factors[PAGE_PAIRS];
        store_f(factors,
                (vf)round_pair(load_f16(scales), inverse, load_f16(scales + 2 * LANES), inverse));
        prefetch_far(segment->following[page] + block * BLOCK_BYTES, BLOCK_BYTES);
        for (size_t pair = 0; pair < PAGE_PAIRS; pair++, from += 2 * size, to++) {
            UNROLL
            for (int half = 0; half < 2; half++) {
                vi codes = (vi)((vu16)load_byte_pairs(from + half * 2 * LANES) << 7);
                (*to)[half] = scale_halves(codes, splat_i(factors[pair]));
            }
        }
    }
}

ALWAYS_INLINE void weigh_word_tile(int rows, const attention_segment *segment,
                                   const word_product *p, size_t first_row, size_t column) {
    /* Few rows take several lines at once, for enough separate sums to hide the latency. */
    int ways = rows <= 2 ? 4 / rows : 1;
    line sums[WORD_TILE];
    UNROLL
    for (int k = 0; k < rows * ways; k++) sums[k][0] = sums[k][1] = (vi){0};
    const float *words = segment->scores + first_row * SCORES_STRIDE;
    for (size_t i = 0; i < SEGMENT_PAIRS; i += ways) {
        UNROLL
        for (int k = 0; k < rows * ways; k++) {
            vi word = splat_at(words + k % rows * SCORES_STRIDE + i + k / rows);
            sums[k][0] = dot_halves(sums[k][0], p->values[i + k / rows][0], word);
            sums[k][1] = dot_halves(sums[k][1], p->values[i + k / rows][1], word);
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        float *out = partial_of(segment, first_row + r)->values + column;
        float step = p->value_step * p->weight_steps[first_row + r];
        UNROLL
        for (int half = 0; half < 2; half++) {
            vi sum = sums[r][half];
            UNROLL
            for (int way = 1; way < ways; way++) sum += sums[way * rows + r][half];
            store_f(out + half * LANES, to_float(sum) * step);
        }
    }
}

static void weigh_words(const attention_segment *segment, size_t first_row, size_t end) {
    word_product p;
    for (size_t row = first_row; row < end; row++)
        p.weight_steps[row] =
            round_row(segment->scores + row * SCORES_STRIDE, partial_of(segment, row)->total);
    for (size_t column = 0; column < segment->value_size; column += KV_BLOCK) {
        widen_values(segment, column / KV_BLOCK, &p);
        size_t row = first_row;
        for (; row + WORD_TILE <= end; row += WORD_TILE)
            weigh_word_tile(WORD_TILE, segment, &p, row, column);
        for (; row + 4 <= end; row += 4) weigh_word_tile(4, segment, &p, row, column);
        for (; row + 2 <= end; row += 2) weigh_word_tile(2, segment, &p, row, column);
        if (row < end) weigh_word_tile(1, segment, &p, row, column);
    }
}
