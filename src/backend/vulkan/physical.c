#include "backend/vulkan/physical.h"

#include <stdio.h>

#include "backend/amd_topology.h"
#include "backend/vulkan/shaders.h"
#include "backend/vulkan/vulkan.h"
#include "base/alloc.h"
#include "base/strings.h"
#include "os/resources.h"

/* Some drivers advertise more than 2 GiB for a buffer, and then fail at that size. */
#define MAX_BLOCK_BYTES (2 * GIB - MIB)
#define SHARED_BYTES_NEEDED (32 * KIB)

enum { MAX_MATRIX_SHAPES = 128, MAX_QUEUE_FAMILIES = 16 };

const char *const vulkan_variant_names[VARIANT_COUNT] = {"cooperative-matrix", "integer-dot",
                                                         "float"};

typedef struct {
    VkExtensionProperties *items;
    uint32_t count;
} extension_list;

static bool has(const extension_list *extensions, const char *name) {
    for (uint32_t i = 0; i < extensions->count; i++)
        if (strcmp(extensions->items[i].extensionName, name) == 0) return true;
    return false;
}

/* Gives a structure its type, and puts it second in a chain. Chains are written through memcpy,
 * since their structures have different types. */
static void chain(void *head, void *structure, VkStructureType type) {
    VkBaseOutStructure first;
    memcpy(&first, head, sizeof first);
    memcpy(structure, &(VkBaseOutStructure){type, first.pNext}, sizeof first);
    first.pNext = structure;
    memcpy(head, &first, sizeof first);
}

#define CHAIN(head, structure, type) \
    chain(&(head), &(structure), VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type)

/* The features that keel may use. */
typedef struct {
    VkPhysicalDeviceFeatures2 head;
    VkPhysicalDevice16BitStorageFeatures storage;
    VkPhysicalDeviceShaderIntegerDotProductFeatures dot;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
    VkPhysicalDeviceShaderFloat16Int8Features small;
    VkPhysicalDeviceVulkanMemoryModelFeatures model;
    VkPhysicalDeviceSubgroupSizeControlFeatures subgroups;
} feature_chain;

static void chain_features(feature_chain *f, bool dot, bool matrix) {
    f->head.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
    CHAIN(f->head, f->storage, 16BIT_STORAGE_FEATURES);
    if (dot) CHAIN(f->head, f->dot, SHADER_INTEGER_DOT_PRODUCT_FEATURES);
    if (!matrix) return;
    CHAIN(f->head, f->matrix, COOPERATIVE_MATRIX_FEATURES_KHR);
    CHAIN(f->head, f->small, SHADER_FLOAT16_INT8_FEATURES);
    CHAIN(f->head, f->model, VULKAN_MEMORY_MODEL_FEATURES);
    CHAIN(f->head, f->subgroups, SUBGROUP_SIZE_CONTROL_FEATURES);
}

keel_status physical_list(const vulkan_driver *driver, VkPhysicalDevice *handles, uint32_t *count,
                          keel_error *err) {
    *count = MAX_PHYSICAL_DEVICES;
    VkResult result = driver->instance
                          ? driver->EnumeratePhysicalDevices(driver->instance, count, handles)
                          : VK_ERROR_INCOMPATIBLE_DRIVER;
    if (result == VK_SUCCESS || result == VK_INCOMPLETE) return KEEL_OK;
    *count = 0;
    /* Drivers say in both of these ways that they found none of their hardware. */
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER || result == VK_ERROR_INITIALIZATION_FAILED)
        return KEEL_OK;
    return vulkan_fail(result, "list the devices", err);
}

void physical_free_heaps(const vulkan_driver *driver, const physical_device *physical,
                         const uint64_t *taken, uint64_t *free_bytes) {
    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {0};
    if (physical->has_budget) CHAIN(memory, budget, MEMORY_BUDGET_PROPERTIES_EXT);
    driver->GetPhysicalDeviceMemoryProperties2(physical->handle, &memory);
    for (uint32_t i = 0; i < physical->memory.memoryHeapCount; i++) {
        uint64_t size = physical->memory.memoryHeaps[i].size, used = taken[i];
        if (physical->has_budget)
            size = MIN(size, budget.heapBudget[i]), used = budget.heapUsage[i];
        free_bytes[i] = size > used ? size - used : 0;
    }
}

/* A discrete device keeps its data in its largest heap of its own. Any other uses all its heaps,
 * which hold what the firmware has set aside and then the host's memory. Their sizes do not tell
 * the two apart: RADV calls two thirds of the sum local. */
