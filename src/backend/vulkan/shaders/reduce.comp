// Operations that need a sum along a row. A workgroup takes one head's sum, or one row's choices.
#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ARGUMENTS map_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(float, result);
INPUT(1, float, x);
INPUT(2, uint, ids);

shared float sums[THREADS / LEAST_SUBGROUP], peaks[THREADS / LEAST_SUBGROUP];

float sum_of_all(float own) {
    own = subgroupAdd(own);
    if (subgroupElect()) sums[gl_SubgroupID] = own;
    barrier();
    float sum = 0;
    for (uint i = 0; i < gl_NumSubgroups; i++) sum += sums[i];
    return sum;
}

float largest_of_all(float own) {
    own = subgroupMax(own);
    if (subgroupElect()) peaks[gl_SubgroupID] = own;
    barrier();
    for (uint i = 0; i < gl_NumSubgroups; i++) own = max(own, peaks[i]);
    return own;
}

void sum_head(uint row, uint head) {
    float sum = 0;
    for (uint col = gl_LocalInvocationID.x; col < args.head_size; col += THREADS)
        sum += x[row_at(1, row) + head * args.head_size + col];
    sum = sum_of_all(sum);
    if (gl_LocalInvocationID.x == 0) result[row_at(0, row) + head] = sum;
}

// A row has no more choices than a workgroup has invocations.
void take_choices(uint row) {
    uint choice = gl_LocalInvocationID.x, at = row_at(1, row);
    float value = 0;
    if (choice < args.cols) {
        uint id = ids[row_at(2, row) + choice];
        if (check_index(id, args.first_cols)) value = x[at + id];
    }
    if (MODE == REDUCE_NORMALIZED) value /= sum_of_all(value) + args.factor;
    if (MODE == REDUCE_SOFTMAX) {
        float highest = x[at], total = 0;
        for (uint col = choice; col < args.first_cols; col += THREADS)
            highest = max(highest, x[at + col]);
        highest = largest_of_all(highest);
        for (uint col = choice; col < args.first_cols; col += THREADS)
            total += exp(x[at + col] - highest);
        value = exp(value - highest) / sum_of_all(total);
    }
    if (choice < args.cols) result[row_at(0, row) + choice] = value;
}

void main() {
    uint row = gl_WorkGroupID.y;
    if (row >= rows_now()) return;
    if (MODE == REDUCE_SUM)
        sum_head(row, gl_WorkGroupID.x);
    else
        take_choices(row);
}
