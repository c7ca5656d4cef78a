/* The one decoder of weights, for the planes that backend/planes.h lays out. It follows the formula
 * in quant/types.h. A thread takes an item at a time: 32 quantized weights, or 8 floats. */
#pragma once

#include "common.h"

typedef struct {
    uint32_t fields, codebook[4];
    uint64_t lattice; /* the address of its table */
} scheme;

DEVICE scheme scheme_from(uint32_t fields, uint32_t a, uint32_t b, uint32_t c, uint32_t d,
                          uint64_t lattice) {
    scheme made = {fields, {a, b, c, d}, lattice};
    return made;
}

#define SCHEME_AT(first, product)                                              \
    scheme_from(CONSTANT(first), CONSTANT((first) + 1), CONSTANT((first) + 2), \
                CONSTANT((first) + 3), CONSTANT((first) + 4), (product)->lattice)

DEVICE uint32_t field(scheme type, int lowest, int width) {
    return type.fields >> lowest & ((1u << width) - 1);
}

DEVICE uint32_t flag(scheme type, int which) {
    return field(type, which, 1);
}

DEVICE uint32_t low_bits(scheme type) {
    return field(type, SCHEME_LOW_BITS, 6);
}

DEVICE uint32_t high_bits(scheme type) {
    return field(type, SCHEME_HIGH_BITS, 2);
}

DEVICE uint32_t is_float(scheme type) {
    return low_bits(type) > 8;
}

DEVICE uint32_t scale_bits(scheme type) {
    return 4 * field(type, SCHEME_SCALE_NIBBLES, 2);
}

DEVICE uint32_t lattice_field(scheme type, int lowest, int width) {
    return flag(type, SCHEME_HAS_CODEBOOK) ? 0 : type.codebook[0] >> lowest & ((1u << width) - 1);
}

/* Zero if the type has no lattice. */
DEVICE uint32_t cell_weights(scheme type) {
    return lattice_field(type, LATTICE_CELL_WEIGHTS, 4);
}

/* 1 if two items share each byte of the third plane. */
DEVICE uint32_t in_nibbles(scheme type) {
    return lattice_field(type, LATTICE_SCALE_BITS, 8) == 4;
}

/* The bytes of one item in each plane. */

DEVICE uint32_t low_bytes(scheme type) {
    return is_float(type) ? low_bits(type) : 4 * low_bits(type);
}

DEVICE uint32_t high_bytes(scheme type) {
    return 4 * high_bits(type) + lattice_field(type, LATTICE_HIGH_BITS, 8) / 8;
}

DEVICE uint32_t scale_bytes(scheme type) {
    if (cell_weights(type)) return runs_in(lattice_field(type, LATTICE_SCALE_BITS, 8), 8);
    return (scale_bits(type) << flag(type, SCHEME_HAS_MIN) << flag(type, SCHEME_TWO_GROUPS)) / 8;
}

DEVICE uint32_t factor_bytes(scheme type) {
    return is_float(type) || flag(type, SCHEME_E4M3) ? 0 : 2u << flag(type, SCHEME_HAS_MIN);
}

/* F32 is not interleaved, since other operations read it too. */
DEVICE uint32_t panel_rows(scheme type) {
    return low_bits(type) == 32 ? 1 : PANEL_ROWS;
}

DEVICE uint32_t block_of(scheme type, uint32_t item) {
    return item >> 3 * flag(type, SCHEME_LONG_BLOCKS);
}

DEVICE uint32_t items_in(scheme type, uint32_t cols) {
    return is_float(type) ? runs_in(cols, 8) : cols / 32;
}

/* Where an item lies in each plane. */
typedef struct {
    uint64_t low, high, scales, factors;
    uint32_t is_odd;
} item_place;

