// The frame of a tiled product. A workgroup takes some rows of one matrix, and some items at a time,
// with two invocations for each item. The shader that includes this defines multiply_tile.

layout(local_size_x_id = CONSTANT_THREADS) in;
layout(constant_id = CONSTANT_TILE_ROWS) const uint TILE_ROWS = TILE_SIZE;
layout(constant_id = CONSTANT_TILE_ITEMS) const uint TILE_ITEMS = TILE_SIZE;

#include "product.glsl"

uint matrix, first_row, first_item, items;

// Item `place` of the tile, or its last item for a place past the end.
uint item_at(uint place) {
    uint index = min(first_item + place, items - 1);
    return args.choices == 0 ? index : ids[row_at(SLOT_IDS, matrix) + 1 + index];
}

void write_place(uint place, uint row, float sum) {
    if (first_item + place < items && has_row(matrix, first_row + row))
        write_product(item_at(place), first_row + row, sum);
}

void multiply_tile();

void main() {
    matrix = args.first / args.rows + gl_WorkGroupID.z;
    first_row = first_row_of_grid() + gl_WorkGroupID.x * TILE_ROWS;
    items = args.choices == 0 ? rows_now() : ids[row_at(SLOT_IDS, matrix)];
    prepare_decoder();
    for (first_item = gl_WorkGroupID.y * TILE_ITEMS; first_item < items;
         first_item += gl_NumWorkGroups.y * TILE_ITEMS)
        multiply_tile();
}
