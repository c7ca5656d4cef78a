/* Products of many tokens. The includer has chosen its fragments, and defines the three functions
 * below for its kind of numbers.
 *
 * A block makes a tile of 128 rows by up to 128 tokens, and each of its warps 32 rows by half the
 * tokens. Stage by stage, the weights are decoded into shared memory beside x's records, in one of
 * two buffers, while the other is multiplied. For a gated pair, fragments of 16 rows come from each
 * weight in turn, so that a lane ends with a gate and its partner. */
#pragma once

#include "staging.h"
#include "weights.h"

enum { MAX_FRAGMENTS = GPU_TIER == TIER_MATRIX ? 4 : 2, THREAD_COPIES = 3 };

typedef float tile_sums[MAX_FRAGMENTS][2][8];

/* A thread's half of a row's record, as loaded. Half `which` of stage s is found from `place`,
 * which is that of item `which * half_items`. */
DEVICE weight_item fetch_half(scheme type, item_place place, uint32_t stage, uint32_t which,
                              uint32_t items);
DEVICE void share_half(scheme type, uint32_t record, uint32_t which, weight_item item);

/* `weights` and `x` are the offsets of the warp's first records. */
DEVICE void add_stage(scheme type, uint32_t weights, uint32_t x, tile_sums sums);

DEVICE uint32_t weight_record_bytes(void) {
    return CONSTANT(CONSTANT_STAGING) == STAGED_BYTES_BY_HALF ? (uint32_t)WIDE_RECORD_BYTES
                                                              : (uint32_t)RECORD_BYTES;
}

DEVICE uint32_t x_record_bytes(void) {
    return record_bytes(CONSTANT(CONSTANT_STAGING));
}

DEVICE uint32_t tile_tokens(void) {
    return 32 * CONSTANT(CONSTANT_FRAGMENTS);
}

DEVICE uint32_t x_bytes(void) {
    return tile_tokens() * x_record_bytes();
}

typedef struct {
    const product_arguments *a;
    const gpu_product *product;
    uint64_t list; /* of an expert's items */
    uint32_t first_row, first_token, count;
} tile;

DEVICE uint32_t item_at(const tile *t, uint32_t token) {
    return t->list ? load_u32(t->list + 4 + 4 * (uint64_t)token) : token;
}

/* The weight's row for a row of the tile. */
DEVICE uint32_t row_of_tile(const tile *t, uint32_t row) {
    return t->first_row + (t->a->glu ? row / 32 * 16 + row % 16 : row);
}

/* Where in a stage each of this thread's pieces of x comes from. */
DEVICE void find_copies(const tile *t, uint32_t *sources) {
    uint32_t pieces = x_record_bytes() / 16;
    UNROLL
    for (uint32_t i = 0; i < THREAD_COPIES; i++) {
        uint32_t index = thread_index() + i * TILE_THREADS;
        uint32_t token = least(t->first_token + index / pieces, t->count - 1);
        sources[i] = run_of_item(t->a, item_at(t, token)) * x_record_bytes() + index % pieces * 16;
    }
}

DEVICE void start_x(uint32_t x, uint64_t stage, const uint32_t *sources, piece *held) {
    UNROLL
    for (uint32_t i = 0; i < THREAD_COPIES; i++) {
        uint32_t offset = (thread_index() + i * TILE_THREADS) * 16;
        if (i * TILE_THREADS * 16 < x_bytes() && offset < x_bytes())
            start_copy(x + offset, stage + sources[i], &held[i]);
    }
}

DEVICE void finish_x(uint32_t x, const piece *held) {
    UNROLL
    for (uint32_t i = 0; i < THREAD_COPIES; i++) {
        uint32_t offset = (thread_index() + i * TILE_THREADS) * 16;
        if (i * TILE_THREADS * 16 < x_bytes() && offset < x_bytes())
            finish_copy(x + offset, &held[i]);
    }
    wait_for_copies();
}

