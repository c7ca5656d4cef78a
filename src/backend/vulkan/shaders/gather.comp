// Rows of a weight. Each invocation decodes one unit.
#version 450
#define ARGUMENTS weight_arguments
#include "common.glsl"

layout(local_size_x = THREADS) in;

#include "weights.glsl"

RESULT(float, result);
INPUT(SLOT_IDS, uint, ids);

void main() {
    uint row = gl_WorkGroupID.y, index = gl_GlobalInvocationID.x;
    if (row >= rows_now()) return;
    prepare_decoder();
    uint id = ids[row_at(SLOT_IDS, row) + gl_WorkGroupID.z];
    if (index >= row_units() || !check_index(id, args.rows) || !is_bound(id)) return;
    weight_unit unit = load_unit(SLOT_WEIGHTS, id, index);
    [[unroll]] for (uint j = 0; j < 8; j++) {
        vec4 weights = unit_weights(unit, j);
        uint col = index * UNIT_WEIGHTS + 4 * j;
        for (uint i = 0; i < 4 && col + i < args.cols; i++)
            result[row_at(0, row) + gl_WorkGroupID.z * args.cols + col + i] = weights[i];
    }
}
