#include "backend/planes.h"

#include <math.h>
#include <stdatomic.h>

#include "backend/host.h"
#include "os/file.h"
#include "quant/half.h"

/* A thread packs about this much at a time, then lets the file's pages go. */
#define BATCH_BYTES (256 * KIB)

enum { PIECE_BYTES = 16 };

/* A scale comes with a minimum, and d with dmin, or each alone. */
static size_t field_count(const block_scheme *scheme) {
    return scheme->has_min ? 2 : 1;
}

static size_t factor_bytes(const block_scheme *scheme) {
    return scheme->scale_kind == SCALE_E4M3 ? 0 : 2 * field_count(scheme);
}

static void size_codes(const block_scheme *scheme, row_layout *layout) {
    uint32_t bits = (uint32_t)scheme->code_bits;
    layout->low_bits = bits > 6 ? 8 : bits > 3 ? 4 : 2;
    layout->high_bits = bits - MIN(bits, layout->low_bits);
    if (scheme->scale_bits) layout->scale_bits = scheme->scale_bits <= 4 && scheme->has_min ? 4 : 8;
    layout->unit_high_bits = PLANE_UNIT * layout->high_bits;
    layout->unit_scale_bits =
        (uint32_t)(unit_groups(scheme) * field_count(scheme)) * layout->scale_bits;
}

static void size_records(const block_scheme *scheme, row_layout *layout) {
    uint32_t bits = (uint32_t)(PLANE_UNIT / scheme->cell_weights * cell_bits(*scheme) +
                               (scheme->sign_per_cell ? 0 : PLANE_UNIT) + 4 * unit_groups(scheme));
    layout->low_bits = bits / PLANE_UNIT >= 2 ? 2 : 1;
    layout->scale_bits = layout->unit_scale_bits = 4;
    bits -= PLANE_UNIT * layout->low_bits;
    layout->unit_high_bits = bits > 32 ? 32 : bits > 16 ? 16 : bits > 8 ? 8 : 0;
    while (layout->unit_scale_bits < bits - layout->unit_high_bits) layout->unit_scale_bits *= 2;
}

row_layout row_layout_of(tensor_type type, size_t cols) {
    row_layout layout = {.type = type_info_of(type), .units = ceil_div(cols, PLANE_UNIT)};
    const block_scheme *scheme = &layout.type->scheme;
    if (!layout.type->decode) {
        layout.low_bits = 8 * (uint32_t)layout.type->block_bytes;
        layout.bytes = layout.units * layout.low_bits * 4;
        return layout;
    }
    (scheme->lattice ? size_records : size_codes)(scheme, &layout);
    layout.high_at = layout.units * layout.low_bits * 4;
    layout.scales_at = layout.high_at + layout.units * layout.unit_high_bits / 8;
    layout.factors_at = layout.scales_at + round_up(layout.units * layout.unit_scale_bits / 8, 4);
    size_t blocks = cols / (size_t)scheme->block_weights;
    size_t widest_load = scheme->lattice ? 4 * layout.low_bits : PIECE_BYTES;
    layout.bytes = round_up(layout.factors_at + blocks * factor_bytes(scheme), widest_load);
    return layout;
}

size_t lattice_table_bytes(tensor_type type) {
    const block_scheme *scheme = &type_info_of(type)->scheme;
    return (size_t)scheme->cell_weights << cell_bits(*scheme);
}

/* Of the tables before that of `end`, which may be NULL for all. */
static size_t table_bytes_before(const type_info *end) {
    size_t bytes = 0;
    for (size_t i = 0; type_info_at(i) != end; i++)
        bytes += lattice_table_bytes(type_info_at(i)->type);
    return bytes;
}

size_t lattice_table_at(tensor_type type) {
    return table_bytes_before(type_info_of(type));
}

size_t lattice_tables_bytes(void) {
    return table_bytes_before(NULL);
}

void write_lattice_tables(uint8_t *to) {
    for (size_t t = 0; type_info_at(t); t++) {
        const block_scheme *scheme = &type_info_at(t)->scheme;
        for (unsigned cell = 0; scheme->lattice && cell < 1u << cell_bits(*scheme); cell++)
            for (int i = 0; i < scheme->cell_weights; i++)
                *to++ = (uint8_t)scheme_level(scheme, cell_code(scheme, cell, i));
    }
}

typedef struct {
    uint8_t *panel;
    size_t rows, row;
} row_target;

/* Entry `index` of the plane that starts at `plane`, where entries have `size` bytes. */
static inline uint8_t *entry_at(row_target to, size_t plane, size_t index, size_t size) {
    return to.panel + plane * to.rows + (index * to.rows + to.row) * size;
}

