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
