/* From a lattice type's cells to its codes. packed.h has the layout. */
#pragma once

#include "backend/cpu/kernels/vector_types.h"

enum { NIBBLE_LINES = BUNDLE_QUADS / 2 };

/* Puts a block of activations in the order in which its weights come out. */
ALWAYS_INLINE void order_for_lattice(block_scheme s, uint8_t *bytes) {
    vu8 order;
    for (int place = 0; place < 4 * LANES; place++)
        order[place] = (uint8_t)lattice_column(s, place % 16);
    for (int at = 0; at < s.block_weights; at += 4 * LANES)
        store_f(bytes + at, (vf)look_up_bytes(load_i(bytes + at), (vi)order));
}

/* The two cells of each row that make pair `pair` of a bundle. */
ALWAYS_INLINE vu16 load_cells(block_scheme s, const uint8_t *block, int bundle,
                              const uint8_t *codes, int pair, int half) {
    vu16 low = (vu16)load_i(codes + pair / 2 * LINE_BYTES + half * sizeof(vi));
    low = pair % 2 ? low >> 8 : low & 0xff;
    int bits = cell_high_bits(s), first = bundle * bundle_pairs(s) * bits;
    if (!bits) return low;
    const uint8_t *highs = block + packed_highs_at(s) * PANEL_ROWS + first / 16 * LINE_BYTES;
    vu16 high = (vu16)((vu)load_i(highs + half * sizeof(vi)) >> first % 16);
    return low | (high << (8 - pair * bits) & (uint16_t)(((1 << bits) - 1) << 8));
}

/* Returns where a bundle's codes are: for a lattice in `nibbles`, where line n has quad 2n in its
 * low nibbles and the next in its high ones, and for other types still at `codes`. */
ALWAYS_INLINE const uint8_t *look_up_cells(block_scheme s, const uint8_t *block, int bundle,
                                           const uint8_t *codes, line *nibbles) {
    if (!s.cell_weights) return codes;
    int pairs = bundle_pairs(s), lines = NIBBLE_LINES / pairs;
    UNROLL
    for (int i = 0; i < 2 * pairs; i++) {
        int pair = i / 2, half = i % 2;
        vu16 cells = load_cells(s, block, bundle, codes, pair, half);
        vu16 indices = s.sign_per_cell ? cells & (uint16_t)((1 << s.index_bits) - 1) : cells;
        vu points = (vu)look_up_words(s.lattice, s.index_bits, (vi)indices);
        UNROLL
        for (int n = pair * lines; n < (pair + 1) * lines; n++) {
            vu signs = s.sign_per_cell
                           ? (vu)((vi16)(cells << (15 - s.index_bits)) >> 15)
                           : (vu)load_i(codes + pairs / 2 * LINE_BYTES + half * sizeof(vi))
                                 << (3 - n);
            nibbles[n][half] =
                select_i(splat_i(0x77777777), (vi)(points >> 2 * (n % lines)), (vi)signs);
        }
    }
    return (const uint8_t *)nibbles;
}
