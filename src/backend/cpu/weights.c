#include "backend/cpu/weights.h"

#include "backend/cpu/task.h"
#include "backend/host.h"
#include "os/file.h"

/* A thread packs about this much at a time, then lets the file's pages go. */
#define PIECE_BYTES (2 * MIB)

weight_layout cpu_query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    const cpu_kernels *kernels = ((cpu_device *)dev)->kernels;
    uint32_t products = 1u << OP_MATMUL | 1u << OP_EXPERT_MATMUL | 1u << OP_CONV;
    size_t rows = weight->rows.fixed;
    if (usage.other_uses || usage.ops & ~(products | 1u << OP_GATHER))
        return (weight_layout){LAYOUT_PLAIN, weight->matrices * rows * weight->stride};
    if (usage.prefer_file || !(usage.ops & products) || !matmul_kernels_for(kernels, weight->type))
        return (weight_layout){LAYOUT_IN_FILE, weight->matrices * sizeof(void *)};
    packed_shape shape = packed_shape_of(weight->type, rows, weight->cols, kernels->panel_rows);
    return (weight_layout){LAYOUT_PACKED, weight->matrices * shape.panels * shape.panel_bytes};
}

typedef struct {
    const weight_source *source;
    packed_shape shape;
    size_t piece_panels, pieces; /* in one matrix */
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
    if (job->source->in_file_map) file_map_done_with(file + start, bytes);
}

keel_status cpu_load_weight(device *dev, const weight_source *source, weight_layout layout,
                            device_memory to, keel_error *err) {
    if (layout.kind == LAYOUT_PLAIN) return host_load_plain(source, to, err);
    if (layout.kind == LAYOUT_IN_FILE) {
        to.size = layout.bytes;
        return host_write(dev, source->data, to, err);
    }
    const cpu_device *cpu = (cpu_device *)dev;
    atomic_bool not_finite = false;
    packing job = {.source = source, .packed = host_address(to), .not_finite = &not_finite};
    job.shape = packed_shape_of(source->type, source->rows, source->cols, cpu->kernels->panel_rows);
    job.piece_panels = MIN(ceil_div(PIECE_BYTES, job.shape.panel_bytes),
                           ceil_div(job.shape.panels, 2 * (size_t)dev->threads));
    job.pieces = ceil_div(job.shape.panels, job.piece_panels);
    pool_run(cpu->pool, source->matrices * job.pieces, pack_piece, &job);
    return not_finite ? host_fail_not_finite(source, err) : KEEL_OK;
}

const uint8_t *weight_matrix(const cpu_run *run, value_id weight, size_t matrix) {
    weight_layout layout = run->plan->homes[weight].layout;
    const uint8_t *data = run->places[weight].data;
    if (layout.kind == LAYOUT_IN_FILE) return ((const uint8_t *const *)data)[matrix];
    return data + matrix * (layout.bytes / run_value(run, weight)->matrices);
}
