// A product for a few tokens, whose speed is that of reading the weights. A subgroup takes a few
// rows, and its invocations take neighbouring units of them. In the paired mode, half of those rows
// are the gates of the other half.
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ARGUMENTS weight_arguments
#include "common.glsl"

layout(local_size_x_id = CONSTANT_THREADS) in;
layout(constant_id = CONSTANT_BATCH) const uint ITEMS = 1;

#include "product.glsl"

const bool PAIRED = MODE != 0;
const uint SUMS = ITEMS == 1 && LOW_BITS < 32 ? 4 : 2;
const uint ROWS = PAIRED ? SUMS / 2 : SUMS;

void multiply(uint matrix, uint first_row, uint first_item, uint items) {
    // Counted, since a subgroup need not be full.
    uint lane = subgroupExclusiveAdd(1u), lanes = subgroupAdd(1u);
    float sums[SUMS * ITEMS];
    uint from[ITEMS];
    [[unroll]] for (uint i = 0; i < SUMS * ITEMS; i++) sums[i] = 0;
    [[unroll]] for (uint t = 0; t < ITEMS; t++) from[t] = x_at(min(first_item + t, items - 1));

    for (uint index = lane; index < row_units(); index += lanes) {
        weight_unit units[SUMS];
        [[unroll]] for (uint r = 0; r < SUMS; r++)
            units[r] = load_unit(r < ROWS ? SLOT_WEIGHTS : SLOT_GATES,
                                 readable_row(matrix, first_row + r % ROWS), index);
        [[unroll]] for (uint j = 0; j < 8; j++) {
            [[unroll]] for (uint t = 0; t < ITEMS; t++) {
                vec4 x = load_x(from[t], index * UNIT_WEIGHTS + 4 * j);
                [[unroll]] for (uint r = 0; r < SUMS; r++)
                    sums[t * SUMS + r] += dot(unit_weights(units[r], j), x);
            }
        }
    }

    [[unroll]] for (uint i = 0; i < SUMS * ITEMS; i++) sums[i] = subgroupAdd(sums[i]);
    for (uint i = lane; i < ROWS * ITEMS; i += lanes) {
        uint item = first_item + i / ROWS, row = first_row + i % ROWS;
        float sum = 0, gate = 0;
        [[unroll]] for (uint k = 0; k < ROWS * ITEMS; k++) {
            sum = k == i ? sums[k / ROWS * SUMS + k % ROWS] : sum;
            gate = k == i ? sums[k / ROWS * SUMS + k % ROWS + SUMS - ROWS] : gate;
        }
        if (item >= items || !has_row(matrix, row)) continue;
        if (PAIRED)
            result[place_of(SLOT_RESULT, item, row)] = sum * activate(args.follower, gate);
        else
            write_product(item, row, sum);
    }
}

void main() {
    uint item = gl_WorkGroupID.y * ITEMS, items = rows_now() * items_per_token(), matrix = 0;
    if (item >= items) return;
    if (args.choices != 0)
        matrix = ids[row_at(SLOT_IDS, item / args.choices) + item % args.choices];
    if (!check_index(matrix, args.matrices)) return;
    if (matrix * args.rows >= args.end || (matrix + 1) * args.rows <= args.first) return;
    prepare_decoder();
    uint first_row = first_row_of_grid() + gl_WorkGroupID.x * VECTOR_ROWS;
    for (uint r = gl_SubgroupID * ROWS; r < VECTOR_ROWS; r += gl_NumSubgroups * ROWS)
        multiply(matrix, first_row + r, item, items);
}
