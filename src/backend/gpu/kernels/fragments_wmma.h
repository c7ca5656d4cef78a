/* The names of fragments_mma.h, on the matrix instructions of AMD's gfx11 and gfx12.
 *
 * `left` is the instruction's operand B and `right` its A, so all 8 sums of a lane lie in one row.
 * Lanes r and r + 16 hold row r of a fragment: on gfx11 each has both pieces, and on gfx12 each has
 * one. gfx12 takes a row's numbers in another order, but the same one for both operands. */
#pragma once

#include "platform.h"

enum { LEFT_SLOTS = 1, RIGHT_SLOTS = 8 };

enum { FRAGMENT_WORDS = WMMA_GENERATION == 11 ? 8 : 4 };

typedef struct {
    uint32_t words[FRAGMENT_WORDS];
} left_fragment, right_fragment;

DEVICE int left_slot(int i) {
    (void)i;
    return 0;
}

DEVICE int right_slot(int i) {
    return i;
}

DEVICE uint32_t left_row(uint32_t lane, int slot) {
    (void)slot;
    return lane % 16;
}

DEVICE uint32_t right_row(uint32_t lane, int slot) {
    return WMMA_GENERATION == 11 ? 2 * (uint32_t)slot + lane / 16 : lane / 16 * 8 + (uint32_t)slot;
}

enum { ROW_LANE_BITS = 16 };

DEVICE left_fragment load_left(uint32_t lane, uint32_t offset, uint32_t row_step,
                               uint32_t piece_step) {
    left_fragment made;
    UNROLL
    for (int p = 0; p < FRAGMENT_WORDS / 4; p++) {
        uint32_t which = WMMA_GENERATION == 11 ? (uint32_t)p : lane / 16;
        piece loaded = shared_piece(offset + lane % 16 * row_step + which * piece_step);
        UNROLL
        for (int i = 0; i < 4; i++) made.words[4 * p + i] = loaded[i];
    }
    return made;
}

DEVICE right_fragment load_right(uint32_t lane, uint32_t offset, uint32_t row_step,
                                 uint32_t piece_step) {
    /* Otherwise the compiler starts every product of a loop before it finishes one, and spills. */
    keep_order();
    return load_left(lane, offset, row_step, piece_step);
}

DEVICE void add_bytes(int32_t *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int i = 0; i < FRAGMENT_WORDS; i += FRAGMENT_WORDS / 2)
        wmma_s8(sums, right.words + i, left.words + i, sums);
}

DEVICE void add_bytes_of_piece(uint32_t lane, int32_t *sums, left_fragment left,
                               right_fragment right, int which) {
#if WMMA_GENERATION == 11
    (void)lane;
    wmma_s8(sums, &right.words[which ? 4 : 0], &left.words[which ? 4 : 0], sums);
#else
    UNROLL
    for (int i = 0; i < FRAGMENT_WORDS; i++)
        left.words[i] = lane / 16 == (uint32_t)which ? left.words[i] : 0;
    add_bytes(sums, left, right);
#endif
}

DEVICE void add_f16(float *sums, left_fragment left, right_fragment right) {
    wmma_f16(sums, right.words, left.words, sums);
}

DEVICE void add_bf16(float *sums, left_fragment left, right_fragment right) {
    wmma_bf16(sums, right.words, left.words, sums);
}

DEVICE left_fragment left_of_tile(uint32_t lane, const uint32_t *halves) {
    left_fragment made;
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        uint32_t own = halves[i] | halves[i + 1] << 16;
#if WMMA_GENERATION == 11
        /* The low half of the warp has a row's even columns, and the high half its odd ones. */
        uint32_t other = shuffle_xor(own, 16);
        uint32_t even = lane < 16 ? own : other, odd = lane < 16 ? other : own;
        made.words[i] = (even & 0xffff) | odd << 16;
        made.words[i + 1] = even >> 16 | (odd & 0xffff0000);
#else
        (void)lane;
        made.words[i / 2] = own;
#endif
    }
    return made;
}