DEVICE item_place place_of(scheme type, const gpu_product *product, uint64_t matrix, uint32_t row,
                           uint32_t item) {
    uint32_t rows = panel_rows(type), within = row & (rows - 1), index = item * rows + within;
    uint64_t panel = matrix + (uint64_t)(row - within) * product->row_bytes;
    item_place place = {panel +
                            (item * rows * low_bytes(type) + within * least(low_bytes(type), 16)),
                        panel + (product->high_at * rows + index * high_bytes(type)),
                        panel + (product->scales_at * rows +
                                 ((item >> in_nibbles(type)) * rows + within) * scale_bytes(type)),
                        panel + (product->factors_at * rows +
                                 (block_of(type, item) * rows + within) * factor_bytes(type)),
                        item % 2};
    return place;
}

/* As it was loaded. Nothing is decoded until it is needed, so that loads stay in flight. */
typedef struct {
    piece low, more;
    uint64_t high;
    uint32_t scales, factors, is_odd;
} weight_item;

DEVICE weight_item no_item(void) {
    weight_item none = {{0, 0, 0, 0}, {0, 0, 0, 0}, 0, 0, 0, 0};
    return none;
}

DEVICE uint32_t load_field(uint64_t at, uint32_t bytes) {
    return bytes == 4 ? load_u32(at) : bytes == 2 ? load_u16(at) : bytes == 1 ? load_u8(at) : 0;
}

DEVICE uint64_t low_address(scheme type, item_place place, uint32_t ahead) {
    return place.low + (uint64_t)ahead * (panel_rows(type) * low_bytes(type));
}

DEVICE uint64_t scales_address(scheme type, item_place place, uint32_t ahead) {
    return place.scales +
           (uint64_t)(ahead >> in_nibbles(type)) * (panel_rows(type) * scale_bytes(type));
}

DEVICE piece load_low(uint64_t at, int once) {
    if (once) return stream_piece(at);
    return load_piece(at);
}

/* The item `ahead` of a place's. The two items' places within a block of 256 may not add up to 8,
 * and `ahead` is even.
 * `once` is for weights that no other block reads. */
DEVICE weight_item load_item(scheme type, item_place place, uint32_t ahead, int once) {
    weight_item item = no_item();
    uint32_t rows = panel_rows(type);
    uint64_t low = low_address(type, place, ahead), skipped = (uint64_t)ahead * rows;
    if (low_bytes(type) == 8) {
        uint64_t words = load_u64(low);
        item.low[0] = word_of(words, 0);
        item.low[1] = word_of(words, 1);
    } else if (low_bytes(type) == 4) {
        item.low[0] = load_u32(low);
    } else {
        item.low = load_low(low, once);
    }
    if (low_bytes(type) == 32) item.more = load_low(low + 16 * rows, once);
    uint64_t high = place.high + skipped * high_bytes(type);
    item.high = high_bytes(type) == 8 ? load_u64(high) : load_field(high, high_bytes(type));
    item.scales = load_field(scales_address(type, place, ahead), scale_bytes(type));
    item.is_odd = place.is_odd;
    item.factors =
        load_field(place.factors + (uint64_t)block_of(type, ahead) * (rows * factor_bytes(type)),
                   factor_bytes(type));
    return item;
}

/* Brings what load_item would load into the L2 cache. */
DEVICE void prefetch_item(scheme type, item_place place, uint32_t ahead) {
    uint32_t rows = panel_rows(type);
    uint64_t low = low_address(type, place, ahead), skipped = (uint64_t)ahead * rows;
    prefetch(low);
    if (low_bytes(type) == 32) prefetch(low + 16 * rows);
    if (high_bytes(type)) prefetch(place.high + skipped * high_bytes(type));
    if (scale_bytes(type)) prefetch(scales_address(type, place, ahead));
    if (factor_bytes(type))
        prefetch(place.factors + (uint64_t)block_of(type, ahead) * (rows * factor_bytes(type)));
}