static void measure_memory(const vulkan_driver *driver, physical_device *p) {
    VkPhysicalDeviceMemoryProperties2 memory = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
    driver->GetPhysicalDeviceMemoryProperties2(p->handle, &memory);
    p->memory = memory.memoryProperties;
    uint64_t taken[VK_MAX_MEMORY_HEAPS] = {0}, free_bytes[VK_MAX_MEMORY_HEAPS] = {0}, largest = 0;
    physical_free_heaps(driver, p, taken, free_bytes);
    device_info *info = &p->info;
    uint64_t local = 0;
    for (uint32_t i = 0; i < p->memory.memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &p->memory.memoryHeaps[i];
        if (info->kind != DEVICE_DISCRETE) {
            info->total_bytes += heap->size;
            info->free_bytes += free_bytes[i];
            if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) local += free_bytes[i];
            largest = MAX(largest, heap->size);
        } else if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap->size > largest) {
            info->total_bytes = largest = heap->size;
            info->free_bytes = free_bytes[i];
        }
    }
    if (info->kind != DEVICE_DISCRETE) {
        uint64_t set_aside = amd_vram_read(system_root(), info->pci_address).free;
        uint64_t on_host = usable_memory();
        info->dedicated_bytes = MIN(local, set_aside);
        info->free_bytes = MIN(info->free_bytes, info->dedicated_bytes + on_host);
    }
    p->block_limit = MAX(MIN(p->block_limit, largest) / MIB, 1) * MIB;
}

/* A family with no graphics keeps long work from holding up the desktop, and often has a more
 * patient watchdog. */
static bool choose_queue(const vulkan_driver *driver, physical_device *p) {
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = COUNT_OF(families);
    driver->GetPhysicalDeviceQueueFamilyProperties(p->handle, &count, families);
    bool found = false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        bool draws = families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT;
        if (!found || !draws) p->queue_family = i;
        found = true;
        if (!draws) break;
    }
    return found;
}

/* The largest F16 product with F32 sums that fits attention's tiles. */
static void choose_half_matrix(const VkCooperativeMatrixPropertiesKHR *shapes, uint32_t count,
                               physical_device *p) {
    matrix_shape *best = &p->half_matrix;
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++)
        if (s->scope == VK_SCOPE_SUBGROUP_KHR && !s->saturatingAccumulation &&
            s->AType == VK_COMPONENT_TYPE_FLOAT16_KHR && s->BType == s->AType &&
            s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType &&
            (s->MSize == 8 || s->MSize == 16) && (s->NSize == 8 || s->NSize == 16) &&
            (s->KSize == 8 || s->KSize == 16) &&
            THREADS / p->subgroup_size * s->MSize * s->NSize <= STAGED_SUMS &&
            s->MSize * s->NSize * s->KSize > best->m * best->n * best->k)
            *best = (matrix_shape){s->MSize, s->NSize, s->KSize};
}

/* The shallowest int8 product that tiles a tile evenly, and whose sums can become floats. */
static bool choose_matrix_shapes(const vulkan_driver *driver, bool has_halves, physical_device *p) {
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)driver->find(
            driver->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    VkCooperativeMatrixPropertiesKHR shapes[MAX_MATRIX_SHAPES];
    uint32_t count = COUNT_OF(shapes);
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (!list || list(p->handle, &count, shapes) < 0) return false;
    if (has_halves && vulkan_shaders[SHADER_ATTENTION_MATRIX].words)
        choose_half_matrix(shapes, count, p);
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        if (s->scope != VK_SCOPE_SUBGROUP_KHR || s->saturatingAccumulation ||
            s->AType != VK_COMPONENT_TYPE_SINT8_KHR || s->BType != VK_COMPONENT_TYPE_SINT8_KHR ||
            s->CType != VK_COMPONENT_TYPE_SINT32_KHR || s->ResultType != s->CType ||
            (s->MSize != 8 && s->MSize != 16) || (s->NSize != 8 && s->NSize != 16) ||
            (s->KSize != 8 && s->KSize != 16 && s->KSize != 32) ||
            THREADS / p->subgroup_size * s->MSize * s->NSize > TILE_SIZE * TILE_SIZE ||
            (p->matrix.k && p->matrix.k <= s->KSize))
            continue;
        for (const VkCooperativeMatrixPropertiesKHR *f = shapes; f < shapes + count; f++)
            if (f->scope == s->scope && f->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
                f->MSize == s->MSize && f->NSize == s->NSize)
                p->matrix = (matrix_shape){s->MSize, s->NSize, s->KSize};
    }
    return p->matrix.k != 0;
}

