#include "backend/gpu/memory.h"

#include "base/alloc.h"

keel_status gpu_finish(gpu_device *gpu, keel_error *err) {
    TRY(gpu_check(gpu, gpu->api.finish(gpu->stream), "finish its work", err));
    gpu->staging_used = 0;
    return KEEL_OK;
}

keel_status gpu_take_staging(gpu_device *gpu, size_t size, uint8_t **room, keel_error *err) {
    for (size_t i = 0; i < MAX_EARLY_OUTPUTS; i++) gpu->outputs[i].copy = NULL;
    if (size > STAGING_BYTES - gpu->staging_used) TRY(gpu_finish(gpu, err));
    *room = gpu->staging + gpu->staging_used;
    gpu->staging_used += round_up(size, MEMORY_ALIGNMENT);
    return KEEL_OK;
}

keel_status gpu_upload(gpu_device *gpu, gpu_pointer to, const void *from, size_t size,
                       keel_error *err) {
    for (size_t done = 0, part; done < size; done += part) {
        uint8_t *room;
        part = MIN(size - done, STAGING_BYTES);
        TRY(gpu_take_staging(gpu, part, &room, err));
        memcpy(room, (const uint8_t *)from + done, part);
        TRY(gpu_check(gpu, gpu->api.upload(to + done, room, part, gpu->stream), "copy to the GPU",
                      err));
    }
    return KEEL_OK;
}

keel_status gpu_download(gpu_device *gpu, void *to, gpu_pointer from, size_t size,
                         keel_error *err) {
    for (size_t done = 0, part; done < size; done += part) {
        uint8_t *room;
        part = MIN(size - done, STAGING_BYTES);
        TRY(gpu_take_staging(gpu, part, &room, err));
        TRY(gpu_check(gpu, gpu->api.download(room, from + done, part, gpu->stream),
                      "copy from the GPU", err));
        TRY(gpu_finish(gpu, err));
        memcpy((uint8_t *)to + done, room, part);
    }
    return KEEL_OK;
}

keel_status gpu_finish_run(gpu_device *gpu, uint32_t *fault, keel_error *err) {
    size_t bytes = MEMORY_ALIGNMENT;
    early_output *const end = gpu->outputs + MAX_EARLY_OUTPUTS;
    for (const early_output *each = gpu->outputs; each < end; each++) bytes += each->size;
    uint8_t *room;
    TRY(gpu_take_staging(gpu, bytes, &room, err));
    int code = gpu->api.download(room, gpu->fault, sizeof *fault, gpu->stream);
    uint8_t *next = room + MEMORY_ALIGNMENT;
    for (early_output *each = gpu->outputs; each < end && each->size && !code; each++) {
        code = gpu->api.download(next, each->at, each->size, gpu->stream);
        each->copy = next;
        next += each->size;
    }
    keel_status status = gpu_check(gpu, code, "copy from the GPU", err);
    if (status == KEEL_OK) status = gpu_finish(gpu, err);
    if (status == KEEL_OK)
        memcpy(fault, room, sizeof *fault);
    else
        memset(gpu->outputs, 0, sizeof gpu->outputs);
    return status;
}

void gpu_release_at(gpu_device *gpu, gpu_pointer at) {
    if (!at) return;
    memset(gpu->outputs, 0, sizeof gpu->outputs);
    gpu->api.finish(gpu->stream);
    if (gpu->vendor->release)
        gpu->vendor->release(gpu, at);
    else
        gpu->api.release(at);
}

keel_status gpu_allocate_at(gpu_device *gpu, size_t size, gpu_pointer *at, keel_error *err) {
    *at = 0;
    gpu_pointer made = 0;
    int code = mem_must_fail()         ? GPU_ERROR_OUT_OF_MEMORY
               : gpu->vendor->allocate ? gpu->vendor->allocate(gpu, size, &made)
                                       : gpu->api.allocate(&made, size);
    if (code == GPU_ERROR_OUT_OF_MEMORY)
        return FAIL(err, KEEL_ERROR_MEMORY, "close other programs that use the GPU",
                    "%s is out of memory for %s more", gpu->base.info.name, format_size(size).text);
    TRY(gpu_check(gpu, code, "allocate memory", err));
    keel_status status =
        gpu_check(gpu, gpu->api.fill(made, 0, size, gpu->stream), "clear memory", err);
    if (status == KEEL_OK)
        *at = made;
    else
        gpu_release_at(gpu, made);
    return status;
}

keel_status gpu_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err) {
    gpu_device *gpu = (gpu_device *)dev;
    *buffer = NULL;
    TRY(gpu_enter(gpu, err));
    gpu_buffer *made = NEW(gpu_buffer);
    if (!made) return FAIL_MEMORY(err, "a buffer");
    made->base.size = size;
    keel_status status = size ? gpu_allocate_at(gpu, size, &made->at, err) : KEEL_OK;
    if (status == KEEL_OK)
        *buffer = &made->base;
    else
        mem_free(made);
    return status;
}

void gpu_release(device *dev, device_buffer *buffer) {
    gpu_device *gpu = (gpu_device *)dev;
    if (!buffer) return;
    gpu->vendor->enter(gpu);
    gpu_release_at(gpu, ((gpu_buffer *)buffer)->at);
    mem_free(buffer);
}

keel_status gpu_write(device *dev, const void *from, device_memory to, keel_error *err) {
    TRY(gpu_enter((gpu_device *)dev, err));
    return gpu_upload((gpu_device *)dev, gpu_address(to), from, to.size, err);
}

keel_status gpu_read(device *dev, device_memory from, void *to, keel_error *err) {
    gpu_device *gpu = (gpu_device *)dev;
    gpu_pointer at = gpu_address(from);
    TRY(gpu_enter(gpu, err));
    for (const early_output *each = gpu->outputs; each < gpu->outputs + MAX_EARLY_OUTPUTS; each++) {
        if (!each->copy || at < each->at || at + from.size > each->at + each->size) continue;
        memcpy(to, each->copy + (at - each->at), from.size);
        return KEEL_OK;
    }
    return gpu_download(gpu, to, at, from.size, err);
}
