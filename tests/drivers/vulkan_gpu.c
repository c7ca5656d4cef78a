/* A Vulkan driver for tests: lavapipe, posing as GPUs that may be faulty. Each copy of the library
 * reads its settings from a file beside it, which tests/program/vulkan_drivers.py writes and
 * describes; with no such file it is one sound discrete card. It takes calls from one thread. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/common.h"
#include "drivers/vulkan_ledger.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MAX_CARDS = 8, MAX_OBJECTS = 4096, WORD_SIZE = 64 };
enum { SPIRV_HEADER_WORDS = 5, OP_CAPABILITY = 17, OP_FADD = 129, OP_FSUB = 131 };

static struct {
    char kind[WORD_SIZE], fault[WORD_SIZE], at[WORD_SIZE];
    uint64_t devices, card, memory, usable, after, capability, idle_above, fast_dot;
    uint64_t driver_id, bus, units, idle_for;
} settings = {"discrete", .devices = 1, .memory = GIB, .usable = GIB};

static void *lavapipe;
static PFN_vkGetInstanceProcAddr lavapipe_lookup;
static bool capability_seen, lost;

/* Objects that belong to another, or to one of the cards. */
static struct record {
    const void *handle, *owner;
    uint64_t card, bytes;
} records[MAX_OBJECTS];

static uint64_t allocated[MAX_CARDS];

static struct record *record_of(const void *handle) {
    for (size_t i = 0; i < MAX_OBJECTS; i++)
        if (records[i].handle == handle) return &records[i];
    return NULL;
}

static void remember(struct record made) {
    struct record *place = record_of(made.handle);
    *(place ? place : record_of(NULL)) = made;
}

static bool is(const char *setting, const char *word) {
    return strcmp(setting, word) == 0;
}

/* Acts out the fault if this is its place. Those that return give the error to fail with. */
static VkResult reach(const char *place) {
    if (!is(settings.at, place) || (settings.capability && !capability_seen)) return VK_SUCCESS;
    if (settings.after) {
        settings.after--;
        return VK_SUCCESS;
    }
    if (is(settings.fault, "out_of_memory")) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    if (is(settings.fault, "lose_device")) {
        lost = true;
        return VK_ERROR_DEVICE_LOST;
    }
    fprintf(stderr, "test driver: about to %s in %s\n", settings.fault, place);
    if (is(settings.fault, "exit")) exit(0);
    if (is(settings.fault, "segfault")) raise(SIGSEGV);
    for (;;) usleep(1000);
}

#define REACH(place)                             \
    do {                                         \
        VkResult fault = reach(place);           \
        if (fault != VK_SUCCESS) return (fault); \
    } while (0)

