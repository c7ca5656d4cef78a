// Brings two units of each row and each item of a tile into shared memory, as signed bytes, while
// the two before them are multiplied. Define first: PIECE, which is uvec2 or uvec4; HALF_PIECES, how
// many hold half a unit; and SPACED, for half a unit of zeros between the halves of a row's units.

#include "rounding.glsl"

const uint GROUPS = 2 * UNIT_GROUPS;
const uint OWN_LINES = TILE_ROWS / TILE_ITEMS;

// In halves. Lines of an odd length spread over the banks of shared memory.
const uint UNIT_LENGTH = SPACED ? 3 : 2, ROW_LENGTH = 2 * UNIT_LENGTH + 1, ITEM_LENGTH = 5;

// NVIDIA's matrices load wrongly from an array that is not aligned to 16 bytes, and its compiler
// packs the arrays. So even one that is unused has that size.
shared PIECE tile_levels[TILE_ROWS * ROW_LENGTH * HALF_PIECES];
shared PIECE tile_x[TILE_ITEMS * ITEM_LENGTH * HALF_PIECES];
shared float tile_scales[GROUPS * TILE_ROWS], tile_mins[HAS_MIN ? GROUPS * TILE_ROWS : 4];
shared float tile_steps[2 * TILE_ITEMS], tile_totals[HAS_MIN ? GROUPS * TILE_ITEMS : 4];

uint levels_at(uint line, uint unit) {
    return (line * ROW_LENGTH + unit * UNIT_LENGTH) * HALF_PIECES;
}

uint item_levels_at(uint place, uint unit) {
    return (place * ITEM_LENGTH + unit * 2) * HALF_PIECES;
}

#if HALF_PIECES == 1
#define PUT_HALF(tile, at, words) tile[at] = words
#else
#define PUT_HALF(tile, at, words) tile[at] = words.xy, tile[(at) + 1] = words.zw
#endif

weight_unit next_weights[OWN_LINES];
rounded_unit next_x;

void fetch_tiles(uint item_from, uint first_unit) {
    uint line = gl_LocalInvocationID.x / 2;
    uint index = min(first_unit + gl_LocalInvocationID.x % 2, row_units() - 1);
    [[unroll]] for (uint i = 0; i < OWN_LINES; i++)
        next_weights[i] = fetch_unit(
            SLOT_WEIGHTS, readable_row(matrix, first_row + line + i * TILE_ITEMS), index);
    next_x = load_rounded(item_from, index);
}

void put_tiles(uint first_unit) {
    uint place = gl_LocalInvocationID.x / 2, unit = gl_LocalInvocationID.x % 2;
    [[unroll]] for (uint i = 0; i < OWN_LINES; i++) {
        uint line = place + i * TILE_ITEMS, at = levels_at(line, unit);
        decode_factors(first_unit + unit, next_weights[i]);
        uvec4 first = half_levels(next_weights[i], 0), second = half_levels(next_weights[i], 1);
        PUT_HALF(tile_levels, at, first);
        if (SPACED && first_unit == 0) PUT_HALF(tile_levels, at + HALF_PIECES, uvec4(0));
        PUT_HALF(tile_levels, at + (UNIT_LENGTH - 1) * HALF_PIECES, second);
        [[unroll]] for (uint g = 0; g < UNIT_GROUPS; g++) {
            tile_scales[(unit * UNIT_GROUPS + g) * TILE_ROWS + line] = next_weights[i].scales[g];
            if (HAS_MIN)
                tile_mins[(unit * UNIT_GROUPS + g) * TILE_ROWS + line] = next_weights[i].mins[g];
        }
    }
    PUT_HALF(tile_x, item_levels_at(place, unit), next_x.levels[0]);
    PUT_HALF(tile_x, item_levels_at(place, unit) + HALF_PIECES, next_x.levels[1]);
    tile_steps[unit * TILE_ITEMS + place] = next_x.step;
    if (UNIT_GROUPS == 1) next_x.totals.x += next_x.totals.y;
    [[unroll]] for (uint g = 0; HAS_MIN && g < UNIT_GROUPS; g++)
        tile_totals[(unit * UNIT_GROUPS + g) * TILE_ITEMS + place] = next_x.totals[g];
}

// Adds the products of one of the groups that are in shared memory.
void add_group(uint group);

void add_all_groups() {
    uint item_from = rounded_item_at(item_at(gl_LocalInvocationID.x / 2));
    fetch_tiles(item_from, 0);
    for (uint index = 0; index < row_units(); index += 2) {
        put_tiles(index);
        barrier();
        fetch_tiles(item_from, index + 2);
        uint groups = min(2, row_units() - index) * UNIT_GROUPS;
        [[dont_unroll]] for (uint group = 0; group < groups; group++) add_group(group);
        barrier();
    }
}
