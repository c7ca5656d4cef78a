#include "backend/vulkan/weights.h"

#include "base/alloc.h"
#include "base/strings.h"

_Static_assert(UNIT_WEIGHTS == PLANE_UNIT, "the shaders read what the packer writes");

void set_decoder_constants(const row_layout *layout, kernel_key *key) {
    const block_scheme *scheme = &layout->type->scheme;
    uint32_t *constants = key->constants;
    constants[CONSTANT_LOW_BITS] = layout->low_bits;
    constants[CONSTANT_BF16] = layout->type->type == TYPE_BF16 || scheme->scale_kind == SCALE_E8M0;
    constants[CONSTANT_UNIT_GROUPS] = constants[CONSTANT_BLOCK_UNITS] = 1;
    if (!layout->type->decode) return;
    constants[CONSTANT_HIGH_BITS] = layout->high_bits;
    constants[CONSTANT_CODE_OFFSET] = (uint32_t)scheme->code_offset;
    constants[CONSTANT_UNIT_GROUPS] = (uint32_t)unit_groups(scheme);
    constants[CONSTANT_BLOCK_UNITS] = (uint32_t)scheme->block_weights / UNIT_WEIGHTS;
    constants[CONSTANT_SCALE_BITS] = layout->scale_bits;
    constants[CONSTANT_SCALE_OFFSET] = (uint32_t)scheme->scale_offset;
    constants[CONSTANT_HAS_MIN] = scheme->has_min;
    constants[CONSTANT_CELL_WEIGHTS] = (uint32_t)scheme->cell_weights;
    constants[CONSTANT_CELL_BITS] = scheme->lattice ? (uint32_t)cell_bits(*scheme) : 8;
    constants[CONSTANT_CELL_SIGNS] = !scheme->sign_per_cell;
    constants[CONSTANT_UNIT_HIGH_BITS] = layout->unit_high_bits;
    constants[CONSTANT_UNIT_SCALE_BITS] = layout->unit_scale_bits;
    constants[CONSTANT_SCALE_SHIFT] = (uint32_t)scheme->scale_shift;
    constants[CONSTANT_E4M3] = scheme->scale_kind == SCALE_E4M3;
    if (scheme->codebook && !scheme->lattice)
        memcpy(&constants[CONSTANT_CODEBOOK], scheme->codebook, 16);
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

static keel_status upload_tables(vulkan_device *vk, const uint8_t *tables, size_t bytes,
                                 keel_error *err) {
    TRY(block_allocate(vk, bytes, FOR_DEVICE, &vk->lattices, err));
    region all = region_of(&vk->lattices);
    for (size_t done = 0, window; done < bytes; done += window) {
        uint8_t *to;
        TRY(upload_begin(vk, region_part(all, done, bytes - done), &to, &window, err));
        memcpy(to, tables + done, window);
        TRY(upload_end(vk, region_part(all, done, window), err));
    }
    return KEEL_OK;
}

static keel_status load_tables(vulkan_device *vk, keel_error *err) {
    uint8_t *tables = mem_alloc(lattice_tables_bytes(), 1);
    if (!tables) return FAIL_MEMORY(err, "the tables of lattices");
    write_lattice_tables(tables);
    keel_status status = upload_tables(vk, tables, lattice_tables_bytes(), err);
    if (status != KEEL_OK) block_free(vk, &vk->lattices);
    mem_free(tables);
    return status;
}

keel_status lattice_table(vulkan_device *vk, tensor_type type, region *table, keel_error *err) {
    if (!vk->lattices.buffer) TRY(load_tables(vk, err));
    *table =
        region_part(region_of(&vk->lattices), lattice_table_at(type), lattice_table_bytes(type));
    return KEEL_OK;
}

static keel_status load_rows(vulkan_device *vk, const weight_source *source, value_home home,
                             thread_pool *pool, keel_error *err) {
    size_t row_bytes = row_layout_of(source->type, source->cols).bytes;
    for (size_t first = 0, rows; (rows = panels_to_load(source, 1, &first)); first += rows) {
        region piece;
        size_t window;
        uint8_t *to;
        TRY(weight_piece(vk, home, row_bytes, first, &piece, err));
        TRY(upload_begin(vk, piece, &to, &window, err));
        rows = MIN(window / row_bytes, rows);
        TRY(pack_panels(source, 1, first, rows, to, pool, err));
        TRY(upload_end(vk, region_part(piece, 0, rows * row_bytes), err));
    }
    return KEEL_OK;
}

keel_status vulkan_load_weight(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err) {
    thread_pool *pool;
    TRY(packing_pool(source, &pool, err));
    to.size = layout.bytes;
    keel_status status =
        load_rows((vulkan_device *)dev, source, (value_home){to, layout}, pool, err);
    pool_free(pool);
    return status;
}
