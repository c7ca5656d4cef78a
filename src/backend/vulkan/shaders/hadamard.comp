// The Walsh-Hadamard transform. A workgroup takes one head.
#version 450
#define ARGUMENTS map_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, x);

shared float values[512];

void main() {
    uint row = gl_WorkGroupID.y, size = args.head_size, first = gl_WorkGroupID.x * size;
    uint id = gl_LocalInvocationID.x;
    if (row >= rows_now()) return;
    for (uint col = id; col < size; col += THREADS) values[col] = x[row_at(1, row) + first + col];
    for (uint bit = 1; bit < size; bit *= 2) {
        barrier();
        for (uint pair = id; pair < size / 2; pair += THREADS) {
            uint col = 2 * pair - (pair & bit - 1);
            float low = values[col], high = values[col + bit];
            values[col] = low + high;
            values[col + bit] = low - high;
        }
    }
    barrier();
    for (uint col = id; col < size; col += THREADS)
        result[row_at(0, row) + first + col] = values[col] / sqrt(float(size));
}
