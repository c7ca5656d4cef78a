#include "backend/gpu/weights.h"

#include "backend/gpu/memory.h"

enum { LAYOUT_PLANES = 1 };

/* F32 is not interleaved, since other operations read it too. */
static size_t panel_rows(tensor_type type) {
    return type == TYPE_F32 ? 1 : PANEL_ROWS;
}

static size_t matrix_bytes(const graph_value *weight) {
    return round_up(weight->rows.fixed, panel_rows(weight->type)) *
           row_layout_of(weight->type, weight->cols).bytes;
}

weight_layout gpu_query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    (void)dev, (void)usage;
    return (weight_layout){LAYOUT_PLANES, weight->matrices * matrix_bytes(weight)};
}

void gpu_set_scheme(gpu_kernel_key *key, int first, tensor_type type) {
    row_layout layout = row_layout_of(type, 0);
    const block_scheme *scheme = &layout.type->scheme;
    key->constants[first] =
        layout.low_bits << SCHEME_LOW_BITS | layout.high_bits << SCHEME_HIGH_BITS |
        (uint32_t)scheme->code_offset << SCHEME_CODE_OFFSET |
        (uint32_t)scheme->scale_offset << SCHEME_SCALE_OFFSET |
        layout.scale_bits / 4 << SCHEME_SCALE_NIBBLES |
        (uint32_t)(scheme->group_weights == 16) << SCHEME_TWO_GROUPS |
        (uint32_t)(scheme->block_weights == 256) << SCHEME_LONG_BLOCKS |
        (uint32_t)scheme->has_min << SCHEME_HAS_MIN |
        (uint32_t)(type == TYPE_BF16 || scheme->scale_kind == SCALE_E8M0) << SCHEME_BF16 |
        (uint32_t)(scheme->codebook && !scheme->lattice) << SCHEME_HAS_CODEBOOK |
        (uint32_t)(scheme->scale_kind == SCALE_E4M3) << SCHEME_E4M3;
    if (scheme->lattice)
        key->constants[first + 1] = (uint32_t)scheme->cell_weights << LATTICE_CELL_WEIGHTS |
                                    (uint32_t)cell_bits(*scheme) << LATTICE_CELL_BITS |
                                    layout.unit_high_bits << LATTICE_HIGH_BITS |
                                    layout.unit_scale_bits << LATTICE_SCALE_BITS |
                                    (uint32_t)scheme->scale_shift << LATTICE_SCALE_SHIFT |
                                    (uint32_t)!scheme->sign_per_cell << LATTICE_HAS_SIGNS;
    else if (scheme->codebook)
        memcpy(&key->constants[first + 1], scheme->codebook, 16);
}

gpu_product gpu_product_of(const launch_list *list, value_id weight) {
    const graph_value *value = gpu_value(&list->query, weight);
    row_layout layout = row_layout_of(value->type, value->cols);
    return (gpu_product){.at = gpu_address_of(list, weight),
                         .matrix_bytes = matrix_bytes(value),
                         .lattice = list->lattices + lattice_table_at(value->type),
                         .rows = (uint32_t)value->rows.fixed,
                         .row_bytes = (uint32_t)layout.bytes,
                         .high_at = (uint32_t)layout.high_at,
                         .scales_at = (uint32_t)layout.scales_at,
                         .factors_at = (uint32_t)layout.factors_at};
}

/* A quarter of the staging memory at a time, so that packing overlaps copying. */
static keel_status load_panels(gpu_device *gpu, const weight_source *source, gpu_pointer to,
                               thread_pool *pool, keel_error *err) {
    size_t rows = panel_rows(source->type);
    size_t bytes = rows * row_layout_of(source->type, source->cols).bytes;
    if (bytes > STAGING_BYTES)
        return FAIL(err, KEEL_ERROR_LIMIT, "run this model on another device",
                    "the rows of %s are too long for %s", source->name, gpu->base.info.name);
    for (size_t first = 0, count; (count = panels_to_load(source, rows, &first)); first += count) {
        uint8_t *room;
        count = MIN(count, MAX(STAGING_BYTES / 4 / bytes, 1));
        TRY(gpu_take_staging(gpu, count * bytes, &room, err));
        TRY(pack_panels(source, rows, first, count, room, pool, err));
        TRY(gpu_check(gpu, gpu->api.upload(to + first * bytes, room, count * bytes, gpu->stream),
                      "copy a weight", err));
    }
    return KEEL_OK;
}

keel_status gpu_load_lattices(gpu_device *gpu, const graph *g, keel_error *err) {
    bool needed = false;
    for (size_t i = 0; i < g->value_count; i++)
        needed |= lattice_table_bytes(g->values[i].type) > 0;
    if (!needed || gpu->lattices) return KEEL_OK;
    size_t bytes = lattice_tables_bytes();
    uint8_t *tables;
    TRY(gpu_allocate_at(gpu, bytes, &gpu->lattices, err));
    keel_status status = gpu_take_staging(gpu, bytes, &tables, err);
    if (status == KEEL_OK) {
        write_lattice_tables(tables);
        status = gpu_check(gpu, gpu->api.upload(gpu->lattices, tables, bytes, gpu->stream),
                           "copy to the GPU", err);
    }
    if (status == KEEL_OK) return status;
    gpu_release_at(gpu, gpu->lattices);
    gpu->lattices = 0;
    return status;
}

static void swap_streams(gpu_device *gpu) {
    gpu_stream *stream = gpu->stream;
    uint8_t *staging = gpu->staging;
    gpu->stream = gpu->spare_stream;
    gpu->staging = gpu->spare_staging;
    gpu->spare_stream = stream;
    gpu->spare_staging = staging;
}

static keel_status load_beside_program(gpu_device *gpu, const weight_source *source, gpu_pointer to,
                                       thread_pool *pool, keel_error *err) {
    size_t used = gpu->staging_used;
    swap_streams(gpu);
    gpu->staging_used = 0;
    keel_status status = gpu_open_stream(gpu, err);
    if (status == KEEL_OK) {
        status = load_panels(gpu, source, to, pool, err);
        keel_status finished = gpu_finish(gpu, status == KEEL_OK ? err : &(keel_error){0});
        if (status == KEEL_OK) status = finished;
    }
    swap_streams(gpu);
    gpu->staging_used = used;
    return status;
}

keel_status gpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err) {
    (void)layout;
    gpu_device *gpu = (gpu_device *)dev;
    thread_pool *pool;
    TRY(gpu_enter(gpu, err));
    TRY(packing_pool(source, &pool, err));
    keel_status status = (gpu->is_running ? load_beside_program
                                          : load_panels)(gpu, source, gpu_address(to), pool, err);
    pool_free(pool);
    return status;
}
