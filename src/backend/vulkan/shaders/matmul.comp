// A tiled product in floats. Half of the workgroup decodes a unit of each row into shared memory,
// while the other half brings the same columns of each item.
#version 450
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "tiles.glsl"
#include "tile_sums.glsl"

shared vec4 tile_weights[8][TILE_SIZE], tile_x[8][TILE_SIZE];

void multiply_tile() {
    uint line = gl_LocalInvocationID.x % TILE_SIZE;
    uint row = readable_row(matrix, first_row + line), from = x_at(item_at(line));
    clear_sums();
    for (uint index = 0; index < row_units(); index++) {
        if (gl_LocalInvocationID.x < TILE_SIZE) {
            weight_unit unit = load_unit(SLOT_WEIGHTS, row, index);
            [[unroll]] for (uint j = 0; j < 8; j++) tile_weights[j][line] = unit_weights(unit, j);
        } else {
            [[unroll]] for (uint j = 0; j < 8; j++)
                tile_x[j][line] = load_x(from, index * UNIT_WEIGHTS + 4 * j);
        }
        barrier();
        // One long chain of additions would lose several bits more.
        vec4 unit_sums[8];
        [[unroll]] for (uint t = 0; t < 8; t++) unit_sums[t] = vec4(0);
        [[dont_unroll]] for (uint j = 0; j < 8 && first_item + own_place(0) < items; j++) {
            mat4 columns = transpose(mat4(tile_weights[j][own_row(0)], tile_weights[j][own_row(1)],
                                          tile_weights[j][own_row(2)], tile_weights[j][own_row(3)]));
            [[unroll]] for (uint t = 0; t < 8; t++) {
                vec4 x = tile_x[j][own_place(t)];
                [[unroll]] for (uint i = 0; i < 4; i++) unit_sums[t] += columns[i] * x[i];
            }
        }
        [[unroll]] for (uint t = 0; t < 8; t++) sums[t] += unit_sums[t];
        barrier();
    }
    write_sums();
}
