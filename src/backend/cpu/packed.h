/* How the CPU stores a matrix: in panels of two vectors' worth of rows, so that each 32-bit lane of
 * a vector belongs to one row and a kernel never sums across lanes. A panel is one run of bytes,
 * read from start to end. Packing loses nothing.
 *
 * A line is four bytes from each row of the panel. A panel is a list of blocks:
 *
 *     block types   d and, with a minimum, dmin (16 bits a row each); the scales and minimums as
 *                   one bundle; then the codes, in bundles of 32
 *     lattices      d; the scales; the cells' low bits; then for each 32 weights, lines of the
 *                   cells' top bytes and one of signs
 *     F32, F16      32 columns, one after another
 *     BF16          16 lines, each a pair of columns
 *
 * A bundle holds quads: four neighbouring values of each row, which unpack to the bytes of a line.
 * Each line has one quad in its bytes' low bits, a single mask away. The other quads are cut up
 * among the bits to spare, in order.
 *
 * A lattice's cells are looked up in pairs, one in each half of a lane. A line has the top bytes of
 * one pair in bytes 0 and 2, and of the next in 1 and 3; each half of a line of low bits has those
 * of successive pairs. The weights then come out in the order of lattice_column. */
#pragma once

#include "quant/types.h"

enum { FLOAT_BLOCK_COLS = 32, BUNDLE_CODES = 32, BUNDLE_QUADS = 8, MAX_PANEL_ROWS = 32 };

#ifdef QUICK_TO_COMPILE /* for builds that only check the kernels */
#define ALWAYS_INLINE static inline
#define UNROLL
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

ALWAYS_INLINE int bundle_lines(int quads, int bits) {
    return (quads * bits + 7) / 8;
}

/* The `mask` bits of each byte of a quad lie `shift` bits higher in a line. */
typedef struct {
    uint32_t mask; /* zero if the line has none of the quad */
    int shift;
} quad_piece;

ALWAYS_INLINE quad_piece piece_in_line(int quads, int bits, int quad, int line) {
    int lines = bundle_lines(quads, bits), spare = 8 - bits;
    if (quad < lines) return (quad_piece){quad == line ? 0x01010101u * ((1u << bits) - 1) : 0, 0};
    int line_start = line * spare - (quad - lines) * bits; /* counted in the quad's bits */
    int first = MAX(line_start, 0), end = MIN(line_start + spare, bits);
    if (first >= end) return (quad_piece){0, 0};
    return (quad_piece){0x01010101u * ((1u << end) - (1u << first)), bits - line_start};
}

ALWAYS_INLINE int scheme_groups(block_scheme s) {
    return s.block_weights / s.group_weights;
}

ALWAYS_INLINE int scale_quads(block_scheme s) {
    return s.scale_bits ? scheme_groups(s) * (1 + s.has_min) / 4 : 0;
}

/* Of a lattice: the pairs of cells in a bundle, and the bits of a cell below its top byte. */
ALWAYS_INLINE int bundle_pairs(block_scheme s) {
    return s.cell_weights == 8 ? 2 : 4;
}

ALWAYS_INLINE int cell_low_bits(block_scheme s) {
    return s.cell_weights ? cell_bits(s) - 8 : 0;
}

/* The column, in its bundle, of byte `place % 4` of quad `place / 4`. */
ALWAYS_INLINE int lattice_column(block_scheme s, int place) {
    int quad = place / 4, byte = place % 4;
    if (s.cell_weights == 4) return quad / 2 * 8 + 2 * byte + quad % 2;
    return quad / 4 * 16 + 4 * byte + quad % 2 * 2 + quad / 2 % 2;
}

ALWAYS_INLINE int code_lines(block_scheme s) {
    return s.cell_weights ? bundle_pairs(s) / 2 + !s.sign_per_cell : s.code_bits;
}

/* These four are in bytes for each row of the panel. */
ALWAYS_INLINE size_t packed_scales_at(block_scheme s) {
    return s.scale_kind == SCALE_E4M3 ? 0 : s.has_min ? 4 : 2;
}

ALWAYS_INLINE size_t packed_lows_at(block_scheme s) {
    return packed_scales_at(s) + 4 * (size_t)bundle_lines(scale_quads(s), s.scale_bits);
}

ALWAYS_INLINE size_t packed_codes_at(block_scheme s) {
    int pairs = s.block_weights / BUNDLE_CODES * bundle_pairs(s);
    return packed_lows_at(s) + (size_t)(2 * pairs * cell_low_bits(s) / 8);
}

ALWAYS_INLINE size_t packed_block_size(block_scheme s) {
    return packed_codes_at(s) + (size_t)(s.block_weights * code_lines(s) / 8);
}

typedef struct {
    const type_info *type;
    size_t rows, cols;
    size_t panel_rows, panels; /* the last panel is padded with zeros */
    size_t blocks;             /* in a panel; for floats the last is padded with zeros */
    size_t block_cols, block_bytes, panel_bytes;
    size_t file_row_bytes;
} packed_shape;

packed_shape packed_shape_of(tensor_type type, size_t rows, size_t cols, size_t panel_rows);

/* Packs blocks [first_block, first_block + block_count) of one panel of a matrix that is laid out
 * as in a file. False if they hold a NaN or an infinity. */
bool pack_blocks(const packed_shape *shape, const uint8_t *matrix, size_t panel, size_t first_block,
                 size_t block_count, uint8_t *packed);

/* Gives the bits that type_decode_row gives for the file's row. */
void packed_decode_row(const packed_shape *shape, const uint8_t *packed_matrix, size_t row,
                       float *weights);
