#include "backend/gpu/device.h"

#include "backend/gpu/memory.h"
#include "base/alloc.h"

/* After any error but a lack of memory, what the stream has done is unknown. */
keel_status gpu_check(gpu_device *gpu, int code, const char *action, keel_error *err) {
    if (!code) return KEEL_OK;
    const char *vendor = gpu->vendor->name, *name = gpu->base.info.name;
    if (code == GPU_ERROR_OUT_OF_MEMORY)
        return FAIL(err, KEEL_ERROR_MEMORY, "close other programs that use the GPU",
                    "%s cannot %s on %s: it is out of memory", vendor, action, name);
    error_set(err, KEEL_ERROR_DEVICE, REMEDY_GPU_DRIVER, "%s cannot %s on %s (%s)", vendor, action,
              name, gpu->vendor->error_name(gpu, code));
    gpu->loss = *err;
    return KEEL_ERROR_DEVICE;
}

keel_status gpu_enter(gpu_device *gpu, keel_error *err) {
    if (gpu->loss.status == KEEL_OK)
        return gpu_check(gpu, gpu->vendor->enter(gpu), "select the GPU", err);
    *err = gpu->loss;
    return KEEL_ERROR_DEVICE;
}

keel_status gpu_open_stream(gpu_device *gpu, keel_error *err) {
    const gpu_api *api = &gpu->api;
    gpu_stream *stream = gpu->stream;
    if (!stream)
        TRY(gpu_check(gpu, api->create_stream(&stream, GPU_STREAM_NON_BLOCKING), "make a stream",
                      err));
    gpu->stream = stream;
    void *staging = gpu->staging;
    if (!staging) TRY(gpu_check(gpu, api->pin(&staging, STAGING_BYTES, 0), "pin host memory", err));
    gpu->staging = staging;
    return KEEL_OK;
}

keel_status gpu_start(gpu_device *gpu, keel_error *err) {
    const gpu_api *api = &gpu->api;
    TRY(gpu_enter(gpu, err));
    TRY(gpu_open_stream(gpu, err));
    TRY(gpu_allocate_at(gpu, (1 + MAX_TICKETS) * sizeof(uint32_t), &gpu->fault, err));
    size_t available, total;
    TRY(gpu_check(gpu, api->memory_info(&available, &total), "count its memory", err));
    gpu->base.info.free_bytes = available;
    gpu->base.info.total_bytes = total;
    return KEEL_OK;
}

void gpu_stop(gpu_device *gpu) {
    if (!gpu->stream) return;
    gpu->vendor->enter(gpu);
    gpu_release_at(gpu, gpu->fault);
    gpu_release_at(gpu, gpu->lattices);
    for (size_t i = 0; i < gpu->kernel_count; i++) {
        gpu->api.unload_module(gpu->kernels[i].module);
        mem_free(gpu->kernels[i].kinds.keys);
    }
    mem_free(gpu->kernels);
    if (gpu->staging) gpu->api.unpin(gpu->staging);
    if (gpu->spare_staging) gpu->api.unpin(gpu->spare_staging);
    if (gpu->spare_stream) gpu->api.destroy_stream(gpu->spare_stream);
    gpu->api.destroy_stream(gpu->stream);
}
