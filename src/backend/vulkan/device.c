/* Listing, opening and closing devices. */
#include "backend/vulkan/device.h"

#include <stdio.h>
#include <string.h>

#include "backend/vulkan/memory.h"
#include "backend/vulkan/pipelines.h"
#include "base/alloc.h"

static keel_status describe_all(const vulkan_driver *driver, const driver_info *source,
                                device_info *found, size_t capacity, size_t *count,
                                keel_error *err) {
    VkPhysicalDevice handles[MAX_PHYSICAL_DEVICES];
    uint32_t listed;
    TRY(physical_list(driver, handles, &listed, err));
    for (; *count < MIN(listed, capacity); ++*count) {
        physical_device physical;
        TRY(physical_describe(driver, handles[*count], &physical, err));
        device_info *info = &found[*count];
        *info = physical.info;
        info->index = (int)*count;
        info->driver = *source;
        snprintf(info->name, sizeof info->name, "vulkan%d", info->index);
    }
    return KEEL_OK;
}

keel_status vulkan_enumerate(const driver_info *driver, device_info *found, size_t capacity,
                             size_t *count, keel_error *err) {
    *count = 0;
    vulkan_driver opened;
    keel_status status = vulkan_driver_open(driver, &opened, err);
    if (status == KEEL_OK) status = describe_all(&opened, driver, found, capacity, count, err);
    vulkan_driver_close(&opened);
    return status;
}

/* Among the devices of vk->driver: the one with this identity, and of several such the one at its
 * index. `driver_uuid` is NULL if they are all of one driver. */
static keel_status find_physical(vulkan_device *vk, const device_info *info,
                                 const uint8_t *driver_uuid, keel_error *err) {
    VkPhysicalDevice handles[MAX_PHYSICAL_DEVICES];
    uint32_t count;
    TRY(physical_list(&vk->driver, handles, &count, err));
    for (uint32_t i = 0; i < count; i++) {
        physical_device *p = &vk->physical;
        TRY(physical_describe(&vk->driver, handles[((uint32_t)info->index + i) % count], p, err));
        if (strcmp(p->info.uuid, info->uuid) == 0 &&
            strcmp(p->info.pci_address, info->pci_address) == 0 &&
            (!driver_uuid || memcmp(p->driver_uuid, driver_uuid, VK_UUID_SIZE) == 0))
            return KEEL_OK;
    }
    return FAIL(err, KEEL_ERROR_DEVICE, "run `keel devices` to see what is there now",
                "%s (%s) is no longer there", info->name, info->description);
}

static keel_status open_driver(vulkan_device *vk, const device_info *info, keel_error *err) {
    TRY(vulkan_driver_open(&info->driver, &vk->driver, err));
    TRY(find_physical(vk, info, NULL, err));
    if (!vulkan_layers_are_wanted()) return KEEL_OK;
    uint8_t driver_uuid[VK_UUID_SIZE];
    memcpy(driver_uuid, vk->physical.driver_uuid, sizeof driver_uuid);
    vulkan_driver_close(&vk->driver);
    TRY(vulkan_loader_open(&vk->driver, err));
    return find_physical(vk, info, driver_uuid, err);
}

static keel_status choose_variant(vulkan_device *vk, const char *name, keel_error *err) {
    const device_info *info = &vk->base.info;
    if (vk->physical.lacks)
        return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER, "%s (%s) lacks %s, which keel needs",
                    info->name, info->description, vk->physical.lacks);
    for (vk->variant = 0; vk->variant < VARIANT_COUNT; vk->variant++)
        if (vk->physical.offers[vk->variant] &&
            (!name || strcmp(name, vulkan_variant_names[vk->variant]) == 0))
            return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "use one of the variants that `keel devices` lists",
                "%s has no kernel variant named %.40s", info->name, name ? name : "");
}

/* A submit should take about a fifth of a second at worst. The work for each compute unit is what
 * llama.cpp settled on after watchdog resets; small chips from before RDNA, which have only waves
 * of 64, get a quarter. With no count of units, a device is taken as the slowest of its kind. */
static double submit_work_for(const physical_device *physical) {
    double units = physical->compute_units;
    if (units == 0) return physical->info.kind == DEVICE_DISCRETE ? 100e9 : 20e9;
    return units * (physical->least_subgroup_size == 64 && units < 32 ? 0.5e9 : 2e9);
}

