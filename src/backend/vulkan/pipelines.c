#include "backend/vulkan/pipelines.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/random.h"
#include "os/file.h"
#include "os/tree.h"

#define CACHE_FORMAT "keelvk1"
#define MAX_CACHE_BYTES (256 * MIB)

/* Drivers trust a cache's bytes, and crash on damaged ones, so keel checks them first. */
typedef struct {
    char format[8];
    uint64_t shaders, contents; /* hashes */
} cache_header;

static uint64_t hash_bytes(uint64_t hash, const void *data, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const uint8_t *)data + at, MIN(size - at, 8));
        hash = mix_bits(hash + word + size);
    }
    return hash;
}

static cache_header header_for(const void *contents, size_t size) {
    cache_header header = {CACHE_FORMAT, 0, hash_bytes(0, contents, size)};
    for (shader_id i = 0; i < SHADER_COUNT; i++)
        header.shaders =
            hash_bytes(header.shaders, vulkan_shaders[i].words, vulkan_shaders[i].bytes);
    return header;
}

/* One file for each model of device and each driver, which a new version of either replaces. */
static keel_status name_cache(vulkan_device *vk, const char *folder, keel_error *err) {
    const VkPhysicalDeviceProperties *properties = &vk->physical.properties;
    const char *driver = vk->base.info.driver.name;
    strbuf path = {0};
    strbuf_printf(&path, "%s/vulkan-%04x-%04x-%08" PRIx64 ".pipelines", folder,
                  properties->vendorID, properties->deviceID,
                  hash_bytes(0, driver, strlen(driver)) >> 32);
    vk->cache_path = path.data;
    return path.failed ? FAIL_MEMORY(err, "the path of the pipeline cache") : KEEL_OK;
}

/* The driver's own data starts with a header that names it. */
static bool cache_is_sound(const vulkan_device *vk, const strbuf *file) {
    VkPipelineCacheHeaderVersionOne own;
    if (file->size < sizeof(cache_header) + sizeof own) return false;
    const char *contents = file->data + sizeof(cache_header);
    cache_header wanted = header_for(contents, file->size - sizeof wanted);
    memcpy(&own, contents, sizeof own);
    return memcmp(file->data, &wanted, sizeof wanted) == 0 &&
           memcmp(own.pipelineCacheUUID, vk->physical.properties.pipelineCacheUUID, VK_UUID_SIZE) ==
               0;
}

static keel_status open_cache(vulkan_device *vk, keel_error *err) {
    VkPipelineCacheCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO};
    strbuf file = {0};
    if (file_read(vk->cache_path, MAX_CACHE_BYTES, &file, err) == KEEL_OK &&
        cache_is_sound(vk, &file)) {
        info.pInitialData = file.data + sizeof(cache_header);
        info.initialDataSize = vk->cache_bytes = file.size - sizeof(cache_header);
    }
    keel_status status =
        VULKAN_CREATE(vk, CreatePipelineCache, &info, &vk->cache, "create a pipeline cache", err);
    strbuf_free(&file);
    return status;
}

static keel_status write_cache(const char *path, const void *contents, size_t size,
                               keel_error *err) {
    cache_header header = header_for(contents, size);
    const slice parts[] = {{(const char *)&header, sizeof header}, {contents, size}};
    TRY(make_parent_folders(path, err));
    return file_write(path, parts, COUNT_OF(parts), err);
}

void pipelines_save(vulkan_device *vk) {
    size_t size = 0;
    if (!vk->cache || vk->GetPipelineCacheData(vk->handle, vk->cache, &size, NULL) != VK_SUCCESS ||
        size == vk->cache_bytes)
        return;
    void *contents = mem_alloc(size, 1);
    keel_error err;
    if (contents &&
        vk->GetPipelineCacheData(vk->handle, vk->cache, &size, contents) == VK_SUCCESS &&
        write_cache(vk->cache_path, contents, size, &err) != KEEL_OK)
        log_line(LOG_DEBUG, "Vulkan pipelines are not cached: %s", err.cause);
    vk->cache_bytes = size;
    mem_free(contents);
}

