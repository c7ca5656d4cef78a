/* One Vulkan driver (an ICD), and the functions that keel calls in it. */
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "backend/backend.h"
#include "os/paths.h"

#define VULKAN_LOADER (ON_WINDOWS ? "vulkan-1.dll" : "libvulkan.so.1")
#define REMEDY_DRIVER "update or reinstall the graphics driver, or use --device cpu"

#define VULKAN_FUNCTIONS(X)                   \
    X(DestroyInstance)                        \
    X(EnumeratePhysicalDevices)               \
    X(EnumerateDeviceExtensionProperties)     \
    X(GetPhysicalDeviceProperties)            \
    X(GetPhysicalDeviceProperties2)           \
    X(GetPhysicalDeviceFeatures2)             \
    X(GetPhysicalDeviceMemoryProperties2)     \
    X(GetPhysicalDeviceQueueFamilyProperties) \
    X(CreateDevice)                           \
    X(GetDeviceProcAddr)

#define VULKAN_DEVICE_FUNCTIONS(X) \
    X(DestroyDevice)               \
    X(GetDeviceQueue)              \
    X(QueueSubmit)                 \
    X(CreateFence)                 \
    X(DestroyFence)                \
    X(ResetFences)                 \
    X(WaitForFences)               \
    X(CreateBuffer)                \
    X(DestroyBuffer)               \
    X(GetBufferMemoryRequirements) \
    X(AllocateMemory)              \
    X(FreeMemory)                  \
    X(BindBufferMemory)            \
    X(MapMemory)                   \
    X(CreateShaderModule)          \
    X(DestroyShaderModule)         \
    X(CreateDescriptorSetLayout)   \
    X(DestroyDescriptorSetLayout)  \
    X(CreatePipelineLayout)        \
    X(DestroyPipelineLayout)       \
    X(CreatePipelineCache)         \
    X(DestroyPipelineCache)        \
    X(GetPipelineCacheData)        \
    X(CreateComputePipelines)      \
    X(DestroyPipeline)             \
    X(CreateDescriptorPool)        \
    X(DestroyDescriptorPool)       \
    X(AllocateDescriptorSets)      \
    X(UpdateDescriptorSets)        \
    X(CreateCommandPool)           \
    X(DestroyCommandPool)          \
    X(AllocateCommandBuffers)      \
    X(BeginCommandBuffer)          \
    X(EndCommandBuffer)            \
    X(CmdBindPipeline)             \
    X(CmdBindDescriptorSets)       \
    X(CmdPushConstants)            \
    X(CmdDispatch)                 \
    X(CmdPipelineBarrier)          \
    X(CmdCopyBuffer)               \
    X(CmdFillBuffer)               \
    X(CreateQueryPool)             \
    X(DestroyQueryPool)            \
    X(GetQueryPoolResults)         \
    X(CmdResetQueryPool)           \
    X(CmdWriteTimestamp)

#define DECLARE_VULKAN_FUNCTION(name) PFN_vk##name name;

typedef struct {
    VkInstance instance; /* null if the driver has none of its hardware here */
    VkDebugUtilsMessengerEXT messenger;
    PFN_vkGetInstanceProcAddr find;
    VULKAN_FUNCTIONS(DECLARE_VULKAN_FUNCTION)
} vulkan_driver;

keel_status vulkan_list_drivers(driver_info *found, size_t capacity, size_t *count,
                                keel_error *err);

/* Calls the driver's library itself, as the loader would, so that no other driver and no implicit
 * layer enters the process. After a failure the driver must still be closed. */
keel_status vulkan_driver_open(const driver_info *info, vulkan_driver *driver, keel_error *err);

/* Whether the environment names layers. Only the system's loader can supply those. */
bool vulkan_layers_are_wanted(void);

/* All the drivers that the loader finds, under the layers. Their messages become warnings. */
keel_status vulkan_loader_open(vulkan_driver *driver, keel_error *err);

void vulkan_driver_close(vulkan_driver *driver);

/* For a result other than VK_SUCCESS. `action` follows "cannot": "create a buffer". */
keel_status vulkan_fail(VkResult result, const char *action, keel_error *err);
