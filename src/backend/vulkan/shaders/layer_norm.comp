// A workgroup takes one row: its mean, then its variance about that, then the result.
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ARGUMENTS norm_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, x);
INPUT(2, float, gain);
INPUT(3, float, bias);

shared float partial_sums[2][THREADS];

float mean_of(uint pass, float sum) {
    sum = subgroupAdd(sum);
    if (subgroupElect()) partial_sums[pass][gl_SubgroupID] = sum;
    barrier();
    sum = 0;
    for (uint i = 0; i < gl_NumSubgroups; i++) sum += partial_sums[pass][i];
    return sum / float(args.group);
}

void main() {
    uint row = gl_WorkGroupID.y, own = gl_LocalInvocationID.x;
    if (row >= rows_now()) return;
    uint from = row_at(1, row);
    float sum = 0, squares = 0;
    for (uint i = own; i < args.group; i += THREADS) sum += x[from + i];
    float mean = mean_of(0, sum);
    for (uint i = own; i < args.group; i += THREADS) {
        precise float centred = x[from + i] - mean;
        squares += centred * centred;
    }
    float variance = mean_of(1, squares);
    // Squares that overflow would give just the bias, and hide the fault.
    float factor = magnitude_bits(variance) < INFINITY_BITS ? 1 / sqrt(variance + args.epsilon)
                                                            : uintBitsToFloat(NAN_BITS);
    for (uint i = own; i < args.group; i += THREADS) {
        precise float centred = x[from + i] - mean;
        result[row_at(0, row) + i] = centred * factor * gain[row_at(2, 0) + i] + bias[row_at(3, 0) + i];
    }
}