keel_status pipelines_start(vulkan_device *vk, const char *cache_folder, keel_error *err) {
    VkDescriptorSetLayoutBinding bindings[SLOT_COUNT];
    for (uint32_t i = 0; i < SLOT_COUNT; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set = {.sType =
                                               VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                           .bindingCount = SLOT_COUNT,
                                           .pBindings = bindings};
    TRY(VULKAN_CREATE(vk, CreateDescriptorSetLayout, &set, &vk->set_layout,
                      "create a descriptor layout", err));
    VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &vk->set_layout,
        .pushConstantRangeCount = 1,
        .pPushConstantRanges = &(VkPushConstantRange){VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSH_BYTES}};
    TRY(VULKAN_CREATE(vk, CreatePipelineLayout, &layout, &vk->pipeline_layout,
                      "create a pipeline layout", err));
    if (!cache_folder) return KEEL_OK;
    TRY(name_cache(vk, cache_folder, err));
    return open_cache(vk, err);
}

void pipelines_destroy(vulkan_device *vk) {
    for (size_t i = 0; i < vk->pipeline_count; i++)
        vk->DestroyPipeline(vk->handle, vk->pipelines[i].pipeline, NULL);
    vk->DestroyPipelineCache(vk->handle, vk->cache, NULL);
    vk->DestroyPipelineLayout(vk->handle, vk->pipeline_layout, NULL);
    vk->DestroyDescriptorSetLayout(vk->handle, vk->set_layout, NULL);
}

static VkResult create_module(const vulkan_device *vk, shader_id shader, VkShaderModule *module) {
    const shader_code *code = &vulkan_shaders[shader];
    VkShaderModuleCreateInfo source = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                       .codeSize = code->bytes,
                                       .pCode = code->words};
    return vk->CreateShaderModule(vk->handle, &source, NULL, module);
}

static VkResult create_pipeline(const vulkan_device *vk, const kernel_key *key,
                                VkPipeline *pipeline) {
    VkShaderModule module;
    VkResult result = create_module(vk, key->shader, &module);
    if (result != VK_SUCCESS) return result;
    VkSpecializationMapEntry entries[CONSTANT_COUNT];
    for (uint32_t i = 0; i < CONSTANT_COUNT; i++)
        entries[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
    VkSpecializationInfo constants = {CONSTANT_COUNT, entries, sizeof key->constants,
                                      key->constants};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = vk->pipeline_layout};
    if (key->shader == SHADER_MATMUL_MATRIX || key->shader == SHADER_ATTENTION_MATRIX)
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (vk->policy.keeps_statistics) info.flags = VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
    result = vk->CreateComputePipelines(vk->handle, vk->cache, 1, &info, NULL, pipeline);
    vk->DestroyShaderModule(vk->handle, module, NULL);
    return result;
}

keel_status pipeline_for(vulkan_device *vk, const kernel_key *key, VkPipeline *pipeline,
                         keel_error *err) {
    for (size_t i = 0; i < vk->pipeline_count; i++) {
        *pipeline = vk->pipelines[i].pipeline;
        if (memcmp(&vk->pipelines[i].key, key, sizeof *key) == 0) return KEEL_OK;
    }
    if (!RESERVE(vk->pipelines, vk->pipeline_capacity, vk->pipeline_count + 1))
        return FAIL_MEMORY(err, "the list of pipelines");
    keel_status status = vulkan_check(vk, create_pipeline(vk, key, pipeline), "compile it", err);
    if (status == KEEL_OK)
        vk->pipelines[vk->pipeline_count++] = (cached_pipeline){*key, *pipeline};
    else
        error_prefix(err, "the shader %s", vulkan_shaders[key->shader].name);
    return status;
}
