// The columns of a row's largest scores. An invocation takes one column, whose place in the result
// is the count of those that beat it.
#version 450
#define ARGUMENTS map_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(uint, result);
INPUT(1, uint, scores);

const uint AHEAD = 8;

shared uint group_keys[MAX_RANKED_GROUPS];
shared bool group_is_used[MAX_RANKED_GROUPS];

uint beats(uint key, uint index, uint own_key, uint own_index) {
    return uint(key > own_key || (key == own_key && index < own_index));
}

uint key_of_group(uint at, uint size) {
    uint best = INFINITY_BITS | 0x80000000u, second = best;
    for (uint col = 0; col < size; col++) {
        uint score = scores[at + col];
        if (rank_key(score) > rank_key(second)) second = score;
        if (rank_key(score) > rank_key(best)) second = best, best = score;
    }
    return rank_key(floatBitsToUint(uintBitsToFloat(best) + uintBitsToFloat(second)));
}

void choose_groups(uint at, uint size) {
    uint group = gl_LocalInvocationID.x, rank = 0;
    if (group < args.groups) group_keys[group] = key_of_group(at + group * size, size);
    barrier();
    if (group < args.groups) {
        for (uint other = 0; other < args.groups; other++)
            rank += beats(group_keys[other], other, group_keys[group], group);
        group_is_used[group] = rank < args.used_groups;
    }
    barrier();
}

bool is_used(uint group) {
    return args.groups == 1 || group_is_used[group];
}

void main() {
    uint row = gl_WorkGroupID.y, col = gl_GlobalInvocationID.x, rank = 0;
    if (row >= rows_now()) return;
    uint at = row_at(1, row), size = args.first_cols / args.groups;
    if (args.groups > 1) choose_groups(at, size);
    if (col >= args.first_cols || !is_used(col / size)) return;
    uint own = rank_key(scores[at + col]);
    for (uint group = 0; group < args.groups; group++) {
        uint end = is_used(group) ? (group + 1) * size : 0;
        for (uint first = group * size; first < end && rank < args.cols; first += AHEAD)
            [[unroll]] for (uint i = 0; i < AHEAD; i++) {
                uint other = rank_key(scores[at + min(first + i, end - 1)]);
                rank += first + i < end ? beats(other, first + i, own, col) : 0;
            }
    }
    if (rank < args.cols) result[row_at(0, row) + rank] = col;
}
