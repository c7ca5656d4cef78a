#include "drivers/vulkan_ledger.h"

#include <string.h>

#include "drivers/ledger.h"

driver_ledger test_ledger;

/* X(the call that makes it, the call that destroys it, its type, the description's type) */
#define OBJECTS(X)                                                                               \
    X(AllocateMemory, FreeMemory, VkDeviceMemory, VkMemoryAllocateInfo)                          \
    X(CreateBuffer, DestroyBuffer, VkBuffer, VkBufferCreateInfo)                                 \
    X(CreateFence, DestroyFence, VkFence, VkFenceCreateInfo)                                     \
    X(CreateShaderModule, DestroyShaderModule, VkShaderModule, VkShaderModuleCreateInfo)         \
    X(CreateCommandPool, DestroyCommandPool, VkCommandPool, VkCommandPoolCreateInfo)             \
    X(CreateQueryPool, DestroyQueryPool, VkQueryPool, VkQueryPoolCreateInfo)                     \
    X(CreatePipelineCache, DestroyPipelineCache, VkPipelineCache, VkPipelineCacheCreateInfo)     \
    X(CreatePipelineLayout, DestroyPipelineLayout, VkPipelineLayout, VkPipelineLayoutCreateInfo) \
    X(CreateDescriptorPool, DestroyDescriptorPool, VkDescriptorPool, VkDescriptorPoolCreateInfo) \
    X(CreateDescriptorSetLayout, DestroyDescriptorSetLayout, VkDescriptorSetLayout,              \
      VkDescriptorSetLayoutCreateInfo)

/* The other calls that may run out of memory: X(name, objects made, parameters, arguments) */
/* clang-format off */
#define FALLIBLE(X) \
    X(CreateInstance, 1, \
      (const VkInstanceCreateInfo *a, const VkAllocationCallbacks *b, VkInstance *c), (a, b, c)) \
    X(CreateDevice, 1, (VkPhysicalDevice a, const VkDeviceCreateInfo *b, \
                        const VkAllocationCallbacks *c, VkDevice *d), (a, b, c, d)) \
    X(CreateComputePipelines, count, \
      (VkDevice a, VkPipelineCache b, uint32_t count, const VkComputePipelineCreateInfo *d, \
       const VkAllocationCallbacks *e, VkPipeline *f), (a, b, count, d, e, f)) \
    X(AllocateCommandBuffers, 0, \
      (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c), (a, b, c)) \
    X(AllocateDescriptorSets, 0, \
      (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c), (a, b, c)) \
    X(BindBufferMemory, 0, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), \
      (a, b, c, d)) \
    X(MapMemory, 0, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, \
                     VkMemoryMapFlags e, void **f), (a, b, c, d, e, f)) \
    X(GetPipelineCacheData, 0, (VkDevice a, VkPipelineCache b, size_t *c, void *d), (a, b, c, d)) \
    X(BeginCommandBuffer, 0, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b)) \
    X(EndCommandBuffer, 0, (VkCommandBuffer a), (a)) \
    X(ResetFences, 0, (VkDevice a, uint32_t b, const VkFence *c), (a, b, c)) \
    X(QueueSubmit, 0, (VkQueue a, uint32_t b, const VkSubmitInfo *c, VkFence d), (a, b, c, d))

#define DESTROYERS(X) \
    X(DestroyInstance, (VkInstance object, const VkAllocationCallbacks *b), (object, b)) \
    X(DestroyDevice, (VkDevice object, const VkAllocationCallbacks *b), (object, b)) \
    X(DestroyPipeline, (VkDevice a, VkPipeline object, const VkAllocationCallbacks *c), \
      (a, object, c))
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarations */
#define DEFINE_FALLIBLE(name, made, parameters, arguments)              \
    static PFN_vk##name real_##name;                                    \
    static VkResult name parameters {                                   \
        if (runs_out_of_memory()) return VK_ERROR_OUT_OF_DEVICE_MEMORY; \
        VkResult result = real_##name arguments;                        \
        if (result == VK_SUCCESS) test_ledger.held += made;             \
        return result;                                                  \
    }

#define DEFINE_DESTROYER(name, parameters, arguments) \
    static PFN_vk##name real_##name;                  \
    static void name parameters {                     \
        test_ledger.held -= object != VK_NULL_HANDLE; \
        real_##name arguments;                        \
    }

/* After a failure the handle is undefined, so it is made one that cannot be used. */
#define DEFINE_OBJECT(create, destroy, type, info)                                               \
    DEFINE_FALLIBLE(create, 1,                                                                   \
                    (VkDevice a, const info *b, const VkAllocationCallbacks *c, type *d),        \
                    (a, b, c, d))                                                                \
    static VkResult spoiling_##create(VkDevice a, const info *b, const VkAllocationCallbacks *c, \
                                      type *d) {                                                 \
        memset(d, 0x5a, sizeof(type));                                                           \
        return create(a, b, c, d);                                                               \
    }                                                                                            \
    DEFINE_DESTROYER(destroy, (VkDevice a, type object, const VkAllocationCallbacks *c),         \
                     (a, object, c))
/* NOLINTEND(bugprone-macro-parentheses) */

OBJECTS(DEFINE_OBJECT)
FALLIBLE(DEFINE_FALLIBLE)
DESTROYERS(DEFINE_DESTROYER)

PFN_vkVoidFunction with_ledger(const char *name, PFN_vkVoidFunction function) {
#define REPLACE_BY(call, own)                           \
    if (strcmp(name, "vk" #call) == 0) {                \
        real_##call = (PFN_vk##call)function;           \
        return (PFN_vkVoidFunction)(PFN_vk##call){own}; \
    }
#define REPLACE(call, ...) REPLACE_BY(call, call)
#define REPLACE_PAIR(create, destroy, ...) \
    REPLACE_BY(create, spoiling_##create) REPLACE_BY(destroy, destroy)
    if (!function) return NULL;
    OBJECTS(REPLACE_PAIR)
    FALLIBLE(REPLACE)
    DESTROYERS(REPLACE)
    return function;
}
