#include "backend/vulkan/weights.h"

#include <math.h>
#include <stdatomic.h>

#include "backend/host.h"
#include "os/file.h"
#include "os/pool.h"
#include "quant/half.h"

/* A thread packs about this much at a time, then lets the file's pages go. */
#define BATCH_BYTES MIB

enum { ROW_ALIGNMENT = 16 };

static size_t unit_groups(const block_scheme *scheme) {
    return UNIT_WEIGHTS / (size_t)scheme->group_weights;
}

/* A scale comes with a minimum, and d with dmin, or each alone. */
static size_t field_count(const block_scheme *scheme) {
    return scheme->has_min ? 2 : 1;
}

static size_t unit_scale_bytes(const row_layout *layout) {
    const block_scheme *scheme = &layout->type->scheme;
    return unit_groups(scheme) * field_count(scheme) * layout->scale_bits / 8;
}

row_layout row_layout_of(tensor_type type, size_t cols) {
    row_layout layout = {.type = type_info_of(type), .units = ceil_div(cols, UNIT_WEIGHTS)};
    const block_scheme *scheme = &layout.type->scheme;
    if (!layout.type->decode) {
        layout.low_bits = 8 * (uint32_t)layout.type->block_bytes;
        layout.bytes = layout.units * layout.low_bits * 4;
        return layout;
    }
    uint32_t bits = (uint32_t)scheme->code_bits;
    layout.low_bits = bits > 6 ? 8 : bits > 3 ? 4 : 2;
    layout.high_bits = bits - MIN(bits, layout.low_bits);
    if (scheme->scale_bits) layout.scale_bits = scheme->scale_bits <= 4 && scheme->has_min ? 4 : 8;
    layout.high_at = layout.units * layout.low_bits * 4;
    layout.scales_at = layout.high_at + layout.units * layout.high_bits * 4;
    layout.factors_at = layout.scales_at + round_up(layout.units * unit_scale_bytes(&layout), 4);
    size_t factor_bytes = cols / (size_t)scheme->block_weights * field_count(scheme) * 2;
    layout.bytes = round_up(layout.factors_at + factor_bytes, ROW_ALIGNMENT);
    return layout;
}

void set_decoder_constants(const row_layout *layout, kernel_key *key) {
    const block_scheme *scheme = &layout->type->scheme;
    uint32_t *constants = key->constants;
    constants[CONSTANT_LOW_BITS] = layout->low_bits;
    constants[CONSTANT_BF16] = layout->type->type == TYPE_BF16 || scheme->d_is_bf16;
    constants[CONSTANT_UNIT_GROUPS] = constants[CONSTANT_BLOCK_UNITS] = 1;
    if (!layout->type->decode) return;
    constants[CONSTANT_HIGH_BITS] = layout->high_bits;
    constants[CONSTANT_CODE_OFFSET] = (uint32_t)scheme->code_offset;
    constants[CONSTANT_UNIT_GROUPS] = (uint32_t)unit_groups(scheme);
    constants[CONSTANT_BLOCK_UNITS] = (uint32_t)scheme->block_weights / UNIT_WEIGHTS;
    constants[CONSTANT_SCALE_BITS] = layout->scale_bits;
    constants[CONSTANT_SCALE_OFFSET] = (uint32_t)scheme->scale_offset;
    constants[CONSTANT_HAS_MIN] = scheme->has_min;
    if (scheme->codebook) memcpy(&constants[CONSTANT_CODEBOOK], scheme->codebook, 16);
}

weight_layout vulkan_query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    (void)dev;
    uint32_t by_rows = 1u << OP_MATMUL | 1u << OP_EXPERT_MATMUL | 1u << OP_GATHER | 1u << OP_CONV;
    size_t row_bytes = row_layout_of(weight->type, weight->cols).bytes;
    return (weight_layout){usage.other_uses || usage.ops & ~by_rows ? LAYOUT_WHOLE : LAYOUT_PIECES,
                           weight->matrices * weight->rows.fixed * row_bytes};
}

keel_status weight_piece(vulkan_device *vk, value_home home, size_t row_bytes, size_t first_row,
                         region *piece, keel_error *err) {
    if (row_bytes > MIN(vk->policy.binding_bytes, vk->policy.staging_bytes))
        return FAIL(err, KEEL_ERROR_LIMIT, "run this model on another device",
                    "one row of a weight takes %s, which is too much for %s",
                    format_size(row_bytes).text, vk->base.info.name);
    size_t skipped = first_row * row_bytes;
    size_t size = MIN(home.memory.size - skipped, vk->policy.binding_bytes / row_bytes * row_bytes);
    if (home.layout.kind == LAYOUT_WHOLE) {
        TRY(memory_locate(vk, home.memory, piece, err));
        *piece = region_part(*piece, skipped, size);
        return KEEL_OK;
    }
    /* A row that lies across two blocks is a piece of its own. */
    size_t offset = home.memory.offset + skipped;
    size = MIN(size, MAX(memory_room_at(vk, offset) / row_bytes, 1) * row_bytes);
    return memory_locate(vk, (device_memory){home.memory.buffer, offset, size}, piece, err);
}

/* Packing */

