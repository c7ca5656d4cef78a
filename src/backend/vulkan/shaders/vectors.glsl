// The frame of a product for a few tokens, whose speed is that of reading the weights. A workgroup
// takes a few rows, and its invocations take neighbouring units of them. In the paired mode, half of
// those rows are the gates of the other half. The shader that includes this defines add_units.
#extension GL_KHR_shader_subgroup_arithmetic : require

layout(local_size_x_id = CONSTANT_THREADS) in;
layout(constant_id = CONSTANT_TILE_ROWS) const uint SUMS = 4;
layout(constant_id = CONSTANT_TILE_ITEMS) const uint ITEMS = 1;

#include "product.glsl"

const bool PAIRED = MODE != 0;
const uint ROWS = PAIRED ? SUMS / 2 : SUMS;

shared float subgroup_sums[gl_WorkGroupSize.x / LEAST_SUBGROUP][SUMS * ITEMS];

float sums[SUMS * ITEMS];
weight_unit units[SUMS];
uint item_ids[ITEMS];

void add_units(uint index);

float total_of(uint i) {
    float total = 0;
    for (uint s = 0; s < gl_NumSubgroups; s++) total += subgroup_sums[s][i];
    return total;
}

void write_totals(uint matrix, uint first_row, uint first_item, uint items) {
    [[unroll]] for (uint i = 0; i < SUMS * ITEMS; i++) sums[i] = subgroupAdd(sums[i]);
    if (subgroupElect())
        [[unroll]] for (uint i = 0; i < SUMS * ITEMS; i++) subgroup_sums[gl_SubgroupID][i] = sums[i];
    barrier();
    for (uint i = gl_LocalInvocationID.x; i < ROWS * ITEMS; i += gl_WorkGroupSize.x) {
        uint item = first_item + i / ROWS, row = first_row + i % ROWS;
        if (item >= items || !has_row(matrix, row)) continue;
        uint at = i / ROWS * SUMS + i % ROWS;
        if (PAIRED)
            result[place_of(SLOT_RESULT, item, row)] =
                total_of(at) * gate_factor(total_of(at + ROWS));
        else
            write_product(item, row, total_of(at));
    }
}

// Workgroups with the same rows are neighbours, so that the cache serves all but the first.
void main() {
    uint item = gl_WorkGroupID.x * ITEMS, items = rows_now() * items_per_token(), matrix = 0;
    if (item >= items) return;
    if (args.choices != 0)
        matrix = ids[row_at(SLOT_IDS, item / args.choices) + item % args.choices];
    if (!check_index(matrix, args.matrices)) return;
    if (matrix * args.rows >= args.end || (matrix + 1) * args.rows <= args.first) return;
    prepare_decoder();
    uint first_row = first_row_of_grid() + gl_WorkGroupID.y * ROWS;
    [[unroll]] for (uint t = 0; t < ITEMS; t++)
        item_ids[t] = t == 0 ? item : min(item + t, items - 1);
    [[unroll]] for (uint i = 0; i < SUMS * ITEMS; i++) sums[i] = 0;
    for (uint index = gl_LocalInvocationID.x; index < row_units(); index += gl_WorkGroupSize.x) {
        [[unroll]] for (uint r = 0; r < SUMS; r++)
            units[r] = fetch_unit(r < ROWS ? SLOT_WEIGHTS : SLOT_GATES,
                                  readable_row(matrix, first_row + r % ROWS), index);
        add_units(index);
    }
    write_totals(matrix, first_row, item, items);
}
