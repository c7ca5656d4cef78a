/* What a physical device is and can do. */
#pragma once

#include "backend/vulkan/cooperative_matrix.h"

/* They differ in the products of quantized weights, and in attention. From fastest to plainest. */
typedef enum { VARIANT_MATRIX, VARIANT_DOT, VARIANT_FLOAT, VARIANT_COUNT } kernel_variant;

extern const char *const vulkan_variant_names[VARIANT_COUNT];

typedef struct {
    uint32_t m, n, k;
} matrix_shape;

typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    uint8_t driver_uuid[VK_UUID_SIZE];
    device_info info;  /* without its index, name and driver */
    const char *lacks; /* something that keel needs, or NULL */
    uint32_t queue_family, subgroup_size;
    uint32_t compute_units;       /* or multiprocessors; zero if the driver does not say */
    uint32_t least_subgroup_size; /* zero likewise */
    size_t block_limit;           /* on one allocation, and its buffer */
    bool has_budget, has_statistics;
    bool offers[VARIANT_COUNT];
    matrix_shape matrix, half_matrix; /* of int8, and of F16; all zero for none */
} physical_device;

enum { MAX_PHYSICAL_DEVICES = 32 };

/* `handles` has room for MAX_PHYSICAL_DEVICES. */
keel_status physical_list(const vulkan_driver *driver, VkPhysicalDevice *handles, uint32_t *count,
                          keel_error *err);
keel_status physical_describe(const vulkan_driver *driver, VkPhysicalDevice handle,
                              physical_device *described, keel_error *err);

/* Bytes left in each heap. `taken` is what keel holds of each, for a driver that does not say. */
void physical_free_heaps(const vulkan_driver *driver, const physical_device *physical,
                         const uint64_t *taken, uint64_t *free_bytes);

/* Turns on what the variant needs. */
VkResult physical_create_device(const vulkan_driver *driver, const physical_device *physical,
                                kernel_variant variant, VkDevice *created);
