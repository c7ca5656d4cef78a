/* F16 or BF16 weights on matrix instructions. F16 meets x twice, as rounded and as what that lost,
 * which keeps 22 bits of it. */
#include "common.h"

#if GPU_TIER == TIER_MATRIX
#include FRAGMENTS_HEADER

enum { HALF_ITEMS = 2 };
#include "tiles.h"

/* A row is padded to whole stages. */
DEVICE weight_item fetch_half(scheme type, item_place place, uint32_t stage, uint32_t which,
                              uint32_t items) {
    (void)which, (void)items;
    weight_item item = no_item();
    item.low = load_piece(low_address(type, place, 4 * stage));
    item.more = load_piece(low_address(type, place, 4 * stage + 1));
    return item;
}

DEVICE void share_half(scheme type, uint32_t record, uint32_t which, weight_item item) {
    (void)type;
    share_piece(record + 32 * which, item.low);
    share_piece(record + 32 * which + 16, item.more);
}

/* Matrix instructions cut off their sums where F32 would round, so each stage starts from zero. */
DEVICE void add_stage(scheme type, uint32_t weights, uint32_t x, tile_sums sums) {
    uint32_t lane = lane_index(), step = x_record_bytes(), is_bf16 = flag(type, SCHEME_BF16);
    left_fragment lefts[2][2];
    UNROLL
    for (uint32_t i = 0; i < 4; i++)
        lefts[i / 2][i % 2] =
            load_left(lane, weights + i / 2 * 16 * RECORD_BYTES + i % 2 * 32, RECORD_BYTES, 16);
    UNROLL
    for (uint32_t f = 0; f < MAX_FRAGMENTS; f++) {
        if (f >= CONSTANT(CONSTANT_FRAGMENTS)) continue;
        float fresh[2][8];
        UNROLL
        for (int i = 0; i < 16; i++) fresh[i / 8][i % 8] = 0;
        UNROLL
        for (int part = 3; part >= 0; part--) {
            if (is_bf16 && part >= 2) continue;
            right_fragment right =
                load_right(lane, x + 16 * f * step + 32 * (uint32_t)part, step, 16);
            UNROLL
            for (int m = 0; m < 2; m++) {
                if (is_bf16)
                    add_bf16(fresh[m], lefts[m][part % 2], right);
                else
                    add_f16(fresh[m], lefts[m][part % 2], right);
            }
        }
        UNROLL
        for (int i = 0; i < 16; i++) sums[f][i / 8][i % 8] += fresh[i / 8][i % 8];
    }
}

KERNEL(tiles_halves, product_arguments, TILE_THREADS, 1) {
    multiply_tiles(&a);
}
#endif
