// Rounds x to int8 for the integer products.
#version 450
#extension GL_EXT_spirv_intrinsics : require
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "activations.glsl"
#include "rounding.glsl"

layout(local_size_x = THREADS) in;

RESULT(uvec4, result);

void main() {
    uint row = gl_WorkGroupID.y, index = gl_GlobalInvocationID.x, units = args.cols / UNIT_WEIGHTS;
    if (row >= rows_now() || index >= args.parts * units) return;
    rounded_unit unit = round_unit(row_at(SLOT_X, row) + index / units * args.cols, index % units);
    uint to = rounded_at(SLOT_RESULT, row, index);
    result[to] = unit.levels[0];
    result[to + 1] = unit.levels[1];
    result[to + 2] = floatBitsToUint(vec4(unit.step, unit.totals, 0));
}