/* The same for some items of the panel that starts at `row`. A whole warp calls this. */
DEVICE void prefetch_panel(scheme type, const gpu_product *product, uint64_t matrix, uint32_t row,
                           uint32_t first, uint32_t count) {
    item_place place =
        place_of(type, product, matrix + (uint64_t)row * product->row_bytes, 0, first);
    uint32_t blocks = block_of(type, first + count - 1) - block_of(type, first) + 1;
    prefetch_run(place.low, count * PANEL_ROWS * low_bytes(type));
    if (high_bytes(type)) prefetch_run(place.high, count * PANEL_ROWS * high_bytes(type));
    if (scale_bytes(type))
        prefetch_run(place.scales, (count * PANEL_ROWS >> in_nibbles(type)) * scale_bytes(type));
    if (factor_bytes(type)) prefetch_run(place.factors, blocks * PANEL_ROWS * factor_bytes(type));
}

DEVICE void item_floats(scheme type, weight_item item, float *weights) {
    if (low_bits(type) == 16) {
        unpack_halves(item.low, flag(type, SCHEME_BF16), weights);
    } else {
        unpack_floats(item.low, weights);
        unpack_floats(item.more, weights + 4);
    }
}

/* The codes of weights 4j to 4j + 3, a byte each. */
DEVICE uint32_t item_codes(scheme type, weight_item item, int j) {
    uint32_t codes = low_bits(type) == 8   ? (j < 4 ? item.low[j % 4] : item.more[j % 4])
                     : low_bits(type) == 4 ? item.low[j % 4] >> j / 4 * 4 & 0x0f0f0f0f
                                           : item.low[j % 2] >> j / 2 * 2 & 0x03030303;
    if (high_bits(type) == 1) codes |= (word_of(item.high, 0) >> j & 0x01010101) << low_bits(type);
    if (high_bits(type) == 2) codes |= (word_of(item.high, j % 2) >> j / 2 * 2 & 0x03030303) << 4;
    return codes;
}

/* Bits of a lattice's record, which lie in one plane. */
DEVICE uint32_t record_bits(scheme type, weight_item item, uint32_t at, uint32_t count) {
    uint32_t high_at = 8 * low_bytes(type), last_at = high_at + 8 * high_bytes(type);
    uint32_t word = at < high_at ? (uint32_t)(two_words(item.low[0], item.low[1]) >> at % 64)
                    : at < last_at
                        ? word_of(item.high, 0) >> (at - high_at)
                        : item.scales >> (at - last_at + 4 * (item.is_odd & in_nibbles(type)));
    return word & ((1u << count) - 1);
}

/* Where the high bits of a cell lie in the record. The scales follow the last cell's. */
DEVICE uint32_t cell_high_at(scheme type, uint32_t cell) {
    return (cell_weights(type) == 8 ? 32 : 64) + 32 * lattice_field(type, LATTICE_HAS_SIGNS, 1) +
           cell * (lattice_field(type, LATTICE_CELL_BITS, 4) - 8);
}

DEVICE uint32_t lattice_levels(scheme type, weight_item item, uint32_t j) {
    uint32_t is_long = cell_weights(type) == 8, cell = j >> is_long;
    uint32_t high = record_bits(type, item, cell_high_at(type, cell),
                                lattice_field(type, LATTICE_CELL_BITS, 4) - 8);
    uint32_t index = record_bits(type, item, 8 * cell, 8) | high << 8;
    uint32_t levels = load_u32(type.lattice + 4 * ((index << is_long) + (j & is_long)));
    if (!lattice_field(type, LATTICE_HAS_SIGNS, 1)) return levels;
    /* The product moves bit i to byte i. No level is zero, so negating one carries nothing. */
    uint32_t signs =
        record_bits(type, item, cell_high_at(type, 0) - 32 + 4 * j, 4) * 0x00204081 & 0x01010101;
    return (levels ^ signs * 0xff) + signs;
}