/* Inlined for each count of bits, so that its loops unroll. */
static inline __attribute__((always_inline)) void pack_plane(const uint8_t *codes, uint32_t shift,
                                                             uint32_t bits, row_target to,
                                                             size_t plane, size_t unit) {
    uint32_t fours[8], words[8] = {0}, mask = ((1u << bits) - 1) * 0x01010101u;
    memcpy(fours, codes, sizeof fours);
#pragma GCC unroll 8
    for (uint32_t j = 0; j < 8; j++)
        words[j % bits] |= (fours[j] >> shift & mask) << bits * (j / bits);
    size_t size = MIN(bits * sizeof *words, PIECE_BYTES), pieces = bits * sizeof *words / size;
    for (size_t i = 0; i < pieces; i++)
        memcpy(entry_at(to, plane, unit * pieces + i, size), words + 4 * i, size);
}

static void pack_bits(const uint8_t *codes, uint32_t shift, uint32_t bits, row_target to,
                      size_t plane, size_t unit) {
    if (bits == 1) pack_plane(codes, shift, 1, to, plane, unit);
    if (bits == 2) pack_plane(codes, shift, 2, to, plane, unit);
    if (bits == 4) pack_plane(codes, shift, 4, to, plane, unit);
    if (bits == 8) pack_plane(codes, shift, 8, to, plane, unit);
}

/* Unit `part` of a block becomes unit `unit` of the row. */
static void pack_unit(const row_layout *layout, const block_fields *fields, size_t part,
                      size_t unit, row_target to) {
    const block_scheme *scheme = &layout->type->scheme;
    const uint8_t *codes = fields->code + part * PLANE_UNIT;
    pack_bits(codes, 0, layout->low_bits, to, 0, unit);
    pack_bits(codes, layout->low_bits, layout->high_bits, to, layout->high_at, unit);
    if (!layout->scale_bits) return;
    uint32_t word = 0;
    for (size_t groups = unit_groups(scheme), g = (part + 1) * groups; g-- > part * groups;) {
        if (scheme->has_min) word = word << layout->scale_bits | fields->min[g];
        word = word << layout->scale_bits | (uint32_t)(fields->scale[g] + scheme->scale_offset);
    }
    size_t bytes = layout->unit_scale_bits / 8;
    memcpy(entry_at(to, layout->scales_at, unit, bytes), &word, bytes);
}

/* Likewise, for a lattice. */
static void pack_record(const row_layout *layout, const block_fields *fields, size_t part,
                        size_t unit, row_target to, uint8_t *even_nibble) {
    const block_scheme *scheme = &layout->type->scheme;
    size_t cells = PLANE_UNIT / (size_t)scheme->cell_weights, groups = unit_groups(scheme);
    uint8_t record[16];
    uint32_t rest = 0;
    for (size_t g = groups; g--;) rest = rest << 4 | (uint32_t)fields->scale[part * groups + g];
    for (size_t i = cells; i--;) {
        record[i] = (uint8_t)fields->cell[part * cells + i];
        rest = rest << (cell_bits(*scheme) - 8) | fields->cell[part * cells + i] >> 8;
    }
    if (!scheme->sign_per_cell) memcpy(record + cells, fields->signs + 4 * part, 4);
    memcpy(record + cells + (scheme->sign_per_cell ? 0 : 4), &rest, sizeof rest);

    size_t low = 4 * layout->low_bits, high = layout->unit_high_bits / 8;
    size_t last = layout->unit_scale_bits / 8;
    memcpy(entry_at(to, 0, unit, low), record, low);
    memcpy(entry_at(to, layout->high_at, unit, high), record + low, high);
    memcpy(entry_at(to, layout->scales_at, unit, last), record + low + high, last);
    if (last) return;
    /* Both nibbles are written at once, since `to` may be slow to read. */
    *even_nibble = unit % 2 ? *even_nibble | record[low + high] << 4 : record[low + high];
    if (unit % 2) *entry_at(to, layout->scales_at, unit / 2, 1) = *even_nibble;
}

/* These two return false if the row is not finite. */

static bool pack_floats(const row_layout *layout, const uint8_t *from, size_t cols, row_target to) {
    size_t bytes = cols * layout->type->block_bytes, whole = bytes / PIECE_BYTES;
    for (size_t i = 0; i < whole; i++)
        memcpy(entry_at(to, 0, i, PIECE_BYTES), from + i * PIECE_BYTES, PIECE_BYTES);
    for (size_t i = whole; i < layout->bytes / PIECE_BYTES; i++)
        memset(entry_at(to, 0, i, PIECE_BYTES), 0, PIECE_BYTES);
    if (bytes % PIECE_BYTES)
        memcpy(entry_at(to, 0, whole, PIECE_BYTES), from + whole * PIECE_BYTES,
               bytes % PIECE_BYTES);
    return type_row_is_finite(layout->type->type, from, cols);
}

