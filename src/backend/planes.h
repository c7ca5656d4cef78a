/* The layout in which GPUs read weights, and the packer that makes it without loss.
 *
 * A row is cut into units of 32 weights, and holds up to four planes, each with all the row's
 * units: low bits, high bits, the groups' scales and minimums, and the blocks' d and dmin. A plane
 * of b bits has b words for a unit, and byte i of (word[j % b] >> b * (j / b)) starts with the bits
 * of weight 4j + i. A row of floats is one plane of 16 or 32 bits, in order, padded with zeros.
 *
 * A lattice's unit is one record: its cells' low bytes, its signs, its cells' high bits, and a
 * nibble for each scale. The first three planes take successive parts of it, whose sizes are powers
 * of two. The last part may be a nibble, which shares a byte with the next unit's. A device has
 * one table for each lattice type, with each cell's levels as signed bytes.
 *
 * Rows may be interleaved in panels. Then each plane is that many times as long, and each of a
 * unit's entries in it, or each 16 bytes of a longer entry, is followed by the same from the next
 * row. */
#pragma once

#include "backend/backend.h"
#include "os/pool.h"

enum { PLANE_UNIT = 32 };

/* Offsets are in bytes from the start of a row that stands alone. */
typedef struct {
    const type_info *type;
    size_t units;
    uint32_t low_bits, high_bits, scale_bits;
    uint32_t unit_high_bits, unit_scale_bits; /* in those two planes */
    size_t high_at, scales_at, factors_at, bytes;
} row_layout;

row_layout row_layout_of(tensor_type type, size_t cols);

static inline size_t unit_groups(const block_scheme *scheme) {
    return PLANE_UNIT / (size_t)scheme->group_weights;
}

/* Zero for a type without a lattice. Any other size is a multiple of 1 KiB. */
size_t lattice_table_bytes(tensor_type type);

/* The tables lie one after another. `write_lattice_tables` fills `to`, which has room for all. */
size_t lattice_table_at(tensor_type type);
size_t lattice_tables_bytes(void);
void write_lattice_tables(uint8_t *to);

/* A pool with as many threads as are worth starting for this weight. */
keel_status packing_pool(const weight_source *source, thread_pool **pool, keel_error *err);

/* Moves `first` past the panels of matrices that have no data, and returns how many panels then
 * follow without a gap. */
size_t panels_to_load(const weight_source *source, size_t panel_rows, size_t *first);

/* Packs `count` panels from panel `first`, counted through all the matrices. A matrix's last panel
 * is filled up with zeros. The file's pages are dropped as they are passed. */
keel_status pack_panels(const weight_source *source, size_t panel_rows, size_t first, size_t count,
                        uint8_t *to, thread_pool *pool, keel_error *err);
