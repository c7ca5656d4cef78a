// An RMS norm, and the addition after it if there is one. A workgroup takes one group of one row.
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ARGUMENTS norm_arguments
#include "common.glsl"

layout(local_size_x_id = CONSTANT_THREADS) in;

RESULT(float, result);
INPUT(1, float, x);
INPUT(2, float, gain);
INPUT(3, float, addend);

shared float partial_sums[gl_WorkGroupSize.x / LEAST_SUBGROUP];

// Four loads are under way at once.
uvec4 four_from(uint i) {
    return i + gl_WorkGroupSize.x * uvec4(0, 1, 2, 3);
}

#define LOAD_FOUR(name, at) vec4(name[(at).x], name[(at).y], name[(at).z], name[(at).w])

void main() {
    uint row = gl_WorkGroupID.y, first = gl_WorkGroupID.x * args.group;
    if (row >= rows_now()) return;
    uint from = row_at(1, row) + first;
    float sum = 0;
    for (uint i = gl_LocalInvocationID.x; i < args.group; i += 4 * gl_WorkGroupSize.x) {
        vec4 four = LOAD_FOUR(x, from + min(four_from(i), args.group - 1));
        four = mix(vec4(0), four, lessThan(four_from(i), uvec4(args.group)));
        sum += dot(four, four);
    }
    sum = subgroupAdd(sum);
    if (subgroupElect()) partial_sums[gl_SubgroupID] = sum;
    barrier();
    sum = 0;
    for (uint i = 0; i < gl_NumSubgroups; i++) sum += partial_sums[i];
    float factor = 1 / sqrt(sum / float(args.group) + args.epsilon);
    for (uint i = gl_LocalInvocationID.x; i < args.group; i += 4 * gl_WorkGroupSize.x) {
        uvec4 cols = min(four_from(i), args.group - 1);
        vec4 y = LOAD_FOUR(x, from + cols) * factor * LOAD_FOUR(gain, row_at(2, 0) + cols);
        if (args.adds != 0) y += LOAD_FOUR(addend, row_at(3, row) + first + cols);
        [[unroll]] for (uint k = 0; k < 4; k++)
            if (four_from(i)[k] < args.group) result[row_at(0, row) + first + cols[k]] = y[k];
    }
}
