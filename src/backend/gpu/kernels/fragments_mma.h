/* Fragments on NVIDIA's matrix instructions. Its siblings define the same names.
 *
 * A warp multiplies two fragments, `left` and `right`, each 16 rows of two pieces, into a tile of
 * 16 by 16 sums: sum[m][n] is row m of left times row n of right. A lane holds 8 sums, which lie in
 * LEFT_SLOTS rows and RIGHT_SLOTS columns. */
#pragma once

#include "common.h"

enum { LEFT_SLOTS = 2, RIGHT_SLOTS = 4 };

typedef struct {
    uint32_t words[4];
} left_fragment, right_fragment;

/* The slots of a lane's sum i, and the row of each fragment that a slot stands for. */

DEVICE int left_slot(int i) {
    return i / 2 % 2;
}

DEVICE int right_slot(int i) {
    return i / 4 * 2 + i % 2;
}

DEVICE uint32_t left_row(uint32_t lane, int slot) {
    return lane / 4 + 8 * (uint32_t)slot;
}

DEVICE uint32_t right_row(uint32_t lane, int slot) {
    return lane % 4 * 2 + (uint32_t)(slot / 2 * 8 + slot % 2);
}

/* The lanes that hold one row of sums differ in these bits. */
enum { ROW_LANE_BITS = 3 };

/* Piece p of row r is at offset + r * row_step + p * piece_step in shared memory. */

DEVICE left_fragment load_left(uint32_t lane, uint32_t offset, uint32_t row_step,
                               uint32_t piece_step) {
    left_fragment made;
    load_matrices(offset + lane % 16 * row_step + lane / 16 * piece_step, made.words);
    return made;
}

DEVICE right_fragment load_right(uint32_t lane, uint32_t offset, uint32_t row_step,
                                 uint32_t piece_step) {
    right_fragment made;
    uint32_t row = lane % 8 + lane / 16 * 8;
    load_matrices(offset + row * row_step + lane / 8 % 2 * piece_step, made.words);
    return made;
}

/* Each of these adds a product to a lane's 8 sums. */

DEVICE void add_bytes(int32_t *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int h = 0; h < 2; h++) mma_s8(sums + 4 * h, left.words, right.words + 2 * h, sums + 4 * h);
}

/* Of one of the two pieces. The instruction of half the depth is one that ZLUDA lacks. `none` is a
 * zero that the compiler cannot see through, or it would rebuild the fragment for every use. */
DEVICE void add_bytes_of_piece(uint32_t lane, int32_t *sums, left_fragment left,
                               right_fragment right, int which) {
    (void)lane;
    uint32_t none = thread_count() % WARP;
    UNROLL
    for (int i = 0; i < 4; i++) left.words[i] &= i / 2 == which ? ~none : none;
    add_bytes(sums, left, right);
}

DEVICE void add_f16(float *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int h = 0; h < 2; h++)
        mma_f16(sums + 4 * h, left.words, right.words + 2 * h, sums + 4 * h);
}

DEVICE void add_bf16(float *sums, left_fragment left, right_fragment right) {
    UNROLL
    for (int h = 0; h < 2; h++)
        mma_bf16(sums + 4 * h, left.words, right.words + 2 * h, sums + 4 * h);
}

/* A tile as a left fragment of 16-bit numbers. halves[i] stands where a lane's sum i does. */
DEVICE left_fragment left_of_tile(uint32_t lane, const uint32_t *halves) {
    (void)lane;
    left_fragment made;
    UNROLL
    for (int i = 0; i < 4; i++) made.words[i] = halves[2 * i] | halves[2 * i + 1] << 16;
    return made;
}
