// Rounds x to int8 for the integer products. A unit becomes its 32 levels, its step, and the sum of
// each half. A NaN in the unit makes the step NaN.
#version 450
#define ARGUMENTS weight_arguments
#include "common.glsl"
#include "activations.glsl"

layout(local_size_x = THREADS) in;

RESULT(uvec4, result);

void main() {
    uint row = gl_WorkGroupID.y, index = gl_GlobalInvocationID.x;
    if (row >= rows_now() || index >= args.parts * args.cols / UNIT_WEIGHTS) return;
    vec4 x[8];
    uint bits = 0, units = args.cols / UNIT_WEIGHTS;
    uint from = row_at(SLOT_X, row) + index / units * args.cols;
    [[unroll]] for (uint j = 0; j < 8; j++) {
        x[j] = load_x(from, index % units * UNIT_WEIGHTS + 4 * j);
        bits = max(bits, largest_magnitude_bits(x[j]));
    }
    float step = uintBitsToFloat(bits) / 127;
    uvec4 levels[2];
    ivec2 sums = ivec2(0);
    [[unroll]] for (uint j = 0; j < 8; j++) {
        ivec4 whole = whole_steps(x[j], step);
        levels[j / 4][j % 4] = pack_bytes(whole);
        sums[j / 4] += whole.x + whole.y + whole.z + whole.w;
    }
    uint to = (row_at(0, row) + index * ROUNDED_WORDS) / 4;
    result[to] = levels[0];
    result[to + 1] = levels[1];
    result[to + 2] = floatBitsToUint(vec4(step, step * vec2(sums), 0));
}