static void take_setting(const char *key, const char *value) {
#define WORD(name) \
    if (is(key, #name)) snprintf(settings.name, WORD_SIZE, "%s", value)
#define NUMBER(name) \
    if (is(key, #name)) settings.name = strtoull(value, NULL, 10)
    WORD(kind);
    WORD(fault);
    WORD(at);
    NUMBER(devices);
    NUMBER(card);
    NUMBER(memory);
    NUMBER(usable);
    NUMBER(after);
    NUMBER(capability);
    NUMBER(idle_above);
    NUMBER(fast_dot);
    NUMBER(driver_id);
    NUMBER(bus);
    NUMBER(units);
    NUMBER(idle_for);
}

__attribute__((constructor)) static void load(void) {
    Dl_info self;
    char path[4096], key[WORD_SIZE], value[WORD_SIZE];
    dladdr(&settings, &self);
    snprintf(path, sizeof path, "%s.settings", self.dli_fname);
    FILE *file = fopen(path, "re");
    while (file && fscanf(file, "%63s %63s", key, value) == 2) take_setting(key, value);
    if (file) fclose(file);
    reach("load");
    lavapipe = dlopen("libvulkan_lvp.so", RTLD_NOW | RTLD_LOCAL);
    if (!lavapipe) abort();
    lavapipe_lookup = (PFN_vkGetInstanceProcAddr)dlsym(lavapipe, "vk_icdGetInstanceProcAddr");
}

#define WRAPPED(X)                        \
    X(CreateInstance)                     \
    X(DestroyInstance)                    \
    X(EnumeratePhysicalDevices)           \
    X(EnumerateDeviceExtensionProperties) \
    X(GetPhysicalDeviceProperties)        \
    X(GetPhysicalDeviceProperties2)       \
    X(GetPhysicalDeviceMemoryProperties)  \
    X(GetPhysicalDeviceMemoryProperties2) \
    X(CreateDevice)                       \
    X(GetDeviceProcAddr)                  \
    X(GetBufferMemoryRequirements)        \
    X(GetBufferMemoryRequirements2)       \
    X(AllocateMemory)                     \
    X(FreeMemory)                         \
    X(CreateShaderModule)                 \
    X(CreateComputePipelines)             \
    X(BeginCommandBuffer)                 \
    X(CmdCopyBuffer)                      \
    X(CmdDispatch)                        \
    X(CmdDispatchIndirect)                \
    X(QueueSubmit)                        \
    X(WaitForFences)

static struct {
#define POINTER(name) PFN_vk##name name;
    WRAPPED(POINTER)
} real;

static PFN_vkVoidFunction wrap(const char *name, PFN_vkVoidFunction function);

/* lavapipe has one device for each instance, so each card gets an instance of its own. */
static VkResult CreateInstance(const VkInstanceCreateInfo *info,
                               const VkAllocationCallbacks *allocator, VkInstance *instance) {
    REACH("vkCreateInstance");
    VkResult result = real.CreateInstance(info, allocator, instance);
    if (result != VK_SUCCESS) return result;
    wrap("vkEnumeratePhysicalDevices", lavapipe_lookup(*instance, "vkEnumeratePhysicalDevices"));
    for (uint64_t card = 0; card < settings.devices; card++) {
        VkInstance own = *instance;
        VkPhysicalDevice physical;
        if (card) {
            if (real.CreateInstance(info, allocator, &own) != VK_SUCCESS) abort();
            remember((struct record){own, *instance, MAX_CARDS, 0});
        }
        if (real.EnumeratePhysicalDevices(own, &(uint32_t){1}, &physical) != VK_SUCCESS) abort();
        remember((struct record){physical, *instance, card, 0});
    }
    return VK_SUCCESS;
}

static void DestroyInstance(VkInstance instance, const VkAllocationCallbacks *allocator) {
    for (struct record *each = records; instance && each < records + MAX_OBJECTS; each++) {
        if (each->owner != instance) continue;
        if (each->card == MAX_CARDS) real.DestroyInstance((VkInstance)each->handle, allocator);
        *each = (struct record){0};
    }
    real.DestroyInstance(instance, allocator);
}

static VkResult EnumeratePhysicalDevices(VkInstance instance, uint32_t *count,
                                         VkPhysicalDevice *found) {
    REACH("vkEnumeratePhysicalDevices");
    *count = found ? MIN(*count, settings.devices) : settings.devices;
    for (const struct record *each = records; found && each < records + MAX_OBJECTS; each++)
        if (each->owner == instance && each->card < *count)
            found[each->card] = (VkPhysicalDevice)each->handle;
    return *count < settings.devices ? VK_INCOMPLETE : VK_SUCCESS;
}

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer,
                                                   uint32_t *count, VkExtensionProperties *found) {
    const char *added[2];
    uint32_t room = found ? *count : 0, more = 0;
    if (settings.bus) added[more++] = VK_EXT_PCI_BUS_INFO_EXTENSION_NAME;
    if (settings.units) added[more++] = VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME;
    VkResult result = real.EnumerateDeviceExtensionProperties(physical, layer, count, found);
    for (uint32_t i = 0; i < more; i++, ++*count) {
        if (!found) continue;
        if (*count == room) return VK_INCOMPLETE;
        found[*count] = (VkExtensionProperties){.specVersion = 1};
        snprintf(found[*count].extensionName, VK_MAX_EXTENSION_NAME_SIZE, "%s", added[i]);
    }
    return result;
}

static bool is_discrete(void) {
    return is(settings.kind, "discrete");
}

static uint32_t card_number(VkPhysicalDevice physical) {
    return settings.card + record_of(physical)->card;
}

static void pose(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties) {
    properties->deviceType = is_discrete() ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                           : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
    snprintf(properties->deviceName, sizeof properties->deviceName, "Test GPU %u",
             card_number(physical));
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice physical,
                                        VkPhysicalDeviceProperties *properties) {
    real.GetPhysicalDeviceProperties(physical, properties);
    pose(physical, properties);
}

static void pose_driver(VkPhysicalDeviceDriverProperties *driver) {
    if (!settings.driver_id) return;
    driver->driverID = (VkDriverId)settings.driver_id;
    snprintf(driver->driverName, sizeof driver->driverName, "driver %d", driver->driverID);
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice physical,
                                         VkPhysicalDeviceProperties2 *properties) {
    real.GetPhysicalDeviceProperties2(physical, properties);
    pose(physical, &properties->properties);
    char uuid[VK_UUID_SIZE + 1];
    snprintf(uuid, sizeof uuid, "card %011u", card_number(physical));
    for (VkBaseOutStructure *part = properties->pNext; part; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES)
            memcpy(((VkPhysicalDeviceIDProperties *)part)->deviceUUID, uuid, VK_UUID_SIZE);
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES)
            ((VkPhysicalDeviceShaderIntegerDotProductProperties *)part)
                ->integerDotProduct4x8BitPackedSignedAccelerated = settings.fast_dot;
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES)
            pose_driver((VkPhysicalDeviceDriverProperties *)part);
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT)
            *(VkPhysicalDevicePCIBusInfoPropertiesEXT *)part =
                (VkPhysicalDevicePCIBusInfoPropertiesEXT){part->sType, part->pNext,
                                                          .pciBus = settings.bus};
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
            ((VkPhysicalDeviceShaderCoreProperties2AMD *)part)->activeComputeUnitCount =
                settings.units;
    }
}

