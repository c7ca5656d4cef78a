/* What both kinds of matvec share: which rows a block takes, and one item of a weight times one
 * token. */
#pragma once

#include "staging.h"
#include "weights.h"

/* One token's numbers for an item. */
typedef struct {
    piece numbers[2];
    uint64_t tail;
} staged_item;

DEVICE float add_weights(const float *weights, staged_item x, float sum) {
    UNROLL
    for (int i = 0; i < 8; i++) sum = fused(weights[i], as_float(x.numbers[i / 4][i % 4]), sum);
    return sum;
}

DEVICE float add_float_item(scheme type, weight_item item, staged_item x, float sum) {
    float weights[8];
    item_floats(type, item, weights);
    return add_weights(weights, x, sum);
}

/* `dots` are those of the item's halves. With one group, only their sum matters. */
DEVICE float add_dots(scheme type, item_scales scales, const int32_t *dots, uint64_t tail,
                      float sum) {
    uint32_t has_min = flag(type, SCHEME_HAS_MIN), sums = word_of(tail, 1);
    float value;
    if (flag(type, SCHEME_TWO_GROUPS)) {
        value = fused(scales.scale[0], (float)dots[0], scales.scale[1] * (float)dots[1]);
        UNROLL
        for (int half = 0; half < 2; half++)
            if (has_min) value = fused(-scales.min[half], widen(sums, half, 0), value);
    } else {
        value = scales.scale[0] * (float)(dots[0] + dots[1]);
        if (has_min) value = fused(-scales.min[0], as_float(sums), value);
    }
    return fused(value, float_of(tail, 0), sum);
}

DEVICE float add_levels(scheme type, const uint32_t *levels, item_scales scales, staged_item x,
                        float sum) {
    int32_t dots[2] = {0, 0};
    UNROLL
    for (int j = 0; j < 8; j++)
        dots[j / 4] = dot_bytes(levels[j], x.numbers[j / 4][j % 4], dots[j / 4]);
    return add_dots(type, scales, dots, x.tail, sum);
}

/* It decodes each word only as it needs it, which takes fewer registers than add_levels. */
DEVICE float add_item(scheme type, weight_item item, staged_item x, float sum) {
    if (is_float(type)) return add_float_item(type, item, x, sum);
    int32_t dots[2] = {0, 0};
    UNROLL
    for (int j = 0; j < 8; j++)
        dots[j / 4] = dot_bytes(item_levels(type, item, j), x.numbers[j / 4][j % 4], dots[j / 4]);
    return add_dots(type, scales_of(type, item), dots, x.tail, sum);
}

/* Stages eight columns of one token in shared memory. */
DEVICE void share_octet(const product_arguments *a, uint32_t octet, const float *values) {
    uint32_t format = CONSTANT(CONSTANT_STAGING), stage = octet >> stage_shift(format);
    uint32_t record = stage * RECORD_BYTES;
    if (is_staged_in_bytes(format)) {
        rounded_octet rounded = round_octet(format, octet, values);
        if (stage < a->stages) share_u64(record + rounded.bytes_at, rounded.bytes);
        if (stage < a->stages && octet % 4 == 0) share_u64(record + rounded.tail_at, rounded.tail);
    } else if (stage < a->stages) {
        share_piece(record + octet % 2 * 32, piece_of_floats(values));
        share_piece(record + octet % 2 * 32 + 16, piece_of_floats(values + 4));
    }
}

typedef struct {
    const product_arguments *a;
    const gpu_product *product;
    scheme type;
    uint64_t skipped; /* bytes of other experts */
    uint32_t first_row, panels, items;
    uint32_t first_item, tokens; /* of x and the result */
    uint64_t records;
    uint32_t partials_at, squares_at;

    uint32_t tasks;             /* for tasks.h; the rest is for matvec.h */
    uint32_t team_shift, run;   /* a team is 1 << team_shift warps */
    uint32_t team, first_token; /* the warp's */
} matvec;

/* The includer's. It is given the block's rows, and finds its tokens. */
DEVICE void multiply_block(matvec m);

DEVICE void multiply_vectors_by(scheme type, const product_arguments *a, const gpu_product *product,
                                uint32_t place) {
    matvec m;
    __builtin_memset(&m, 0, sizeof m);
    m.a = a;
    m.product = product;
    m.type = type;
    m.first_row = place * a->panels * PANEL_ROWS;
    m.panels = least(a->panels, runs_in(product->rows - m.first_row, PANEL_ROWS));
    m.items = items_in(type, a->cols);
    m.squares_at = MATVEC_TOKENS == 1 ? a->stages * RECORD_BYTES : 0;
    m.partials_at = m.squares_at + 4 * WARP;
    multiply_block(m);
}

DEVICE void multiply_vectors(const product_arguments *a) {
    uint32_t place;
    const gpu_product *product = product_of_block(a, block_x(), &place);
    if (has_last_scheme(a, product))
        multiply_vectors_by(SCHEME_AT(CONSTANT_LAST_SCHEME, product), a, product, place);
    else
        multiply_vectors_by(SCHEME_AT(CONSTANT_SCHEME, product), a, product, place);
}
