// Brings two units of each row and each item of a tile into shared memory, as signed bytes. Index h
// counts halves of a unit. The x here is what round.comp made.

INPUT(SLOT_X, uvec4, rounded);

const uint TILE_HALVES = 4;
const uint GROUP_HALVES = 2 / UNIT_GROUPS;

// Pairs of words, since a cooperative matrix may be only 8 bytes deep.
shared uvec2 tile_levels[2 * TILE_HALVES * TILE_SIZE], tile_x[2 * TILE_HALVES * TILE_SIZE];
shared float tile_scales[TILE_HALVES * TILE_SIZE], tile_mins[TILE_HALVES * TILE_SIZE];
shared float tile_steps[TILE_HALVES * TILE_SIZE], tile_totals[TILE_HALVES * TILE_SIZE];

// A row's or an item's two halves of a unit are neighbours.
uint bytes_at(uint h, uint line) {
    return (h / 2 * TILE_SIZE + line) * 4 + h % 2 * 2;
}

uint halves_from(uint first_unit) {
    return min(TILE_HALVES, 2 * (row_units() - first_unit));
}

void load_tiles(uint first_unit) {
    uint line = gl_LocalInvocationID.x / 2, second = gl_LocalInvocationID.x % 2;
    uint index = min(first_unit + second, row_units() - 1), item = item_at(line);
    weight_unit unit = load_unit(SLOT_WEIGHTS, readable_row(matrix, first_row + line), index);
    uint from = (row_at(SLOT_X, item / items_per_token()) +
                 (item % args.parts * row_units() + index) * ROUNDED_WORDS) / 4;
    vec3 x_factors = uintBitsToFloat(rounded[from + 2].xyz);
    if (UNIT_GROUPS == 1) x_factors.y += x_factors.z;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        uint h = 2 * second + i, at = h * TILE_SIZE + line;
        uvec4 x = rounded[from + i];
        [[unroll]] for (uint k = 0; k < 2; k++) {
            uint j = 4 * i + 2 * k;
            tile_levels[bytes_at(h, line) + k] =
                uvec2(unit_levels(unit, j), unit_levels(unit, j + 1));
            tile_x[bytes_at(h, line) + k] = k == 0 ? x.xy : x.zw;
        }
        if (i >= UNIT_GROUPS) continue;
        tile_scales[at] = unit.scales[i];
        tile_steps[at] = x_factors.x;
        if (!HAS_MIN) continue;
        tile_mins[at] = unit.mins[i];
        tile_totals[at] = x_factors[1 + i];
    }
}