/* A discrete card has memory that the host cannot map, then the host's own as a second type. */
static void pose_memory(VkPhysicalDeviceMemoryProperties *memory) {
    memory->memoryHeaps[0].size = settings.memory;
    if (!is_discrete()) return;
    memory->memoryHeapCount = memory->memoryTypeCount = 2;
    memory->memoryHeaps[1] = (VkMemoryHeap){2 * GIB, 0};
    memory->memoryTypes[1] = (VkMemoryType){
        memory->memoryTypes[0].propertyFlags & ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1};
    memory->memoryTypes[0].propertyFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice physical,
                                              VkPhysicalDeviceMemoryProperties *memory) {
    real.GetPhysicalDeviceMemoryProperties(physical, memory);
    pose_memory(memory);
}

static void GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice physical,
                                               VkPhysicalDeviceMemoryProperties2 *memory) {
    real.GetPhysicalDeviceMemoryProperties2(physical, memory);
    pose_memory(&memory->memoryProperties);
    for (VkBaseOutStructure *part = memory->pNext; part; part = part->pNext) {
        if (part->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT) continue;
        VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget = (void *)part;
        for (uint32_t heap = 0; heap < memory->memoryProperties.memoryHeapCount; heap++) {
            budget->heapBudget[heap] = memory->memoryProperties.memoryHeaps[heap].size;
            budget->heapUsage[heap] = heap ? 0 : allocated[record_of(physical)->card];
        }
    }
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDevice *device) {
    REACH("vkCreateDevice");
    VkResult result = real.CreateDevice(physical, info, allocator, device);
    if (result == VK_SUCCESS)
        remember((struct record){*device, NULL, record_of(physical)->card, 0});
    return result;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return with_ledger(name, wrap(name, real.GetDeviceProcAddr(device, name)));
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                        VkMemoryRequirements *needs) {
    real.GetBufferMemoryRequirements(device, buffer, needs);
    if (is_discrete()) needs->memoryTypeBits = 3;
}

static void GetBufferMemoryRequirements2(VkDevice device,
                                         const VkBufferMemoryRequirementsInfo2 *info,
                                         VkMemoryRequirements2 *needs) {
    real.GetBufferMemoryRequirements2(device, info, needs);
    if (is_discrete()) needs->memoryRequirements.memoryTypeBits = 3;
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory) {
    REACH("vkAllocateMemory");
    uint64_t card = record_of(device)->card;
    uint64_t bytes = info->memoryTypeIndex == 0 ? info->allocationSize : 0;
    if (allocated[card] + bytes > settings.usable) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    VkMemoryAllocateInfo plain = *info;
    plain.memoryTypeIndex = 0;
    VkResult result = real.AllocateMemory(device, &plain, allocator, memory);
    if (result != VK_SUCCESS) return result;
    remember((struct record){*memory, NULL, card, bytes});
    allocated[card] += bytes;
    return VK_SUCCESS;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory,
                       const VkAllocationCallbacks *allocator) {
    if (!memory) return;
    struct record *known = record_of(memory);
    allocated[known->card] -= known->bytes;
    *known = (struct record){0};
    real.FreeMemory(device, memory, allocator);
}

