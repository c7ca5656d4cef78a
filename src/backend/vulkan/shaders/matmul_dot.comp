// A tiled product of quantized weights and rounded activations, by integer dot products.
#version 450
#extension GL_EXT_spirv_intrinsics : require
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "tiles.glsl"
#include "tile_sums.glsl"
#include "integer_tiles.glsl"

// OpSDot, by number, since older compilers lack GL_EXT_integer_dot_product. Format 0 is four bytes.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450)
int signed_dot(uint a, uint b, spirv_literal int format);

void add_group(uint h) {
    uvec2 levels[4][4];
    vec4 scales, mins;
    [[unroll]] for (uint r = 0; r < 4; r++) {
        [[unroll]] for (uint i = 0; i < 2 * GROUP_HALVES; i++)
            levels[r][i] = tile_levels[bytes_at(h, own_row(r)) + i];
        scales[r] = tile_scales[h * TILE_SIZE + own_row(r)];
        if (HAS_MIN) mins[r] = tile_mins[h * TILE_SIZE + own_row(r)];
    }
    [[unroll]] for (uint t = 0; t < 8; t++) {
        ivec4 dots = ivec4(0);
        [[unroll]] for (uint i = 0; i < 2 * GROUP_HALVES; i++) {
            uvec2 x = tile_x[bytes_at(h, own_place(t)) + i];
            [[unroll]] for (uint r = 0; r < 4; r++) {
                dots[r] += signed_dot(levels[r][i].x, x.x, 0);
                dots[r] += signed_dot(levels[r][i].y, x.y, 0);
            }
        }
        sums[t] += vec4(dots) * scales * tile_steps[h * TILE_SIZE + own_place(t)];
        if (HAS_MIN) sums[t] -= mins * tile_totals[h * TILE_SIZE + own_place(t)];
    }
}

void multiply_tile() {
    clear_sums();
    for (uint index = 0; index < row_units(); index += 2) {
        load_tiles(index);
        barrier();
        uint halves = first_item + own_place(0) < items ? halves_from(index) : 0;
        [[dont_unroll]] for (uint h = 0; h < halves; h += GROUP_HALVES) add_group(h);
        barrier();
    }
    write_sums();
}
