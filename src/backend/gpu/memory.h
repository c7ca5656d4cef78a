/* Device memory, and the staging memory through which the host reaches it. */
#pragma once

#include "backend/gpu/device.h"

#define STAGING_BYTES (32 * MIB)

typedef struct {
    device_buffer base;
    gpu_pointer at;
} gpu_buffer;

/* Zero where there is no buffer. */
static inline gpu_pointer gpu_address(device_memory memory) {
    return memory.buffer ? ((const gpu_buffer *)memory.buffer)->at + memory.offset : 0;
}

/* These take a device that has been entered. */

/* Waits for all the work so far. */
keel_status gpu_finish(gpu_device *gpu, keel_error *err);

/* Room for at most STAGING_BYTES, which is the caller's until it next waits or takes room. */
keel_status gpu_take_staging(gpu_device *gpu, size_t size, uint8_t **room, keel_error *err);

/* An upload is queued; a download waits. */
keel_status gpu_upload(gpu_device *gpu, gpu_pointer to, const void *from, size_t size,
                       keel_error *err);
keel_status gpu_download(gpu_device *gpu, void *to, gpu_pointer from, size_t size, keel_error *err);

/* Waits, and brings the fault word and the early outputs. */
keel_status gpu_finish_run(gpu_device *gpu, uint32_t *fault, keel_error *err);

/* The memory holds zeros. */
keel_status gpu_allocate_at(gpu_device *gpu, size_t size, gpu_pointer *at, keel_error *err);
void gpu_release_at(gpu_device *gpu, gpu_pointer at);
