// A product of quantized weights for a few tokens, by integer dot products.
#version 450
#extension GL_EXT_spirv_intrinsics : require
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "vectors.glsl"
#include "rounding.glsl"

// Else it reads what round.comp made.
layout(constant_id = CONSTANT_BATCH) const bool ROUNDS = false;

void add_units(uint index) {
    rounded_unit x[ITEMS];
    [[unroll]] for (uint t = 0; t < ITEMS; t++) {
        if (ROUNDS)
            x[t] = round_unit(x_at(item_ids[t]), index);
        else
            x[t] = load_rounded(rounded_item_at(item_ids[t]), index);
    }
    [[unroll]] for (uint r = 0; r < SUMS; r++) {
        decode_factors(index, units[r]);
        vec2 scales = units[r].scales, mins = units[r].mins;
        uvec4 levels[2] = {half_levels(units[r], 0), half_levels(units[r], 1)};
        [[unroll]] for (uint t = 0; t < ITEMS; t++) {
            int first = dot_of_half(levels[0], x[t].levels[0]),
                second = dot_of_half(levels[1], x[t].levels[1]);
            float sum = x[t].step * (UNIT_GROUPS == 1 ? scales.x * float(first + second)
                                                      : dot(scales, vec2(first, second)));
            if (HAS_MIN)
                sum -= UNIT_GROUPS == 1 ? mins.x * (x[t].totals.x + x[t].totals.y)
                                        : dot(mins, x[t].totals);
            sums[t * SUMS + r] += sum;
        }
    }
}
