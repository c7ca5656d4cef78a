/* Command buffers, submits and waits, and the loss of a device. */
#include "backend/vulkan/device.h"

/* A wait is allowed as long as this many more submits, since other programs share the device. */
enum { SPARE_SUBMITS = 5 };

#define REMEDY_LOST                                                                                \
    "start keel again; if it recurs, look in the kernel's log (dmesg) for a GPU reset, and try a " \
    "smaller batch (-ub) or --device cpu"

keel_status vulkan_check_alive(const vulkan_device *vk, keel_error *err) {
    if (vk->failure.status != KEEL_OK) *err = vk->failure;
    return vk->failure.status;
}

keel_status vulkan_check(vulkan_device *vk, VkResult result, const char *action, keel_error *err) {
    if (result == VK_SUCCESS) return KEEL_OK;
    if (result != VK_ERROR_DEVICE_LOST) {
        keel_status status = vulkan_fail(result, action, err);
        error_prefix(err, "%s", vk->base.info.name);
        return status;
    }
    error_set(&vk->failure, KEEL_ERROR_DEVICE, REMEDY_LOST, "%s (%s) was lost as keel tried to %s",
              vk->base.info.name, vk->base.info.description, action);
    *err = vk->failure;
    return KEEL_ERROR_DEVICE;
}

keel_status vulkan_check_made(vulkan_device *vk, VkResult result, void *made, const char *action,
                              keel_error *err) {
    /* The handles of a device's objects all have one size. */
    if (result != VK_SUCCESS) memset(made, 0, sizeof(VkFence));
    return vulkan_check(vk, result, action, err);
}

keel_status commands_create_pool(vulkan_device *vk, VkCommandPool *pool, keel_error *err) {
    VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                    .queueFamilyIndex = vk->physical.queue_family};
    return VULKAN_CREATE(vk, CreateCommandPool, &info, pool, "create a command pool", err);
}

keel_status commands_allocate(vulkan_device *vk, VkCommandPool pool, VkCommandBuffer *commands,
                              keel_error *err) {
    VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = pool,
                                        .commandBufferCount = 1};
    return vulkan_check(vk, vk->AllocateCommandBuffers(vk->handle, &info, commands),
                        "create a command buffer", err);
}

keel_status commands_begin(vulkan_device *vk, VkCommandBuffer commands, keel_error *err) {
    /* Made no sooner, since a device that only compiles, as RADV's null device does, has none. */
    VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    if (!vk->fence) TRY(VULKAN_CREATE(vk, CreateFence, &fence, &vk->fence, "create a fence", err));
    VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    return vulkan_check(vk, vk->BeginCommandBuffer(commands, &info), "record commands", err);
}

keel_status commands_end(vulkan_device *vk, VkCommandBuffer commands, keel_error *err) {
    return vulkan_check(vk, vk->EndCommandBuffer(commands), "record commands", err);
}

void commands_order_dispatches(const vulkan_device *vk, VkCommandBuffer commands) {
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                               VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    VkPipelineStageFlags stage = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
    vk->CmdPipelineBarrier(commands, stage, stage, 0, 1, &barrier, 0, NULL, 0, NULL);
}

void commands_order_all(const vulkan_device *vk, VkCommandBuffer commands) {
    VkAccessFlags writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    VkAccessFlags reads =
        VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT;
    VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes, reads | writes};
    VkPipelineStageFlags stages =
        VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
    vk->CmdPipelineBarrier(commands, stages, stages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                           NULL, 0, NULL);
}

/* Work may be in flight that no fence covers, so the device cannot be used or freed again. */
static keel_status abandon(vulkan_device *vk, keel_error *err) {
    vk->hung = true;
    err->status = KEEL_ERROR_DEVICE;
    vk->failure = *err;
    return KEEL_ERROR_DEVICE;
}

keel_status queue_submit(vulkan_device *vk, const VkCommandBuffer *commands, const uint32_t *sizes,
                         size_t count, keel_error *err) {
    TRY(vulkan_check(vk, vk->ResetFences(vk->handle, 1, &vk->fence), "reset a fence", err));
    /* One call each, since a driver may join the batches of one call into one job. */
    for (size_t i = 0; i < count; commands += sizes[i++]) {
        VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .commandBufferCount = sizes[i],
                             .pCommandBuffers = commands};
        VkFence fence = i + 1 == count ? vk->fence : VK_NULL_HANDLE;
        keel_status status =
            vulkan_check(vk, vk->QueueSubmit(vk->queue, 1, &info, fence), "submit work", err);
        if (status != KEEL_OK) return i ? abandon(vk, err) : status;
    }
    vk->submits_in_flight = count;
    return KEEL_OK;
}

keel_status queue_wait(vulkan_device *vk, keel_error *err) {
    TRY(vulkan_check_alive(vk, err));
    if (!vk->submits_in_flight) return KEEL_OK;
    double seconds = vk->policy.patience * (double)(vk->submits_in_flight + SPARE_SUBMITS);
    vk->submits_in_flight = 0;
    VkResult result = vk->WaitForFences(vk->handle, 1, &vk->fence, true, (uint64_t)(seconds * 1e9));
    if (result == VK_TIMEOUT)
        error_set(err, KEEL_ERROR_DEVICE, REMEDY_LOST, "%s (%s) did not finish its work in %.0f s",
                  vk->base.info.name, vk->base.info.description, seconds);
    else if (vulkan_check(vk, result, "wait for its work", err) == KEEL_OK)
        return KEEL_OK;
    return result == VK_ERROR_DEVICE_LOST ? KEEL_ERROR_DEVICE : abandon(vk, err);
}
