/* Device memory. A device_buffer may be larger than any one allocation, so it is a row of equal
 * blocks; a value that would lie across two of them lives in an annex, a block of its own. */
#pragma once

#include "backend/vulkan/device.h"

typedef enum { FOR_DEVICE, FOR_HOST } block_use; /* the host can read one FOR_HOST quickly */

/* Its contents are undefined. */
keel_status block_allocate(vulkan_device *vk, size_t size, block_use use, memory_block *block,
                           keel_error *err);
void block_free(vulkan_device *vk, memory_block *block);

/* Bytes within one block. */
typedef struct {
    VkBuffer buffer;
    uint8_t *mapped; /* their address, or NULL */
    size_t offset, size;
} region;

region region_of(const memory_block *block);
region region_part(region whole, size_t offset, size_t size);

keel_status vulkan_allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err);
void vulkan_release(device *dev, device_buffer *buffer);
keel_status vulkan_write(device *dev, const void *from, device_memory to, keel_error *err);
keel_status vulkan_read(device *dev, device_memory from, void *to, keel_error *err);

/* Where a whole value lives. The first call for one that needs an annex makes it. */
keel_status memory_locate(vulkan_device *vk, device_memory memory, region *found, keel_error *err);

/* The bytes from an offset in a buffer to the end of the block that holds it. */
size_t memory_room_at(const vulkan_device *vk, size_t offset);

/* A copy of a value in the host's memory, which from now on is all that writes and reads of that
 * value touch. So they need no wait of their own; programs keep the two in step. */
keel_status memory_mirror(vulkan_device *vk, device_memory memory, bool is_input, region *mirror,
                          keel_error *err);

/* To fill a region: write `*window` bytes at `*address`, then end the upload of that much. */
keel_status upload_begin(vulkan_device *vk, region to, uint8_t **address, size_t *window,
                         keel_error *err);
keel_status upload_end(vulkan_device *vk, region to, keel_error *err);
