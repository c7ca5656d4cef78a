// A product for a few tokens, in floats.
#version 450
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "vectors.glsl"

void add_units(uint index) {
    [[unroll]] for (uint r = 0; r < SUMS; r++) decode_factors(index, units[r]);
    [[unroll]] for (uint j = 0; j < 8; j++) {
        [[unroll]] for (uint t = 0; t < ITEMS; t++) {
            vec4 x = load_x(x_at(item_ids[t]), index * UNIT_WEIGHTS + 4 * j);
            [[unroll]] for (uint r = 0; r < SUMS; r++)
                sums[t * SUMS + r] += dot(unit_weights(units[r], j), x);
        }
    }
}