/* A software device has no watchdog, and may be very slow. */
static device_policy policy_for(const physical_device *physical) {
    device_kind kind = physical->info.kind;
    const VkPhysicalDeviceLimits *limits = &physical->properties.limits;
    size_t range = limits->maxStorageBufferRange - limits->minStorageBufferOffsetAlignment;
    size_t busy = kind == DEVICE_DISCRETE ? 512 : kind == DEVICE_INTEGRATED ? 64 : 8;
    return (device_policy){.block_bytes = physical->block_limit,
                           .binding_bytes = MIN(range, physical->block_limit),
                           .staging_bytes = 32 * MIB,
                           .shares_memory = kind != DEVICE_DISCRETE,
                           .submit_work = submit_work_for(physical),
                           .patience = kind == DEVICE_SOFTWARE ? 1200 : 10,
                           .busy_groups = MAX(busy, 4 * (size_t)physical->compute_units)};
}

kernel_shapes vulkan_shapes(const physical_device *physical, bool wide) {
    const VkPhysicalDeviceLimits *limits = &physical->properties.limits;
    size_t subgroup = physical->subgroup_size;
    size_t most = MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    if (!wide)
        return (kernel_shapes){
            .least_threads = 2 * subgroup, .vector_rows = 4, .batch_rows = 2, .ahead = 1};
    return (kernel_shapes){.least_threads = subgroup,
                           .vector_threads = THREADS,
                           .norm_threads = MIN(most, 512),
                           .vector_rows = 8,
                           .batch_rows = 4,
                           .ahead = 8};
}

static keel_status create_device(vulkan_device *vk, keel_error *err) {
    VkDevice handle;
    VkResult result = physical_create_device(&vk->driver, &vk->physical, vk->variant, &handle);
    TRY(vulkan_check(vk, result, "open the device", err));
    const char *missing = NULL;
#define FIND(name)                                                             \
    vk->name = (PFN_vk##name)vk->driver.GetDeviceProcAddr(handle, "vk" #name); \
    if (!vk->name) missing = "vk" #name;
    VULKAN_DEVICE_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_DRIVER, "the driver has no %s", missing);
    vk->handle = handle;
    vk->GetDeviceQueue(handle, vk->physical.queue_family, 0, &vk->queue);
    TRY(commands_create_pool(vk, &vk->transfer_pool, err));
    return commands_allocate(vk, vk->transfer_pool, &vk->transfer, err);
}

static keel_status start(vulkan_device *vk, const device_info *info, const device_options *options,
                         keel_error *err) {
    vk->base.info = *info;
    TRY(open_driver(vk, info, err));
    TRY(choose_variant(vk, options->variant, err));
    vk->policy = policy_for(&vk->physical);
    vk->shapes = vulkan_shapes(&vk->physical, vk->physical.subgroup_size >= 32);
    vk->base.info.free_bytes = vk->physical.info.free_bytes;
    vk->base.info.dedicated_bytes = vk->physical.info.dedicated_bytes;
    snprintf(vk->base.info.description, sizeof info->description, "%.100s, %s kernels",
             vk->physical.info.description, vulkan_variant_names[vk->variant]);
    TRY(create_device(vk, err));
    return pipelines_start(vk, options->cache_folder, err);
}

keel_status vulkan_open(const device_info *info, const device_options *options, device **opened,
                        keel_error *err) {
    vulkan_device *vk = NEW(vulkan_device);
    if (!vk) return FAIL_MEMORY(err, "a Vulkan device");
    keel_status status = start(vk, info, options, err);
    if (status == KEEL_OK)
        *opened = &vk->base;
    else
        vulkan_close(&vk->base);
    return status;
}

void vulkan_close(device *dev) {
    vulkan_device *vk = (vulkan_device *)dev;
    if (!vk) return;
    if (vk->handle && !vk->hung) {
        pipelines_destroy(vk);
        block_free(vk, &vk->staging);
        block_free(vk, &vk->lattices);
        vk->DestroyCommandPool(vk->handle, vk->transfer_pool, NULL);
        vk->DestroyFence(vk->handle, vk->fence, NULL);
        vk->DestroyDevice(vk->handle, NULL);
    }
    if (!vk->hung) vulkan_driver_close(&vk->driver);
    mem_free(vk->pipelines);
    mem_free(vk->cache_path);
    mem_free(vk);
}
