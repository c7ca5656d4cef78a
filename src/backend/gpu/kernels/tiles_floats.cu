/* Float weights times x in F32, with no matrix instruction. */
#include "fragments_plain.h"

enum { HALF_ITEMS = 1 };
#include "tiles.h"

/* A row is padded to whole stages. */
DEVICE weight_item fetch_half(scheme type, item_place place, uint32_t stage, uint32_t which,
                              uint32_t items) {
    (void)which, (void)items;
    return load_item(type, place, 2 * stage, 0);
}

DEVICE void share_half(scheme type, uint32_t record, uint32_t which, weight_item item) {
    float weights[8];
    item_floats(type, item, weights);
    share_piece(record + 32 * which, piece_of_floats(weights));
    share_piece(record + 32 * which + 16, piece_of_floats(weights + 4));
}

DEVICE void add_stage(scheme type, uint32_t weights, uint32_t x, tile_sums sums) {
    (void)type;
    uint32_t lane = lane_index();
    UNROLL_BY(1)
    for (uint32_t half = 0; half < RECORD_NUMBERS; half += 32) {
        left_fragment lefts[2];
        UNROLL
        for (uint32_t m = 0; m < 2; m++)
            lefts[m] = load_left(lane, weights + 16 * m * RECORD_BYTES + half, RECORD_BYTES, 16);
        UNROLL
        for (uint32_t f = 0; f < MAX_FRAGMENTS; f++) {
            if (f >= CONSTANT(CONSTANT_FRAGMENTS)) continue;
            right_fragment right =
                load_right(lane, x + 16 * f * RECORD_BYTES + half, RECORD_BYTES, 16);
            UNROLL
            for (int m = 0; m < 2; m++) add_floats(sums[f][m], lefts[m], right);
        }
    }
}

KERNEL(tiles_floats, product_arguments, TILE_THREADS, 1) {
    multiply_tiles(&a);
}