/* The levels of weights 4j to 4j + 3, as signed bytes. */
DEVICE uint32_t item_levels(scheme type, weight_item item, int j) {
    if (cell_weights(type)) return lattice_levels(type, item, (uint32_t)j);
    uint32_t codes = item_codes(type, item, j);
    if (flag(type, SCHEME_HAS_CODEBOOK)) {
        uint32_t upper = (codes >> 3 & 0x01010101) * 0xff, indices = codes & 0x07070707;
        return (look_up_bytes(type.codebook[0], type.codebook[1], indices) & ~upper) |
               (look_up_bytes(type.codebook[2], type.codebook[3], indices) & upper);
    }
    uint32_t offset = field(type, SCHEME_CODE_OFFSET, 8);
    return offset ? (codes + (128 - offset) * 0x01010101) ^ 0x80808080 : codes;
}

/* For each half of an item, weight = scale * level - min. Both are exact. */
typedef struct {
    float scale[2], min[2];
} item_scales;

DEVICE float odd_scale(scheme type, weight_item item, uint32_t group) {
    uint32_t at = cell_high_at(type, cell_weights(type) == 8 ? 4 : 8) + 4 * group;
    return (float)(2 * record_bits(type, item, at, 4) + 1) *
           as_float((127 - lattice_field(type, LATTICE_SCALE_SHIFT, 4)) << 23);
}

/* Halved, since the codebook is doubled. */
DEVICE float e4m3_scale(uint32_t bits) {
    return bits < 8 ? (float)bits * (1.0f / 1024) : as_float((bits << 20) + ((127 - 8) << 23));
}

DEVICE item_scales scales_of(scheme type, weight_item item) {
    item_scales made;
    uint32_t bits = scale_bits(type), has_min = flag(type, SCHEME_HAS_MIN), mask = (1u << bits) - 1;
    UNROLL
    for (uint32_t half = 0; half < 2; half++) {
        made.scale[half] = widen(item.factors, 0, flag(type, SCHEME_BF16));
        made.min[half] = has_min ? widen(item.factors, 1, flag(type, SCHEME_BF16)) : 0;
        if (!bits) continue;
        uint32_t which = half & flag(type, SCHEME_TWO_GROUPS),
                 group = item.scales >> which * (bits << has_min);
        if (flag(type, SCHEME_E4M3))
            made.scale[half] = e4m3_scale(group & mask);
        else if (cell_weights(type))
            made.scale[half] *= odd_scale(type, item, which);
        else
            made.scale[half] *=
                (float)(int32_t)((group & mask) - field(type, SCHEME_SCALE_OFFSET, 8));
        if (has_min) made.min[half] *= (float)(group >> bits & mask);
    }
    return made;
}

/* The product that a block takes, and its place among that product's blocks. */
DEVICE const gpu_product *product_of_block(const product_arguments *a, uint32_t block,
                                           uint32_t *place) {
    uint32_t first = a->products[0].end_block, second = a->products[1].end_block;
    *place = block - (block < first ? 0 : block < second ? first : second);
    return a->products + (block >= first) + (block >= second);
}

/* Whether that is the last of several, and has a type of its own. */
DEVICE int has_last_scheme(const product_arguments *a, const gpu_product *product) {
    return CONSTANT(CONSTANT_LAST_SCHEME) &&
           product->end_block == a->products[MAX_PRODUCTS - 1].end_block;
}

/* For experts, `item` is token * choices + choice; otherwise it is the token. */
DEVICE uint64_t item_row(gpu_rows rows, const product_arguments *a, uint32_t item) {
    if (!a->choices) return row_at(rows, item);
    return row_at(rows, item / a->choices) + (uint64_t)(item % a->choices) * a->products->rows * 4;
}

/* The row of x, counted in runs of `cols`, that an expert's item multiplies. */
DEVICE uint32_t run_of_item(const product_arguments *a, uint32_t item) {
    return a->choices && a->parts == 1 ? item / a->choices : item;
}

DEVICE uint64_t run_at(const product_arguments *a, uint32_t run) {
    if (a->parts == 1) return row_at(a->x, run);
    return row_at(a->x, run / a->parts) + (uint64_t)(run % a->parts) * a->cols * 4;
}
