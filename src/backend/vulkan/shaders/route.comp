// Lists the items that chose each expert: a row of the result is their count, and then the items.
// Their order varies, but no sum depends on it.
#version 450
#define ARGUMENTS weight_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

RESULT(uint, lists);
INPUT(SLOT_IDS, uint, ids);

shared uint count;

void main() {
    uint matrix = gl_WorkGroupID.x, at = row_at(0, matrix), items = rows_now() * args.choices;
    if (gl_LocalInvocationID.x == 0) count = 0;
    barrier();
    for (uint item = gl_LocalInvocationID.x; item < items; item += THREADS) {
        uint id = ids[row_at(SLOT_IDS, item / args.choices) + item % args.choices];
        if (check_index(id, args.matrices) && id == matrix)
            lists[at + 1 + atomicAdd(count, 1)] = item;
    }
    barrier();
    if (gl_LocalInvocationID.x == 0) lists[at] = count;
}