/* The token of a slot of the lane's in fragment f; or the tile's count, if it has none. */
DEVICE uint32_t token_of_slot(const tile *t, uint32_t f, int slot) {
    uint32_t token = t->first_token + warp_index() / 4 * tile_tokens() / 2 + 16 * f +
                     right_row(lane_index(), slot);
    return least(token, t->count);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarations */
#define FOR_EACH_SLOT(f, slot)                         \
    UNROLL                                             \
    for (uint32_t f = 0; (f) < MAX_FRAGMENTS; (f)++)   \
        if ((f) < CONSTANT(CONSTANT_FRAGMENTS)) UNROLL \
    for (int slot = 0; (slot) < RIGHT_SLOTS; (slot)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* `x` is the offset of the warp's records in the last stage. */
DEVICE void undo_factors(uint32_t x, tile_sums sums) {
    FOR_EACH_SLOT(f, slot) {
        uint32_t record = x + (16 * f + right_row(lane_index(), slot)) * PAIRS_RECORD_BYTES;
        float factor = shared_float(record + 2 * RECORD_NUMBERS);
        UNROLL
        for (int i = 0; i < 16; i++)
            if (right_slot(i % 8) == slot) sums[f][i / 8][i % 8] *= factor;
    }
}

/* These are all loaded first: behind a store, each would cost a wait of its own. */
DEVICE void add_addends(const tile *t, tile_sums sums) {
    uint32_t first_row = row_of_tile(t, warp_index() % 4 * 32), last = t->product->rows - 1;
    FOR_EACH_SLOT(f, slot) {
        uint64_t addend =
            row_at(t->product->addend, least(token_of_slot(t, f, slot), t->count - 1));
        UNROLL
        for (int i = 0; i < 16; i++) {
            uint32_t row =
                first_row + (uint32_t)i / 8 * 16 + left_row(lane_index(), left_slot(i % 8));
            if (right_slot(i % 8) == slot)
                sums[f][i / 8][i % 8] += load_float(addend, least(row, last));
        }
    }
}

DEVICE void write_tile(const tile *t, tile_sums sums) {
    const product_arguments *a = t->a;
    uint32_t first_row = row_of_tile(t, warp_index() % 4 * 32), rows = t->product->rows;
    FOR_EACH_SLOT(f, slot) {
        uint32_t token = token_of_slot(t, f, slot);
        if (token == t->count) continue;
        uint64_t result = item_row(t->product->result, a, item_at(t, token));
        UNROLL
        for (int i = 0; i < 8; i++) {
            if (right_slot(i) != slot) continue;
            uint32_t row = first_row + left_row(lane_index(), left_slot(i));
            float first = sums[f][0][i], second = sums[f][1][i];
            if (row < rows) store_float(result, row, a->glu ? gated(a->glu, first, second) : first);
            if (!a->glu && row + 16 < rows) store_float(result, row + 16, second);
        }
    }
}

DEVICE void multiply_tile(scheme type, const tile *t) {
    const product_arguments *a = t->a;
    const gpu_product *product = t->product;
    uint32_t thread = thread_index(), own_row = thread / 16 * 8 + thread % 8,
             which = thread / 8 % 2;
    uint64_t matrix = product[a->glu ? own_row / 16 % 2 : 0].at + block_z() * product->matrix_bytes;
    uint32_t items = items_in(type, a->cols), sources[THREAD_COPIES];
    item_place place =
        place_of(type, product, matrix, least(row_of_tile(t, own_row), product->rows - 1),
                 which * HALF_ITEMS);
    weight_item next = fetch_half(type, place, 0, which, items);
    find_copies(t, sources);

    uint32_t x_at = TILE_ROWS * weight_record_bytes();
    uint32_t buffer_bytes = x_at + x_bytes(), buffer = 0;
    uint32_t first_token = warp_index() / 4 * tile_tokens() / 2;
    uint32_t warp_weights = warp_index() % 4 * 32 * weight_record_bytes();
    uint32_t warp_x = x_at + first_token * x_record_bytes();
    int has_tokens = t->first_token + first_token < t->count;
    tile_sums sums;
    UNROLL
    for (int i = 0; i < MAX_FRAGMENTS * 16; i++) sums[i / 16][i / 8 % 2][i % 8] = 0;

    uint64_t staged = a->staged;
    piece held[THREAD_COPIES] = {{0}};
    start_x(x_at, staged, sources, held);
    UNROLL_BY(1)
    for (uint32_t stage = 1; stage <= a->stages; stage++) {
        share_half(type, buffer + own_row * weight_record_bytes(), which, next);
        finish_x(buffer + x_at, held);
        block_barrier();
        if (stage < a->stages) {
            staged += a->stage_bytes;
            next = fetch_half(type, place, stage, which, items);
            start_x(buffer_bytes - buffer + x_at, staged, sources, held);
        }
        if (has_tokens) add_stage(type, buffer + warp_weights, buffer + warp_x, sums);
        buffer = buffer_bytes - buffer;
    }
    if (CONSTANT(CONSTANT_STAGING) == STAGED_F16_PAIRS)
        undo_factors(buffer_bytes - buffer + warp_x, sums);
    if (product->addend.at) add_addends(t, sums);
    write_tile(t, sums);
}

/* A block goes on to further tiles if its expert has more than its share of the tokens. */
DEVICE void multiply_tiles(const product_arguments *a) {
    tile t;
    uint32_t place;
    t.a = a;
    t.product = product_of_block(a, block_y(), &place);
    t.first_row = place * (a->glu ? TILE_ROWS / 2 : TILE_ROWS);
    t.list = a->choices ? a->lists + (uint64_t)block_z() * a->list_bytes : 0;
    wait_for_earlier_kernels();
    t.count = load_u32(t.list ? t.list : a->frame.count);
    UNROLL_BY(1)
    for (t.first_token = block_x() * tile_tokens(); t.first_token < t.count;
         t.first_token += blocks_x() * tile_tokens()) {
        if (has_last_scheme(a, t.product))
            multiply_tile(SCHEME_AT(CONSTANT_LAST_SCHEME, t.product), &t);
        else
            multiply_tile(SCHEME_AT(CONSTANT_SCHEME, t.product), &t);
        block_barrier();
    }
}
