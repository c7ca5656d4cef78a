// An RMS norm, and the addition after it if there is one. A workgroup takes one group of one row.
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ARGUMENTS norm_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, x);
INPUT(2, float, gain);
INPUT(3, float, addend);

shared float partial_sums[THREADS];

void main() {
    uint row = gl_WorkGroupID.y, first = gl_WorkGroupID.x * args.group;
    if (row >= rows_now()) return;
    uint from = row_at(1, row) + first;
    float sum = 0;
    for (uint i = gl_LocalInvocationID.x; i < args.group; i += THREADS)
        sum += x[from + i] * x[from + i];
    sum = subgroupAdd(sum);
    if (subgroupElect()) partial_sums[gl_SubgroupID] = sum;
    barrier();
    sum = 0;
    for (uint i = 0; i < gl_NumSubgroups; i++) sum += partial_sums[i];
    float factor = 1 / sqrt(sum / float(args.group) + args.epsilon);
    for (uint i = gl_LocalInvocationID.x; i < args.group; i += THREADS) {
        float y = x[from + i] * factor * gain[frame.at[2] + i];
        if (args.adds != 0) y += addend[row_at(3, row) + first + i];
        result[row_at(0, row) + first + i] = y;
    }
}
