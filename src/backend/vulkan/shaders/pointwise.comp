// An activation, or Snake. Each invocation makes one number.
#version 450
#define ARGUMENTS map_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, x);
INPUT(2, float, frequency);
INPUT(3, float, gain);

float snake(float value, uint col) {
    return snake_of(value, frequency[row_at(2, 0) + col], gain[row_at(3, 0) + col]);
}

void main() {
    uint row = gl_WorkGroupID.y, col = gl_GlobalInvocationID.x;
    if (row >= rows_now() || col >= args.cols) return;
    float value = x[row_at(1, row) + col];
    result[row_at(0, row) + col] = MODE == MAP_SNAKE ? snake(value, col) : activate(MODE, value);
}
