// What the matrix products share: their operands, and the operation that may follow.

#include "weights.glsl"
#include "activations.glsl"

RESULT(float, result);
INPUT(SLOT_IDS, uint, ids);
INPUT(SLOT_OTHER, float, other);

// A dense product's workgroups cover only the rows that are bound.
uint first_row_of_grid() {
    return args.choices == 0 ? args.first : 0;
}

bool has_row(uint matrix, uint row) {
    return row < args.rows && is_bound(matrix * args.rows + row);
}

// The row itself if it is bound, or else one that is safe to read.
uint readable_row(uint matrix, uint row) {
    return clamp(matrix * args.rows + row, args.first, args.end - 1);
}

uint place_of(uint slot, uint item, uint row) {
    if (args.choices == 0) return row_at(slot, item) + row;
    return row_at(slot, item / items_per_token()) + item % items_per_token() * args.rows + row;
}

float gate_factor(float gate) {
    return activated((args.follower - MAP_ACTIVATION) % FUSED_ACTIVATIONS, gate);
}

void write_product(uint item, uint row, float sum) {
    if (args.follower != MAP_COPY) {
        float operand = other[place_of(SLOT_OTHER, item, row)];
        sum = args.follower == MAP_ADD ? sum + operand : sum * gate_factor(operand);
    }
    result[place_of(SLOT_RESULT, item, row)] = sum;
}
