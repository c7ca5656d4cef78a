// A tiled product of quantized weights and rounded activations, by integer dot products.
#version 450
#extension GL_EXT_spirv_intrinsics : require
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "tiles.glsl"
#include "tile_sums.glsl"

#define PIECE uvec4
#define HALF_PIECES 1
const bool SPACED = false;
#include "integer_tiles.glsl"

const uint HALVES = 2 / UNIT_GROUPS;

void add_group(uint group) {
    if (first_item + own_place(0) >= items) return;
    uvec4 levels[4 * FOURS][2];
    vec4 scales[FOURS], mins[FOURS];
    [[unroll]] for (uint r = 0; r < 4 * FOURS; r++) {
        [[unroll]] for (uint i = 0; i < HALVES; i++)
            levels[r][i] = tile_levels[levels_at(own_row(r), 0) + group * HALVES + i];
        scales[r / 4][r % 4] = tile_scales[group * TILE_ROWS + own_row(r)];
        if (HAS_MIN) mins[r / 4][r % 4] = tile_mins[group * TILE_ROWS + own_row(r)];
    }
    [[unroll]] for (uint t = 0; t < 8; t++) {
        uint place = own_place(t);
        uvec4 x[2];
        [[unroll]] for (uint i = 0; i < HALVES; i++)
            x[i] = tile_x[item_levels_at(place, 0) + group * HALVES + i];
        float step = tile_steps[group / UNIT_GROUPS * TILE_ITEMS + place];
        [[unroll]] for (uint f = 0; f < FOURS; f++) {
            ivec4 dots = ivec4(0);
            [[unroll]] for (uint i = 0; i < 4 * HALVES; i++)
                dots[i % 4] += dot_of_half(levels[4 * f + i % 4][i / 4], x[i / 4]);
            sums[8 * f + t] += vec4(dots) * scales[f] * step;
            if (HAS_MIN) sums[8 * f + t] -= mins[f] * tile_totals[group * TILE_ITEMS + place];
        }
    }
}

void multiply_tile() {
    clear_sums();
    add_all_groups();
    write_sums();
}