/* Inlined for each count of bits, so that its loops unroll. */
static inline __attribute__((always_inline)) void pack_plane(const uint8_t *codes, uint32_t shift,
                                                             uint32_t bits, uint8_t *to) {
    uint32_t fours[8], words[8] = {0}, mask = ((1u << bits) - 1) * 0x01010101u;
    memcpy(fours, codes, sizeof fours);
#pragma GCC unroll 8
    for (uint32_t j = 0; j < 8; j++)
        words[j % bits] |= (fours[j] >> shift & mask) << bits * (j / bits);
    memcpy(to, words, bits * sizeof *words);
}

static void pack_bits(const uint8_t *codes, uint32_t shift, uint32_t bits, uint8_t *to) {
    if (bits == 1) pack_plane(codes, shift, 1, to);
    if (bits == 2) pack_plane(codes, shift, 2, to);
    if (bits == 4) pack_plane(codes, shift, 4, to);
    if (bits == 8) pack_plane(codes, shift, 8, to);
}

/* Unit `part` of a block becomes unit `unit` of the row. */
static void pack_unit(const row_layout *layout, const block_fields *fields, size_t part,
                      size_t unit, uint8_t *row) {
    const block_scheme *scheme = &layout->type->scheme;
    const uint8_t *codes = fields->code + part * UNIT_WEIGHTS;
    pack_bits(codes, 0, layout->low_bits, row + unit * layout->low_bits * 4);
    pack_bits(codes, layout->low_bits, layout->high_bits,
              row + layout->high_at + unit * layout->high_bits * 4);
    if (!layout->scale_bits) return;
    uint32_t word = 0;
    for (size_t groups = unit_groups(scheme), g = (part + 1) * groups; g-- > part * groups;) {
        if (scheme->has_min) word = word << layout->scale_bits | fields->min[g];
        word = word << layout->scale_bits | (uint32_t)(fields->scale[g] + scheme->scale_offset);
    }
    size_t bytes = unit_scale_bytes(layout);
    memcpy(row + layout->scales_at + unit * bytes, &word, bytes);
}

/* False if the row is not finite. */
static bool pack_row(const row_layout *layout, const uint8_t *from, size_t cols, uint8_t *row) {
    const type_info *type = layout->type;
    const block_scheme *scheme = &type->scheme;
    if (!type->decode) {
        size_t bytes = cols * type->block_bytes;
        memcpy(row, from, bytes);
        memset(row + bytes, 0, layout->bytes - bytes);
        return type_row_is_finite(type->type, from, cols);
    }
    size_t parts = (size_t)scheme->block_weights / UNIT_WEIGHTS, count = field_count(scheme);
    bool finite = true;
    for (size_t block = 0; block < layout->units / parts; block++) {
        block_fields fields;
        type->decode(from + block * type->block_bytes, &fields);
        for (size_t part = 0; part < parts; part++)
            pack_unit(layout, &fields, part, block * parts + part, row);
        uint16_t factors[2] = {scheme->d_is_bf16 ? f32_to_bf16(fields.d) : f32_to_f16(fields.d),
                               scheme->d_is_bf16 ? f32_to_bf16(fields.dmin)
                                                 : f32_to_f16(fields.dmin)};
        memcpy(row + layout->factors_at + block * count * 2, factors, count * 2);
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
    size_t first_row, rows, batch_rows;
    uint8_t *to;
    atomic_bool *not_finite;
} packing;

static void pack_batch(const void *argument, size_t item, int thread) {
    (void)thread;
    const packing *job = argument;
    const weight_source *source = job->source;
    size_t stride = type_row_bytes(source->type, source->cols);
    size_t end = MIN((item + 1) * job->batch_rows, job->rows);
    for (size_t i = item * job->batch_rows, count; i < end; i += count) {
        size_t row = (job->first_row + i) % source->rows;
        const uint8_t *from = source->data[(job->first_row + i) / source->rows];
        from += row * stride;
        count = MIN(end - i, source->rows - row);
        if (source->in_file_map) file_map_will_read(from, count * stride);
        for (size_t r = 0; r < count; r++)
            if (!pack_row(&job->layout, from + r * stride, source->cols,
                          job->to + (i + r) * job->layout.bytes))
                *job->not_finite = true;
        if (source->in_file_map) file_map_done_with(from, count * stride);
    }
}

static keel_status load_rows(vulkan_device *vk, const weight_source *source, value_home home,
                             thread_pool *pool, keel_error *err) {
    atomic_bool not_finite = false;
    packing job = {source, row_layout_of(source->type, source->cols), .not_finite = &not_finite};
    job.batch_rows = ceil_div(BATCH_BYTES, job.layout.bytes);
    for (; job.first_row < source->matrices * source->rows; job.first_row += job.rows) {
        region piece;
        size_t window;
        TRY(weight_piece(vk, home, job.layout.bytes, job.first_row, &piece, err));
        TRY(upload_begin(vk, piece, &job.to, &window, err));
        job.rows = window / job.layout.bytes;
        pool_run(pool, ceil_div(job.rows, job.batch_rows), pack_batch, &job);
        if (not_finite) return host_fail_not_finite(source, err);
        TRY(upload_end(vk, region_part(piece, 0, job.rows * job.layout.bytes), err));
    }
    return KEEL_OK;
}

keel_status vulkan_load_weight(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err) {
    thread_pool *pool;
    TRY(pool_create(layout.bytes > 2 * BATCH_BYTES ? 0 : 1, &pool, err));
    to.size = layout.bytes;
    keel_status status =
        load_rows((vulkan_device *)dev, source, (value_home){to, layout}, pool, err);
    pool_free(pool);
    return status;
}
