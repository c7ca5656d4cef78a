#include "backend/cpu/weights.h"

#include "backend/cpu/expert_cache.h"
#include "backend/host.h"
#include "os/file.h"

/* A thread packs about this much at a time, then lets the file's pages go. */
#define PIECE_BYTES (2 * MIB)
#define SMALL_MATRIX_BYTES (8 * MIB)

weight_layout cpu_query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    const cpu_kernels *kernels = ((cpu_device *)dev)->kernels;
    uint32_t products = 1u << OP_MATMUL | 1u << OP_EXPERT_MATMUL | 1u << OP_CONV;
    size_t rows = weight->rows.fixed;
    if (usage.other_uses || usage.ops & ~(products | 1u << OP_GATHER))
        return (weight_layout){LAYOUT_PLAIN, weight->matrices * rows * weight->stride};
    weight_layout in_file = {LAYOUT_IN_FILE, weight->matrices * sizeof(void *)};
    if (!(usage.ops & products) || !matmul_kernels_for(kernels, weight->type)) return in_file;
    packed_shape shape = packed_shape_of(weight->type, rows, weight->cols, kernels->panel_rows);
    if (usage.prefer_file && usage.ops != 1u << OP_EXPERT_MATMUL) return in_file;
    if (usage.prefer_file)
        return (weight_layout){LAYOUT_CACHED,
                               expert_cache_bytes(&shape, weight->matrices, usage.room)};
    return (weight_layout){LAYOUT_PACKED, weight->matrices * shape.panels * shape.panel_bytes};
}

typedef struct {
    const weight_source *source;
    packed_shape shape;
    size_t piece_panels, pieces; /* in one matrix */
    bool lets_go;
    uint8_t *packed;
    atomic_bool *not_finite;
} packing;

static void pack_piece(const void *argument, size_t item, int thread) {
    (void)thread;
    const packing *job = argument;
    const packed_shape *shape = &job->shape;
    size_t matrix = item / job->pieces, first = item % job->pieces * job->piece_panels;
    size_t end = MIN(first + job->piece_panels, shape->panels);
    const uint8_t *file = job->source->data[matrix];
    size_t start = first * shape->panel_rows * shape->file_row_bytes;
    size_t bytes = MIN(end * shape->panel_rows, shape->rows) * shape->file_row_bytes - start;
    if (job->source->in_file_map) file_map_will_read(file + start, bytes);
    for (size_t panel = first; panel < end; panel++) {
        uint8_t *to = job->packed + (matrix * shape->panels + panel) * shape->panel_bytes;
        if (!pack_blocks(shape, file, panel, 0, shape->blocks, to)) *job->not_finite = true;
    }
    if (job->lets_go) file_map_done_with(file + start, bytes);
}

bool pack_weight(const weight_source *source, const packed_shape *shape, thread_pool *pool,
                 uint8_t *packed) {
    atomic_bool not_finite = false;
    packing job = {.source = source, .shape = *shape, .packed = packed, .not_finite = &not_finite};
    job.piece_panels = MIN(ceil_div(PIECE_BYTES, shape->panel_bytes),
                           ceil_div(shape->panels, 2 * (size_t)pool_size(pool)));
    job.pieces = ceil_div(shape->panels, job.piece_panels);
    /* Letting go of one small piece would take its neighbours' pages from the other threads. */
    size_t bytes = shape->rows * shape->file_row_bytes;
    job.lets_go = source->in_file_map && (source->matrices > 1 || bytes > SMALL_MATRIX_BYTES);
    pool_run(pool, source->matrices * job.pieces, pack_piece, &job);
    if (source->in_file_map && !job.lets_go) file_map_done_with(source->data[0], bytes);
    return !not_finite;
}

keel_status cpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err) {
    if (layout.kind == LAYOUT_PLAIN) return host_load_plain(source, to, err);
    if (layout.kind == LAYOUT_IN_FILE) {
        to.size = layout.bytes;
        return host_write(dev, source->data, to, err);
    }
    const cpu_device *cpu = (cpu_device *)dev;
    packed_shape shape =
        packed_shape_of(source->type, source->rows, source->cols, cpu->kernels->panel_rows);
    bool finite = layout.kind == LAYOUT_CACHED
                      ? expert_cache_load(source, &shape, cpu->pool, host_address(to), layout.bytes)
                      : pack_weight(source, &shape, cpu->pool, host_address(to));
    return finite ? KEEL_OK : host_fail_not_finite(source, err);
}

stored_matrix weight_matrix(const cpu_run *run, value_id weight, size_t matrix) {
    weight_layout layout = run->plan->homes[weight].layout;
    const uint8_t *data = run->places[weight].data;
    if (layout.kind == LAYOUT_CACHED)
        return expert_cache_find(expert_cache_of(run, weight), matrix);
    if (layout.kind == LAYOUT_IN_FILE)
        return (stored_matrix){((const uint8_t *const *)data)[matrix], false};
    return (stored_matrix){data + matrix * (layout.bytes / run_value(run, weight)->matrices),
                           layout.kind == LAYOUT_PACKED};
}
