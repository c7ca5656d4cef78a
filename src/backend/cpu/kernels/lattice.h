/* From a lattice type's cells to its codes. packed.h has the layout. */
#pragma once

#include "backend/cpu/kernels/vector_types.h"

#ifndef PERMUTED_BITS
#define PERMUTED_BITS 0
#endif

enum { NIBBLE_LINES = BUNDLE_QUADS / 2, MAX_POINT_LINES = MAX_BLOCK_WEIGHTS / 8 };

/* Puts a block of activations in the order in which its weights come out. */
ALWAYS_INLINE void order_for_lattice(block_scheme s, uint8_t *bytes) {
    vu8 order;
    for (int place = 0; place < 4 * LANES; place++)
        order[place] = (uint8_t)lattice_column(s, place % 16);
    for (int at = 0; at < s.block_weights; at += 4 * LANES)
        store_f(bytes + at, (vf)look_up_bytes(load_i(bytes + at), (vi)order));
}

ALWAYS_INLINE const uint8_t *packed_bundle(block_scheme s, const uint8_t *block, int bundle) {
    return block + packed_codes_at(s) * PANEL_ROWS + bundle * code_lines(s) * LINE_BYTES;
}

/* Of the two cells in each row that make pair `pair` of a bundle: the first row's top bytes, which
 * are two bytes apart; the bits below those; and the whole. */
ALWAYS_INLINE const uint8_t *cell_bytes(block_scheme s, const uint8_t *block, int bundle, int pair,
                                        int half) {
    return packed_bundle(s, block, bundle) + pair / 2 * LINE_BYTES + half * sizeof(vi) + pair % 2;
}

ALWAYS_INLINE vu16 load_low_bits(block_scheme s, const uint8_t *block, int bundle, int pair,
                                 int half) {
    unsigned bits = cell_low_bits(s), first = bundle * bundle_pairs(s) * bits;
    if (!bits) return (vu16){0};
    const uint8_t *lows = block + packed_lows_at(s) * PANEL_ROWS + first / 16 * LINE_BYTES;
    vu shifted = (vu)load_i(lows + half * sizeof(vi)) >> first % 16 >> pair * bits;
    return (vu16)shifted & (uint16_t)((1 << bits) - 1);
}

ALWAYS_INLINE vu16 load_cells(block_scheme s, const uint8_t *block, int bundle, int pair,
                              int half) {
    int bits = cell_low_bits(s);
    vu16 bytes = (vu16)load_i(cell_bytes(s, block, bundle, pair & ~1, half));
    bytes = pair % 2 ? bytes >> (8 - bits) : bytes << bits;
    return (bytes & (uint16_t)(0xff << bits)) | load_low_bits(s, block, bundle, pair, half);
}

/* A small lattice is looked up in registers, or else with the indices' top bytes, read where they
 * lie. A larger one's indices have to pass through memory, and a block's worth goes at once. */
ALWAYS_INLINE bool looks_up_blocks(block_scheme s) {
    return s.index_bits > MAX(PERMUTED_BITS, 9);
}

ALWAYS_INLINE vu look_up_pair(block_scheme s, const uint8_t *block, int bundle, int pair,
                              int half) {
#if PERMUTED_BITS
    return (vu)permute_words(s.lattice, s.index_bits, (vi)load_cells(s, block, bundle, pair, half));
#else
    /* A lane gets two neighbouring points, and a ninth bit picks one. */
    const uint8_t *bytes = fresh(cell_bytes(s, block, bundle, pair, half));
    int step = 1 << cell_low_bits(s);
    vu first = (vu)gather_pairs(s.lattice, step, bytes),
       second = (vu)gather_pairs(s.lattice, step, bytes + 2);
    vu points = (first & 0xffff) | second << 16, next = first >> 16 | (second & 0xffff0000);
    points = (vu)select_i((vi)-load_low_bits(s, block, bundle, pair, half), (vi)next, (vi)points);
    IN_REGISTER(points);
    return points;
#endif
}

/* Replaces each word with the table's entry. */
static __attribute__((noinline, unused)) void look_up_words(const uint16_t *table, line *lines,
                                                            int count) {
    typedef uint16_t any_word __attribute__((may_alias));
    for (any_word *word = (any_word *)lines; word < (any_word *)(lines + count); word += 16) {
        UNROLL
        for (int i = 0; i < 16; i++) word[i] = table[word[i]];
    }
}

/* Where looks_up_blocks says so, it gives the points of a block's cells, a line for each pair. */
ALWAYS_INLINE void look_up_block(block_scheme s, const uint8_t *block, line *points) {
    int pairs = bundle_pairs(s), bundles = s.block_weights / BUNDLE_CODES;
    if (!looks_up_blocks(s)) return;
    for (int bundle = 0; bundle < bundles; bundle++) {
        UNROLL
        for (int i = 0; i < 2 * pairs; i++)
            points[bundle * pairs + i / 2][i % 2] =
                (vi)(load_cells(s, block, bundle, i / 2, i % 2) &
                     (uint16_t)((1 << s.index_bits) - 1));
    }
    look_up_words(s.lattice, points, bundles * pairs);
}

/* Returns where a bundle's codes are: for a lattice in `nibbles`, where line n has quad 2n in its
 * low nibbles and the next in its high ones, and for other types in the block. */
ALWAYS_INLINE const uint8_t *bundle_codes(block_scheme s, const uint8_t *block, int bundle,
                                          const line *points, line *nibbles) {
    const uint8_t *codes = packed_bundle(s, block, bundle);
    if (!s.cell_weights) return codes;
    int pairs = bundle_pairs(s), lines = NIBBLE_LINES / pairs;
    UNROLL
    for (int i = 0; i < 2 * pairs; i++) {
        int pair = i / 2, half = i % 2;
        vu found = looks_up_blocks(s) ? (vu)points[bundle * pairs + pair][half]
                                      : look_up_pair(s, block, bundle, pair, half);
        /* A sign for the whole cell is its top bit. */
        vu signs =
            (vu)load_i(codes + (s.sign_per_cell ? 0 : pairs / 2) * LINE_BYTES + half * sizeof(vi));
        if (s.sign_per_cell) signs = (vu)((vi16)(pair ? signs : signs << 8) >> 15);
        UNROLL
        for (int n = pair * lines; n < (pair + 1) * lines; n++)
            nibbles[n][half] = select_i(splat_i(0x77777777), (vi)(found >> 2 * (n % lines)),
                                        (vi)(s.sign_per_cell ? signs : signs << (3 - n)));
    }
    return (const uint8_t *)nibbles;
}
