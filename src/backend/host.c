#include "backend/host.h"

#include "base/alloc.h"
#include "os/file.h"
#include "os/pages.h"

typedef struct {
    device_buffer base;
    uint8_t *data;
} host_buffer;

keel_status host_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err) {
    host_buffer *made = NEW(host_buffer);
    if (made) made->data = pages_allocate(size);
    if (!made || !made->data) {
        mem_free(made);
        return FAIL(err, KEEL_ERROR_MEMORY, "use a smaller context (-c) or model, or free memory",
                    "cannot allocate %s on %s", format_size(size).text, dev->info.name);
    }
    made->base.size = size;
    *buffer = &made->base;
    return KEEL_OK;
}

void host_release(device *dev, device_buffer *buffer) {
    (void)dev;
    if (buffer) pages_free(((host_buffer *)buffer)->data, buffer->size);
    mem_free(buffer);
}

keel_status host_write(device *dev, const void *from, device_memory to, keel_error *err) {
    (void)dev, (void)err;
    if (to.size) memcpy(((host_buffer *)to.buffer)->data + to.offset, from, to.size);
    return KEEL_OK;
}

keel_status host_read(device *dev, device_memory from, void *to, keel_error *err) {
    (void)dev, (void)err;
    if (from.size) memcpy(to, ((host_buffer *)from.buffer)->data + from.offset, from.size);
    return KEEL_OK;
}

keel_status host_wait(device *dev, keel_error *err) {
    (void)dev, (void)err;
    return KEEL_OK;
}

keel_status host_fail_not_finite(const weight_source *source, keel_error *err) {
    return FAIL(err, KEEL_ERROR_NUMERIC, "the model file is damaged: download or convert it again",
                "tensor %s holds a NaN or an infinity", source->name);
}

keel_status host_load_plain(const weight_source *source, device_memory to, keel_error *err) {
    size_t count = source->rows * source->cols, bytes = type_row_bytes(source->type, count);
    for (size_t i = 0; i < source->matrices; i++) {
        if (!source->data[i]) continue;
        if (!type_row_is_finite(source->type, source->data[i], count))
            return host_fail_not_finite(source, err);
        memcpy(((host_buffer *)to.buffer)->data + to.offset + i * bytes, source->data[i], bytes);
        if (source->in_file_map) file_map_done_with(source->data[i], bytes);
    }
    return KEEL_OK;
}

uint8_t *host_address(device_memory memory) {
    return memory.buffer ? ((host_buffer *)memory.buffer)->data + memory.offset : NULL;
}

uint8_t *host_value_address(const schedule *plan, value_id value) {
    const graph_value *info = &plan->graph->values[value];
    uint8_t *root = host_address(plan->homes[info->root].memory);
    return root ? root + info->offset : NULL;
}

static bool is_span_of(int64_t first, int64_t count, size_t whole) {
    return first >= 0 && count >= 0 && (uint64_t)(first + count) <= whole;
}

static bool is_none_or_below(int32_t index, size_t count) {
    return index == -1 || is_span_of(index, 1, count);
}

bool host_runs_fit(const schedule *plan, const graph_node *node, const symbol_sizes *sizes) {
    const graph_value *values = plan->graph->values;
    value_id runs = node->operands[RECURRENT_RUNS], marks = node->operands[RECURRENT_MARKS];
    size_t slots = values[node->operands[RECURRENT_SLOTS]].rows.fixed;
    size_t log_rows = values[node->operands[RECURRENT_LOG]].rows.fixed;
    size_t tokens = value_rows(&values[marks], sizes);
    for (size_t i = 0; tokens && i < value_rows(&values[runs], sizes); i++) {
        const recurrent_run *run =
            (const recurrent_run *)(host_value_address(plan, runs) + i * values[runs].stride);
        if (!run->count) continue;
        if (!is_span_of(run->first, run->count, tokens) || !is_none_or_below(run->slot, slots) ||
            (run->replay && (run->slot < 0 || !is_span_of(run->log, run->replay, log_rows))))
            return false;
    }
    for (size_t t = 0; t < tokens; t++) {
        const recurrent_mark *mark =
            (const recurrent_mark *)(host_value_address(plan, marks) + t * values[marks].stride);
        if (!is_none_or_below(mark->slot, slots) || !is_none_or_below(mark->log, log_rows))
            return false;
    }
    return true;
}
