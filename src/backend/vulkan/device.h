/* An open Vulkan device, and its queue. */
#pragma once

#include "backend/vulkan/physical.h"
#include "backend/vulkan/shaders.h"

/* One allocation, with a buffer over all of it. */
typedef struct {
    VkBuffer buffer;
    VkDeviceMemory memory;
    uint8_t *mapped; /* NULL unless the host can reach it */
    size_t size;
    uint32_t heap;
} memory_block;

/* A shader, with a value for each specialization constant. */
typedef struct {
    uint32_t shader;
    uint32_t constants[CONSTANT_COUNT];
} kernel_key;

typedef struct {
    kernel_key key;
    VkPipeline pipeline;
} cached_pipeline;

/* How kernels share out their work. */
typedef struct {
    /* In a workgroup that shares a row: the least, and the most in a product and in a norm. */
    size_t least_threads, vector_threads, norm_threads;
    size_t vector_rows; /* of a weight, in a workgroup of a product for one token */
    size_t batch_rows;  /* the same for a few tokens, or where x is already rounded */
    size_t ahead;       /* keys, values or numbers of a long row that are loaded together */
} kernel_shapes;

/* Wide shapes keep many loads under way, in many registers. They suit a device whose subgroups are
 * wide too. */
kernel_shapes vulkan_shapes(const physical_device *physical, bool wide);

/* How the device is used. Tests change these, to make lavapipe behave as other devices do. */
typedef struct {
    size_t block_bytes;   /* the most in one allocation */
    size_t binding_bytes; /* the most that a dispatch can reach of one operand */
    size_t staging_bytes;
    bool shares_memory;    /* so the host writes weights in place */
    double submit_work;    /* arithmetic operations, or their cost in reading, for one submit */
    double patience;       /* seconds to wait for each submit */
    size_t busy_groups;    /* workgroups that keep the whole device at work */
    bool keeps_statistics; /* of pipelines, where the driver has them */
} device_policy;

typedef struct {
    device base;
    vulkan_driver driver;
    physical_device physical;
    kernel_variant variant;
    device_policy policy;
    kernel_shapes shapes;

    VkDevice handle;
    VULKAN_DEVICE_FUNCTIONS(DECLARE_VULKAN_FUNCTION)
    VkQueue queue;
    VkFence fence;
    size_t submits_in_flight;
    device_program *running; /* submitted, and not yet waited for */
    keel_error failure;      /* once the device is lost, every call ends with this */
    bool hung;               /* so freeing what it uses could hang too */

    VkCommandPool transfer_pool;
    VkCommandBuffer transfer;
    memory_block staging;
    memory_block lattices; /* see lattice_table */
    uint64_t heap_bytes[VK_MAX_MEMORY_HEAPS];

    VkDescriptorSetLayout set_layout;
    VkPipelineLayout pipeline_layout;
    VkPipelineCache cache;
    char *cache_path;
    size_t cache_bytes; /* as last read or written */
    cached_pipeline *pipelines;
    size_t pipeline_count, pipeline_capacity;
} vulkan_device;

keel_status vulkan_enumerate(const driver_info *driver, device_info *found, size_t capacity,
                             size_t *count, keel_error *err);
keel_status vulkan_open(const device_info *info, const device_options *options, device **opened,
                        keel_error *err);
void vulkan_close(device *dev);

/* KEEL_OK for VK_SUCCESS. It remembers a lost device. */
keel_status vulkan_check(vulkan_device *vk, VkResult result, const char *action, keel_error *err);

/* Makes an object with a call such as CreateFence. A failed call leaves the handle undefined, so
 * this makes it null, which may be destroyed. */
#define VULKAN_CREATE(vk, call, info, made, action, err) \
    vulkan_check_made(vk, (vk)->call((vk)->handle, info, NULL, made), made, action, err)
keel_status vulkan_check_made(vulkan_device *vk, VkResult result, void *made, const char *action,
                              keel_error *err);

/* Fails if the device is lost. */
keel_status vulkan_check_alive(const vulkan_device *vk, keel_error *err);

keel_status commands_create_pool(vulkan_device *vk, VkCommandPool *pool, keel_error *err);
keel_status commands_allocate(vulkan_device *vk, VkCommandPool pool, VkCommandBuffer *commands,
                              keel_error *err);
keel_status commands_begin(vulkan_device *vk, VkCommandBuffer commands, keel_error *err);
keel_status commands_end(vulkan_device *vk, VkCommandBuffer commands, keel_error *err);

/* Orders dispatches, in this command buffer and across submits. */
void commands_order_dispatches(const vulkan_device *vk, VkCommandBuffer commands);

/* Orders dispatches, copies and the host's reading. */
void commands_order_all(const vulkan_device *vk, VkCommandBuffer commands);

/* Makes `count` submits, each of the next sizes[i] command buffers. Nothing is in flight before
 * this. */
keel_status queue_submit(vulkan_device *vk, const VkCommandBuffer *commands, const uint32_t *sizes,
                         size_t count, keel_error *err);

/* Waits for what is in flight, if anything is. */
keel_status queue_wait(vulkan_device *vk, keel_error *err);
