/* Quantized weights times x in bytes. Sums are exact integers within a group, and F32 across them.
 * A weight's record ends with two floats for each item: its scale and min, or for two groups both
 * scales. Two groups' mins follow those. */
#include "common.h"

#if GPU_TIER == TIER_MATRIX
#include FRAGMENTS_HEADER
#else
#include "fragments_plain.h"
#endif

enum { HALF_ITEMS = 1 };
#include "tiles.h"

/* An integer sum that starts from this float's bits ends as the float BIAS + sum, which saves a
 * conversion. Taking off BIAS * scale is exact, as a scale has under 20 bits. */
#define BIAS 12582912.0f

enum { SCALES_AT = RECORD_NUMBERS, MINS_AT = RECORD_BYTES };

DEVICE weight_item fetch_half(scheme type, item_place place, uint32_t stage, uint32_t which,
                              uint32_t items) {
    return 2 * stage + which < items ? load_item(type, place, 2 * stage, 0) : no_item();
}

DEVICE void share_half(scheme type, uint32_t record, uint32_t which, weight_item item) {
    uint32_t levels[8], two_groups = flag(type, SCHEME_TWO_GROUPS);
    UNROLL
    for (int j = 0; j < 8; j++) levels[j] = item_levels(type, item, j);
    share_piece(record + 32 * which, piece_of(levels));
    share_piece(record + 32 * which + 16, piece_of(levels + 4));
    item_scales scales = scales_of(type, item);
    share_u64(record + SCALES_AT + 8 * which,
              two_floats(scales.scale[0], two_groups ? scales.scale[1] : scales.min[0]));
    if (two_groups && flag(type, SCHEME_HAS_MIN))
        share_u64(record + MINS_AT + 8 * which, two_floats(scales.min[0], scales.min[1]));
}

typedef struct {
    left_fragment levels;
    item_scales scales[LEFT_SLOTS];
} weight_fragment;

DEVICE weight_fragment load_weights(scheme type, uint32_t records, uint32_t which) {
    weight_fragment made;
    uint32_t lane = lane_index(), step = weight_record_bytes();
    made.levels = load_left(lane, records + 32 * which, step, 16);
    UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++) {
        uint32_t record = records + left_row(lane, slot) * step + 8 * which;
        uint64_t scales = shared_u64(record + SCALES_AT), mins = scales >> 32;
        if (flag(type, SCHEME_TWO_GROUPS) && flag(type, SCHEME_HAS_MIN))
            mins = shared_u64(record + MINS_AT);
        UNROLL
        for (int half = 0; half < 2; half++) {
            made.scales[slot].scale[half] = float_of(scales, half);
            made.scales[slot].min[half] = float_of(mins, half);
        }
    }
    return made;
}

DEVICE void add_group(scheme type, const weight_fragment *weights, right_fragment x,
                      const uint64_t *tails, int half, float *sums) {
    uint32_t two_groups = flag(type, SCHEME_TWO_GROUPS);
    int32_t dots[8];
    UNROLL
    for (int i = 0; i < 8; i++) dots[i] = (int32_t)as_bits(BIAS);
    if (two_groups)
        add_bytes_of_piece(lane_index(), dots, weights->levels, x, half);
    else
        add_bytes(dots, weights->levels, x);
    UNROLL
    for (int i = 0; i < 8; i++) {
        const item_scales *scales = &weights->scales[left_slot(i)];
        uint64_t tail = tails[right_slot(i)];
        float scale = scales->scale[half];
        float value = fused(as_float((uint32_t)dots[i]), scale, -BIAS * scale);
        float x_sum = two_groups ? widen(word_of(tail, 1), half, 0) : float_of(tail, 1);
        if (flag(type, SCHEME_HAS_MIN)) value = fused(-scales->min[half], x_sum, value);
        sums[i] = fused(value, float_of(tail, 0), sums[i]);
    }
}

DEVICE void add_item(scheme type, uint32_t weights, uint32_t x, uint32_t which, tile_sums sums) {
    uint32_t lane = lane_index();
    weight_fragment lefts[2];
    UNROLL
    for (uint32_t m = 0; m < 2; m++)
        lefts[m] = load_weights(type, weights + 16 * m * weight_record_bytes(), which);
    UNROLL
    for (uint32_t f = 0; f < MAX_FRAGMENTS; f++) {
        if (f >= CONSTANT(CONSTANT_FRAGMENTS)) continue;
        if (GPU_TIER == TIER_PLAIN && UNPACKS_BYTES && f) {
            /* Kept from the last fragment, the weights would take a register for each byte. */
            warp_barrier();
            UNROLL
            for (uint32_t m = 0; m < 2; m++)
                lefts[m] = load_weights(type, weights + 16 * m * weight_record_bytes(), which);
        }
        uint32_t records = x + 16 * f * RECORD_BYTES;
        right_fragment right = load_right(lane, records + 32 * which, RECORD_BYTES, 16);
        uint64_t tails[RIGHT_SLOTS];
        UNROLL
        for (int slot = 0; slot < RIGHT_SLOTS; slot++)
            tails[slot] = shared_u64(records + right_row(lane, slot) * RECORD_BYTES +
                                     RECORD_NUMBERS + 8 * which);
        UNROLL
        for (int m = 0; m < 2; m++) {
            add_group(type, &lefts[m], right, tails, 0, sums[f][m]);
            if (flag(type, SCHEME_TWO_GROUPS))
                add_group(type, &lefts[m], right, tails, 1, sums[f][m]);
        }
    }
}

DEVICE void add_stage(scheme type, uint32_t weights, uint32_t x, tile_sums sums) {
    if (GPU_TIER == TIER_MATRIX && !flag(type, SCHEME_TWO_GROUPS)) {
        add_item(type, weights, x, 0, sums);
        add_item(type, weights, x, 1, sums);
        return;
    }
    /* Unrolled, these would spill. */
    UNROLL_BY(1)
    for (uint32_t which = 0; which < 2; which++) add_item(type, weights, x, which, sums);
}

KERNEL(tiles_bytes, product_arguments, TILE_THREADS, 1) {
    multiply_tiles(&a);
}