static void list_variants(physical_device *p) {
    static const shader_id shaders[] = {SHADER_MATMUL_MATRIX, SHADER_MATMUL_DOT, SHADER_MATMUL};
    device_info *info = &p->info;
    for (kernel_variant v = 0; v < VARIANT_COUNT; v++) {
        if (!p->offers[v]) continue;
        p->offers[v] = vulkan_shaders[shaders[v]].words != NULL;
        size_t used = strlen(info->absent_variants);
        if (p->offers[v])
            snprintf(info->variants[info->variant_count++], VARIANT_NAME_SIZE, "%s",
                     vulkan_variant_names[v]);
        else
            snprintf(info->absent_variants + used, sizeof info->absent_variants - used, "%s%s",
                     used ? ", " : "", vulkan_variant_names[v]);
    }
}

static void examine_features(const vulkan_driver *driver, const extension_list *extensions,
                             bool dot_is_fast, physical_device *p) {
    feature_chain f = {0};
    chain_features(&f, has(extensions, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME),
                   has(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) &&
                       p->properties.apiVersion >= VK_API_VERSION_1_3);
    driver->GetPhysicalDeviceFeatures2(p->handle, &f.head);
    const VkPhysicalDeviceLimits *limits = &p->properties.limits;
    if (!f.storage.storageBuffer16BitAccess) p->lacks = "16-bit storage";
    if (limits->maxComputeSharedMemorySize < SHARED_BYTES_NEEDED)
        p->lacks = "32 KiB of shared memory";
    if (limits->maxPerStageDescriptorStorageBuffers < SLOT_COUNT)
        p->lacks = "12 storage buffers for a shader";
    if (!choose_queue(driver, p)) p->lacks = "a compute queue";
    p->offers[VARIANT_FLOAT] = true;
    /* An emulated dot product is slower than floats, but a software device is there for tests. */
    p->offers[VARIANT_DOT] =
        f.dot.shaderIntegerDotProduct && (dot_is_fast || p->info.kind == DEVICE_SOFTWARE);
    p->offers[VARIANT_MATRIX] =
        p->offers[VARIANT_DOT] && f.matrix.cooperativeMatrix && f.small.shaderInt8 &&
        f.model.vulkanMemoryModel && f.model.vulkanMemoryModelDeviceScope &&
        f.subgroups.computeFullSubgroups && choose_matrix_shapes(driver, f.small.shaderFloat16, p);
    list_variants(p);
    /* Some drivers emulate matrices, and on some chips they are slower than dot products. */
    p->info.first_may_be_slower = p->offers[VARIANT_MATRIX] && p->info.kind != DEVICE_SOFTWARE;
}

static driver_standing standing_of(VkDriverId id) {
    if (id == VK_DRIVER_ID_MESA_DOZEN) return DRIVER_LAYERED;
    bool is_amd_s = id == VK_DRIVER_ID_AMD_OPEN_SOURCE || id == VK_DRIVER_ID_AMD_PROPRIETARY;
    return is_amd_s ? DRIVER_ALTERNATIVE : DRIVER_USUAL;
}