static bool pack_blocks(const row_layout *layout, const uint8_t *from, row_target to) {
    const type_info *type = layout->type;
    const block_scheme *scheme = &type->scheme;
    size_t parts = (size_t)scheme->block_weights / PLANE_UNIT, bytes = factor_bytes(scheme);
    bool finite = true, in_bf16 = scheme->scale_kind == SCALE_E8M0;
    uint8_t even_nibble = 0;
    for (size_t block = 0; block < layout->units / parts; block++) {
        block_fields fields;
        type->decode(from + block * type->block_bytes, &fields);
        for (size_t part = 0; part < parts; part++)
            if (scheme->lattice)
                pack_record(layout, &fields, part, block * parts + part, to, &even_nibble);
            else
                pack_unit(layout, &fields, part, block * parts + part, to);
        uint16_t factors[2] = {in_bf16 ? f32_to_bf16(fields.d) : f32_to_f16(fields.d),
                               in_bf16 ? f32_to_bf16(fields.dmin) : f32_to_f16(fields.dmin)};
        memcpy(entry_at(to, layout->factors_at, block, bytes), factors, bytes);
        /* The largest level must stay finite too. */
        finite = finite && isfinite(fields.dmin) &&
                 (isfinite(fields.d * 0x1p16f) ||
                  type_row_is_finite(type->type, from + block * type->block_bytes,
                                     (size_t)scheme->block_weights));
    }
    return finite;
}

typedef struct {
    const weight_source *source;
    row_layout layout;
    size_t panel_rows, first, count, batch;
    uint8_t *to;
    atomic_bool *not_finite;
} packing;

/* Panels that lie in one matrix, from its row `first_row`. */
static void pack_run(const packing *job, size_t matrix, size_t first_row, size_t panels,
                     uint8_t *to) {
    const weight_source *source = job->source;
    const row_layout *layout = &job->layout;
    size_t stride = type_row_bytes(source->type, source->cols), height = job->panel_rows;
    size_t rows = MIN(panels * height, source->rows - first_row);
    const uint8_t *from = (const uint8_t *)source->data[matrix] + first_row * stride;
    if (rows % height)
        memset(to + (panels - 1) * height * layout->bytes, 0, height * layout->bytes);
    if (source->in_file_map) file_map_will_read(from, rows * stride);
    for (size_t r = 0; r < rows; r++) {
        row_target target = {to + (r - r % height) * layout->bytes, height, r % height};
        if (!(layout->type->decode ? pack_blocks(layout, from + r * stride, target)
                                   : pack_floats(layout, from + r * stride, source->cols, target)))
            *job->not_finite = true;
    }
    if (source->in_file_map) file_map_done_with(from, rows * stride);
}

static void pack_batch(const void *argument, size_t item, int thread) {
    (void)thread;
    const packing *job = argument;
    size_t per_matrix = ceil_div(job->source->rows, job->panel_rows);
    size_t end = MIN((item + 1) * job->batch, job->count);
    for (size_t i = item * job->batch, panels; i < end; i += panels) {
        size_t panel = (job->first + i) % per_matrix;
        panels = MIN(end - i, per_matrix - panel);
        pack_run(job, (job->first + i) / per_matrix, panel * job->panel_rows, panels,
                 job->to + i * job->panel_rows * job->layout.bytes);
    }
}

size_t panels_to_load(const weight_source *source, size_t panel_rows, size_t *first) {
    size_t per_matrix = ceil_div(source->rows, panel_rows), matrix = *first / per_matrix;
    while (matrix < source->matrices && !source->data[matrix]) *first = ++matrix * per_matrix;
    while (matrix < source->matrices && source->data[matrix]) matrix++;
    return matrix * per_matrix - *first;
}

keel_status packing_pool(const weight_source *source, thread_pool **pool, keel_error *err) {
    size_t first = 0;
    size_t bytes = panels_to_load(source, 1, &first) * type_row_bytes(source->type, source->cols);
    return pool_create(bytes > 2 * MIB ? 0 : 1, pool, err);
}

keel_status pack_panels(const weight_source *source, size_t panel_rows, size_t first, size_t count,
                        uint8_t *to, thread_pool *pool, keel_error *err) {
    atomic_bool not_finite = false;
    packing job = {source,
                   row_layout_of(source->type, source->cols),
                   panel_rows,
                   first,
                   count,
                   .to = to,
                   .not_finite = &not_finite};
    job.batch = ceil_div(BATCH_BYTES, panel_rows * job.layout.bytes);
    pool_run(pool, ceil_div(count, job.batch), pack_batch, &job);
    return not_finite ? host_fail_not_finite(source, err) : KEEL_OK;
}