/* To miscompute, it subtracts floats where the shader adds them. */
static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *allocator, VkShaderModule *module) {
    uint32_t *code = malloc(info->codeSize);
    if (!code) return VK_ERROR_OUT_OF_HOST_MEMORY;
    memcpy(code, info->pCode, info->codeSize);
    bool affected = !settings.capability;
    for (size_t at = SPIRV_HEADER_WORDS; at < info->codeSize / 4; at += code[at] >> 16) {
        uint32_t op = code[at] & 0xffff;
        if (op == OP_CAPABILITY && code[at + 1] == settings.capability)
            affected = capability_seen = true;
        if (op == OP_FADD && affected && is(settings.fault, "miscompute"))
            code[at] += OP_FSUB - OP_FADD;
    }
    VkShaderModuleCreateInfo changed = *info;
    changed.pCode = code;
    VkResult result = real.CreateShaderModule(device, &changed, allocator, module);
    free(code);
    return result;
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos,
                                       const VkAllocationCallbacks *allocator, VkPipeline *made) {
    REACH("vkCreateComputePipelines");
    return real.CreateComputePipelines(device, cache, count, infos, allocator, made);
}

static bool is_idle(void) {
    return settings.idle_above && allocated[0] > settings.idle_above;
}

/* With $KEEL_TEST_COUNTS, that file gets lines as for `count=` in runtime/pretence.h. */

static struct tally {
    VkCommandBuffer commands;
    uint64_t dispatches, copies;
} tallies[MAX_OBJECTS];

static struct tally *tally_of(VkCommandBuffer commands) {
    size_t first = (uintptr_t)commands / 64, tries = 0;
    struct tally *found = &tallies[first % MAX_OBJECTS];
    if (!getenv("KEEL_TEST_COUNTS")) return found;
    while (found->commands && found->commands != commands) {
        if (++tries == MAX_OBJECTS) abort();
        found = &tallies[(first + tries) % MAX_OBJECTS];
    }
    found->commands = commands;
    return found;
}

static void count_calls(const char *what, uint64_t times) {
    const char *path = getenv("KEEL_TEST_COUNTS");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file) return;
    while (times--) fprintf(file, "%s 0\n", what);
    fclose(file);
}

static VkResult BeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    *tally_of(commands) = (struct tally){.commands = commands};
    return real.BeginCommandBuffer(commands, info);
}

static void CmdCopyBuffer(VkCommandBuffer commands, VkBuffer from, VkBuffer to, uint32_t count,
                          const VkBufferCopy *regions) {
    tally_of(commands)->copies += count;
    real.CmdCopyBuffer(commands, from, to, count, regions);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    reach("vkCmdDispatch");
    tally_of(commands)->dispatches++;
    if (!is_idle()) real.CmdDispatch(commands, x, y, z);
}

static void CmdDispatchIndirect(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset) {
    reach("vkCmdDispatch");
    tally_of(commands)->dispatches++;
    if (!is_idle()) real.CmdDispatchIndirect(commands, buffer, offset);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits,
                            VkFence fence) {
    if (lost) return VK_ERROR_DEVICE_LOST;
    REACH("vkQueueSubmit");
    if (getenv("KEEL_TEST_SUBMITS")) fprintf(stderr, "test driver: submit\n");
    count_calls("submit", 1);
    for (const VkSubmitInfo *each = submits; each < submits + count; each++)
        for (uint32_t i = 0; i < each->commandBufferCount; i++) {
            count_calls("keel_shader", tally_of(each->pCommandBuffers[i])->dispatches);
            count_calls("copy", tally_of(each->pCommandBuffers[i])->copies);
        }
    return real.QueueSubmit(queue, count, submits, fence);
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                              uint64_t timeout) {
    if (lost) return VK_ERROR_DEVICE_LOST;
    count_calls("wait", 1);
    VkResult result = real.WaitForFences(device, count, fences, all, timeout);
    if (is_idle()) usleep(settings.idle_for);
    REACH("vkWaitForFences");
    return result;
}

static PFN_vkVoidFunction wrap(const char *name, PFN_vkVoidFunction function) {
#define REPLACE(own)                                        \
    if (is(name, "vk" #own) || is(name, "vk" #own "KHR")) { \
        real.own = (PFN_vk##own)function;                   \
        return (PFN_vkVoidFunction)(PFN_vk##own){own};      \
    }
    if (!function) return NULL;
    WRAPPED(REPLACE)
    return function;
}

EXPORTED PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name);
EXPORTED VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version);

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    return with_ledger(name, wrap(name, lavapipe_lookup(instance, name)));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    VkResult (*negotiate)(uint32_t *) = dlsym(lavapipe, __func__);
    return negotiate(version);
}
