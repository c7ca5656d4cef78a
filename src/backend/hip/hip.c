#include "backend/hip/hip.h"

#include <stdio.h>

#include "backend/graph_switch.h"
#include "backend/hip/code.h"
#include "backend/hip/export.h"
#include "backend/hip/runtime.h"
#include "base/alloc.h"

typedef struct {
    gpu_pointer at;
    void *host;
} host_block;

typedef struct {
    gpu_device gpu;
    hip_api hip;
    int index;
    code_settings code;
    char *helper, *cache_folder;
    bool has_explained_wait;
    host_block *blocks; /* if it uses host memory */
    size_t block_count, block_capacity;
} hip_device;

static int enter(gpu_device *gpu) {
    const hip_device *dev = (hip_device *)gpu;
    return dev->hip.set_device(dev->index);
}

static const char *error_name(gpu_device *gpu, int code) {
    return hip_error_name(&((hip_device *)gpu)->hip, code);
}

static keel_status make_code(gpu_device *gpu, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err) {
    return hip_make_code(&((hip_device *)gpu)->code, keys, count, codes, err);
}

static int allocate_on_host(gpu_device *gpu, size_t size, gpu_pointer *at) {
    hip_device *dev = (hip_device *)gpu;
    if (!RESERVE(dev->blocks, dev->block_capacity, dev->block_count + 1))
        return GPU_ERROR_OUT_OF_MEMORY;
    void *host;
    int code = gpu->api.pin(&host, size, HIP_HOST_MAPPED | HIP_HOST_NON_COHERENT);
    if (code) return code;
    code = dev->hip.map_host(at, host, 0);
    if (code)
        gpu->api.unpin(host);
    else
        dev->blocks[dev->block_count++] = (host_block){*at, host};
    return code;
}

static int release_on_host(gpu_device *gpu, gpu_pointer at) {
    hip_device *dev = (hip_device *)gpu;
    for (host_block *block = dev->blocks; block < dev->blocks + dev->block_count; block++) {
        if (block->at != at) continue;
        void *host = block->host;
        *block = dev->blocks[--dev->block_count];
        return gpu->api.unpin(host);
    }
    return 0;
}

static const gpu_vendor with_own_memory = {"HIP", enter, error_name, .make_code = make_code};
static const gpu_vendor with_host_memory = {
    "HIP", enter, error_name, make_code, .allocate = allocate_on_host, .release = release_on_host};

static keel_status hip_enumerate(const driver_info *driver, device_info *found, size_t capacity,
                                 size_t *count, keel_error *err) {
    hip_runtime runtime;
    *count = 0;
    TRY(hip_runtime_start(driver, &runtime, err));
    for (int i = 0; i < runtime.device_count && *count < capacity; i++) {
        hip_card card;
        TRY(hip_runtime_describe(&runtime, i, &card, err));
        card.info.backend = &hip_backend;
        found[(*count)++] = card.info;
    }
    return KEEL_OK;
}

static void hip_close(device *base) {
    hip_device *dev = (hip_device *)base;
    gpu_stop(&dev->gpu);
    mem_free(dev->blocks);
    mem_free(dev->helper);
    mem_free(dev->cache_folder);
    mem_free(dev);
}

/* The runtime may have started earlier in this process, under other variables than the probe's. */
static keel_status find_card(const device_info *info, hip_runtime *runtime, hip_card *card,
                             keel_error *err) {
    TRY(hip_runtime_start(&info->driver, runtime, err));
    if (info->index < runtime->device_count) {
        TRY(hip_runtime_describe(runtime, info->index, card, err));
        if (strcmp(card->info.description, info->description) == 0) return KEEL_OK;
    }
    return FAIL(err, KEEL_ERROR_DEVICE, "run `keel devices`, then try again",
                "HIP no longer offers %s", info->description);
}

static keel_status start(hip_device *dev, const hip_card *card, const device_options *options,
                         keel_error *err) {
    if ((options->helper && !(dev->helper = mem_strdup(options->helper))) ||
        (options->cache_folder && !(dev->cache_folder = mem_strdup(options->cache_folder))))
        return FAIL_MEMORY(err, "a HIP device");
    dev->code.helper = dev->helper;
    dev->code.cache_folder = dev->cache_folder;
    if (dev->cache_folder) dev->code.has_explained_wait = &dev->has_explained_wait;
    TRY(gpu_start(&dev->gpu, err));
    device_info *info = &dev->gpu.base.info;
    info->dedicated_bytes = card->info.dedicated_bytes;
    if (card->uses_host_memory) {
        info->free_bytes = card->info.free_bytes;
        info->total_bytes = card->info.total_bytes;
    }
    snprintf(info->description, sizeof info->description, "%.140s, %s", card->info.description,
             hip_tier_name(dev->code.tier));
    return KEEL_OK;
}

static keel_status hip_open(const device_info *info, const device_options *options, device **opened,
                            keel_error *err) {
    hip_runtime runtime;
    hip_card card;
    TRY(find_card(info, &runtime, &card, err));
    code_settings code = {.target = card.target,
                          .tier = hip_tier_named(card.target.chip, options->variant)};
    if (code.tier < 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "name one that it has", "%s has no %.40s kernels",
                    info->description, options->variant);
    TRY(hip_locate_compiler(info->driver.library, &code.compiler, err));

    hip_device *dev = NEW(hip_device);
    if (!dev) return FAIL_MEMORY(err, "a HIP device");
    *dev =
        (hip_device){.gpu = {.base.info = *info,
                             .vendor = card.uses_host_memory ? &with_host_memory : &with_own_memory,
                             .api = runtime.shared,
                             .traits = hip_traits(card.target.chip, code.tier, card.processors)},
                     .hip = runtime.hip,
                     .index = info->index,
                     .code = code};
    dev->gpu.api.has_graphs &= info->uses_graphs;
    keel_status status = start(dev, &card, options, err);
    if (status == KEEL_OK)
        *opened = &dev->gpu.base;
    else
        hip_close(&dev->gpu.base);
    return status;
}

/* HIP reads CUDA_VISIBLE_DEVICES too. */
static const char *const variable_prefixes[] = {
    "HSA_",       "HIP_",           "HIPRTC_", "ROC", "AMD_", "GPU_", "CUDA_VISIBLE_DEVICES",
    GRAPH_SWITCH, "KEEL_TEST_ROOT", NULL};

const backend hip_backend = {
    .name = "hip",
    .list_drivers = hip_list_drivers,
    .variable_prefixes = variable_prefixes,
    .enumerate = hip_enumerate,
    .open = hip_open,
    .close = hip_close,
    GPU_BACKEND_CALLS,
    .list_targets = hip_list_targets,
    .make_kernels = hip_make_kernels,
};