static void examine(const vulkan_driver *driver, const extension_list *extensions,
                    physical_device *p) {
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    VkPhysicalDeviceIDProperties id = {0};
    VkPhysicalDeviceSubgroupProperties subgroup = {0};
    VkPhysicalDeviceMaintenance3Properties allocation = {0};
    VkPhysicalDeviceMaintenance4Properties buffer = {.maxBufferSize = MAX_BLOCK_BYTES};
    VkPhysicalDeviceDriverProperties about = {0};
    VkPhysicalDevicePCIBusInfoPropertiesEXT bus = {0};
    VkPhysicalDeviceShaderIntegerDotProductProperties dot = {0};
    VkPhysicalDeviceShaderCoreProperties2AMD amd = {0};
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia = {0};
    VkPhysicalDeviceSubgroupSizeControlProperties sizes = {0};
    CHAIN(all, id, ID_PROPERTIES);
    CHAIN(all, subgroup, SUBGROUP_PROPERTIES);
    CHAIN(all, allocation, MAINTENANCE_3_PROPERTIES);
    if (has(extensions, VK_KHR_MAINTENANCE_4_EXTENSION_NAME))
        CHAIN(all, buffer, MAINTENANCE_4_PROPERTIES);
    if (has(extensions, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME))
        CHAIN(all, about, DRIVER_PROPERTIES);
    if (has(extensions, VK_EXT_PCI_BUS_INFO_EXTENSION_NAME))
        CHAIN(all, bus, PCI_BUS_INFO_PROPERTIES_EXT);
    if (has(extensions, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME))
        CHAIN(all, dot, SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
    if (has(extensions, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        CHAIN(all, amd, SHADER_CORE_PROPERTIES_2_AMD);
    if (has(extensions, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        CHAIN(all, nvidia, SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (has(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME))
        CHAIN(all, sizes, SUBGROUP_SIZE_CONTROL_PROPERTIES);
    driver->GetPhysicalDeviceProperties2(p->handle, &all);

    device_info *info = &p->info;
    for (size_t i = 0; i < VK_UUID_SIZE; i++)
        snprintf(info->uuid + 2 * i, 3, "%02x", id.deviceUUID[i]);
    if (strspn(info->uuid, "0") == 2 * (size_t)VK_UUID_SIZE) info->uuid[0] = '\0';
    memcpy(p->driver_uuid, id.driverUUID, VK_UUID_SIZE);
    if (bus.sType)
        snprintf(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.%x",
                 bus.pciDomain & 0xfffff, bus.pciBus & 0xff, bus.pciDevice & 0xff,
                 bus.pciFunction & 0xf);
    if (about.sType)
        snprintf(info->driver_version, sizeof info->driver_version, "%.30s, %.60s",
                 about.driverName, about.driverInfo);
    make_printable(info->driver_version);
    info->standing = standing_of(about.driverID);
    p->subgroup_size = MAX(subgroup.subgroupSize, 1);
    p->least_subgroup_size = sizes.minSubgroupSize;
    p->compute_units = MAX(amd.activeComputeUnitCount, nvidia.shaderSMCount);
    p->block_limit =
        MIN(MIN(allocation.maxMemoryAllocationSize, buffer.maxBufferSize), MAX_BLOCK_BYTES);
    p->has_budget = has(extensions, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
    p->has_statistics = has(extensions, VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
    if (!(subgroup.supportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) ||
        !(subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT))
        p->lacks = "subgroup arithmetic";
    if (p->subgroup_size < LEAST_SUBGROUP) p->lacks = "subgroups of 4 or more";
    measure_memory(driver, p);
    examine_features(driver, extensions, dot.integerDotProduct4x8BitPackedSignedAccelerated, p);
}

static device_kind kind_of(VkPhysicalDeviceType type) {
    if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return DEVICE_DISCRETE;
    return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? DEVICE_SOFTWARE : DEVICE_INTEGRATED;
}

keel_status physical_describe(const vulkan_driver *driver, VkPhysicalDevice handle,
                              physical_device *described, keel_error *err) {
    *described = (physical_device){.handle = handle, .info.backend = &vulkan_backend};
    device_info *info = &described->info;
    const VkPhysicalDeviceProperties *properties = &described->properties;
    driver->GetPhysicalDeviceProperties(handle, &described->properties);
    info->kind = kind_of(properties->deviceType);
    snprintf(info->description, sizeof info->description, "%.100s", properties->deviceName);
    make_printable(info->description);
    snprintf(info->driver_version, sizeof info->driver_version, "%#x", properties->driverVersion);
    if (properties->apiVersion < VK_API_VERSION_1_1) {
        described->lacks = "Vulkan 1.1";
        return KEEL_OK;
    }
    extension_list extensions = {0};
    VkResult result =
        driver->EnumerateDeviceExtensionProperties(handle, NULL, &extensions.count, NULL);
    extensions.items = NEW_ARRAY(VkExtensionProperties, extensions.count);
    if (!extensions.items) return FAIL_MEMORY(err, "a Vulkan device's extensions");
    if (result == VK_SUCCESS)
        result = driver->EnumerateDeviceExtensionProperties(handle, NULL, &extensions.count,
                                                            extensions.items);
    if (result == VK_SUCCESS) examine(driver, &extensions, described);
    mem_free(extensions.items);
    return result == VK_SUCCESS ? KEEL_OK : vulkan_fail(result, "list a device's extensions", err);
}

VkResult physical_create_device(const vulkan_driver *driver, const physical_device *physical,
                                kernel_variant variant, VkDevice *created) {
    feature_chain f = {.storage.storageBuffer16BitAccess = true,
                       .dot.shaderIntegerDotProduct = true,
                       .matrix.cooperativeMatrix = true,
                       .small.shaderInt8 = true,
                       .small.shaderFloat16 = physical->half_matrix.k != 0,
                       .model.vulkanMemoryModel = true,
                       .model.vulkanMemoryModelDeviceScope = true,
                       .subgroups.computeFullSubgroups = true};
    chain_features(&f, variant <= VARIANT_DOT, variant == VARIANT_MATRIX);
    VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR executables = {.pipelineExecutableInfo =
                                                                               true};
    const char *names[4];
    uint32_t count = 0;
    if (physical->has_budget) names[count++] = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    if (variant <= VARIANT_DOT) names[count++] = VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME;
    if (variant == VARIANT_MATRIX) names[count++] = VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME;
    if (physical->has_statistics) {
        names[count++] = VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME;
        CHAIN(f.head, executables, PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR);
    }
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueFamilyIndex = physical->queue_family,
                                     .queueCount = 1,
                                     .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .pNext = &f.head,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = count,
                               .ppEnabledExtensionNames = names};
    return driver->CreateDevice(physical->handle, &info, NULL, created);
}
