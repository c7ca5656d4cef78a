/* What fragments_mma.h does, with no matrix instruction and nothing passed between lanes: each lane
 * loads the whole of the rows that its sums need. */
#pragma once

#include "common.h"

enum { LEFT_SLOTS = 2, RIGHT_SLOTS = 4 };

typedef struct {
    piece rows[LEFT_SLOTS][2];
} left_fragment;

typedef struct {
    piece rows[RIGHT_SLOTS][2];
} right_fragment;

DEVICE int left_slot(int i) {
    return i % 2;
}

DEVICE int right_slot(int i) {
    return i / 2;
}

DEVICE uint32_t left_row(uint32_t lane, int slot) {
    return lane % 8 + 8 * (uint32_t)slot;
}

DEVICE uint32_t right_row(uint32_t lane, int slot) {
    return lane / 8 + 4 * (uint32_t)slot;
}

DEVICE left_fragment load_left(uint32_t lane, uint32_t offset, uint32_t row_step,
                               uint32_t piece_step) {
    left_fragment made;
    UNROLL
    for (int i = 0; i < 2 * LEFT_SLOTS; i++)
        made.rows[i / 2][i % 2] =
            shared_piece(offset + left_row(lane, i / 2) * row_step + (uint32_t)i % 2 * piece_step);
    return made;
}

DEVICE right_fragment load_right(uint32_t lane, uint32_t offset, uint32_t row_step,
                                 uint32_t piece_step) {
    right_fragment made;
    UNROLL
    for (int i = 0; i < 2 * RIGHT_SLOTS; i++)
        made.rows[i / 2][i % 2] =
            shared_piece(offset + right_row(lane, i / 2) * row_step + (uint32_t)i % 2 * piece_step);
    return made;
}

DEVICE void add_bytes_of_piece(uint32_t lane, int32_t *sums, left_fragment left,
                               right_fragment right, int which) {
    (void)lane;
    UNROLL
    for (int k = 0; k < 4; k++) UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] = dot_bytes(left.rows[left_slot(i)][which][k], right.rows[right_slot(i)][which][k],
                            sums[i]);
}

DEVICE void add_bytes(int32_t *sums, left_fragment left, right_fragment right) {
    add_bytes_of_piece(0, sums, left, right, 0);
    add_bytes_of_piece(0, sums, left, right, 1);
}

DEVICE void add_floats(float *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int k = 0; k < 8; k++) UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] = fused(as_float(left.rows[left_slot(i)][k / 4][k % 4]),
                        as_float(right.rows[right_slot(i)][k / 4][k % 4]), sums[i]);
}

DEVICE void add_f16(float *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int k = 0; k < 8; k++) UNROLL
    for (int i = 0; i < 8; i++)
        sums[i] = dot_halves(left.rows[left_slot(i)][k / 4][k % 4],
                             right.rows[right_slot(i)][k / 4][k % 4], sums[i]);
}
