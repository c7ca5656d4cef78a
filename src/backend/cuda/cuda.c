#include "backend/cuda/cuda.h"

#include <stdio.h>

#include "backend/cuda/api.h"
#include "backend/cuda/export.h"
#include "backend/cuda/ptx.h"
#include "backend/graph_switch.h"
#include "base/alloc.h"

typedef struct {
    int handle, processors, capability;
    char name[128];
    bool is_zluda, cooperates;
} cuda_chip;

typedef struct {
    gpu_device base;
    cuda_api api;
    cuda_chip chip;
    cuda_context *context;
    const ptx_variant *variant;
} cuda_device;

/* Finding devices */

/* ZLUDA emulates the matrix instructions on most chips, which is slower than dp4a. */
static bool runs(const cuda_api *api, const cuda_chip *chip, const ptx_variant *variant) {
    return ptx_runs_on(variant, chip->capability) && api->version >= variant->driver_version &&
           (!variant->overlaps || api->launch_with) &&
           (!variant->has_wgmma || api->set_attribute) &&
           (!variant->is_persistent || chip->cooperates) &&
           !(chip->is_zluda && variant->tier == TIER_MATRIX);
}

static keel_status find_chip(const cuda_api *api, int index, cuda_chip *chip, keel_error *err) {
    int major = 0, minor = 0, code = api->device_at(&chip->handle, index);
    if (!code) code = api->attribute(&chip->processors, CUDA_ATTRIBUTE_PROCESSORS, chip->handle);
    if (!code) code = api->attribute(&major, CUDA_ATTRIBUTE_MAJOR, chip->handle);
    if (!code) code = api->attribute(&minor, CUDA_ATTRIBUTE_MINOR, chip->handle);
    memset(chip->name, 0, sizeof chip->name);
    if (!code) code = api->device_name(chip->name, sizeof chip->name - 1, chip->handle);
    make_printable(chip->name);
    chip->is_zluda = strstr(chip->name, "ZLUDA]");
    int cooperates = 0;
    chip->cooperates =
        api->set_attribute && api->get_attribute && api->occupancy && api->launch_together &&
        !api->attribute(&cooperates, CUDA_ATTRIBUTE_COOPERATIVE, chip->handle) && cooperates;
    chip->capability = 10 * major + minor;
    return cuda_check(api, code, "describe a GPU", err);
}

/* What a driver cannot tell stays empty. */
static void find_identity(const cuda_api *api, int handle, device_info *info) {
    int domain, bus, slot;
    if (!api->attribute(&domain, CUDA_ATTRIBUTE_PCI_DOMAIN, handle) &&
        !api->attribute(&bus, CUDA_ATTRIBUTE_PCI_BUS, handle) &&
        !api->attribute(&slot, CUDA_ATTRIBUTE_PCI_DEVICE, handle))
        snprintf(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.0", domain & 0xffff,
                 bus & 0xff, slot & 0xff);
    cuda_uuid uuid = {0};
    if (!api->uuid || api->uuid(&uuid, handle) || !memcmp(&uuid, &(cuda_uuid){0}, sizeof uuid))
        return;
    for (size_t i = 0; i < sizeof uuid.bytes; i++)
        snprintf(info->uuid + 2 * i, 3, "%02x", uuid.bytes[i]);
}

static keel_status describe(const cuda_api *api, const driver_info *driver, int index,
                            device_info *info, keel_error *err) {
    cuda_chip chip;
    size_t bytes = 0;
    int integrated = 0;
    TRY(find_chip(api, index, &chip, err));
    int code = api->total_bytes(&bytes, chip.handle);
    if (!code) code = api->attribute(&integrated, CUDA_ATTRIBUTE_INTEGRATED, chip.handle);
    TRY(cuda_check(api, code, "describe a GPU", err));
    *info = (device_info){.backend = &cuda_backend,
                          .index = index,
                          .kind = integrated ? DEVICE_INTEGRATED : DEVICE_DISCRETE,
                          .free_bytes = bytes,
                          .total_bytes = bytes,
                          .driver = *driver,
                          .standing = chip.is_zluda ? DRIVER_LAYERED : DRIVER_USUAL,
                          .uses_graphs = api->common.has_graphs && graphs_are_wanted(true)};
    snprintf(info->name, sizeof info->name, "cuda%d", index);
    snprintf(info->description, sizeof info->description, "%s, sm_%d", chip.name, chip.capability);
    snprintf(info->driver_version, sizeof info->driver_version, "CUDA %d.%d", api->version / 1000,
             api->version % 1000 / 10);
    find_identity(api, chip.handle, info);
    const ptx_variant *variant;
    for (size_t i = 0; (variant = ptx_variant_at(i)); i++) {
        if (!runs(api, &chip, variant)) continue;
        snprintf(info->variants[info->variant_count++], VARIANT_NAME_SIZE, "%s", variant->name);
        if (variant->is_persistent) info->first_is_persistent = info->first_may_be_slower = true;
    }
    return KEEL_OK;
}

static keel_status cuda_enumerate(const driver_info *driver, device_info *found, size_t capacity,
                                  size_t *count, keel_error *err) {
    cuda_api api;
    int total = 0;
    *count = 0;
    TRY(cuda_api_open(driver, &api, err));
    if (api.has_devices) TRY(cuda_check(&api, api.device_count(&total), "count its GPUs", err));
    for (; (int)*count < total && *count < capacity; ++*count)
        TRY(describe(&api, driver, (int)*count, &found[*count], err));
    return KEEL_OK;
}

/* What the launch layer asks of a vendor */

static int enter(gpu_device *gpu) {
    const cuda_device *cuda = (const cuda_device *)gpu;
    return cuda->api.set_context(cuda->context);
}

static const char *error_name(gpu_device *gpu, int code) {
    return cuda_error_name(&((const cuda_device *)gpu)->api, code);
}

static keel_status make_code(gpu_device *gpu, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err) {
    (void)err;
    for (size_t i = 0; i < count; i++)
        ptx_write(((const cuda_device *)gpu)->variant, &keys[i], &codes[i]);
    return KEEL_OK;
}

/* A long kernel gains nothing by an early start, which would crowd its blocks onto the processors
 * that happen to be free. */
static int launch(gpu_device *gpu, const gpu_launch *wanted) {
    const cuda_device *cuda = (const cuda_device *)gpu;
    if (wanted->is_cooperative)
        return cuda->api.launch_together(wanted->function, wanted->blocks[0], 1, 1, wanted->threads,
                                         1, 1, wanted->shared_bytes, gpu->stream,
                                         (void *[]){(void *)&wanted->arguments});
    if (!cuda->variant->overlaps || !wanted->is_short) return gpu_launch_plainly(gpu, wanted);
    cuda_launch_attribute overlap = {CUDA_LAUNCH_OVERLAP, {.is_allowed = 1}};
    cuda_launch_config config = {{wanted->blocks[0], wanted->blocks[1], wanted->blocks[2]},
                                 {wanted->threads, 1, 1},
                                 wanted->shared_bytes,
                                 gpu->stream,
                                 &overlap,
                                 1};
    return cuda->api.launch_with(&config, wanted->function, (void *[]){(void *)&wanted->arguments},
                                 NULL);
}

static int allow_shared(gpu_device *gpu, gpu_function *function, uint32_t bytes) {
    const cuda_device *cuda = (const cuda_device *)gpu;
    return cuda->api.set_attribute(function, CUDA_FUNCTION_SHARED_BYTES, (int)bytes);
}

static void make_persistent(gpu_device *gpu, const gpu_key_set *kinds, strbuf *code) {
    ptx_write_persistent(((const cuda_device *)gpu)->variant, kinds, code);
}

static int size_grid(gpu_device *gpu, gpu_launch *wanted) {
    const cuda_device *cuda = (const cuda_device *)gpu;
    int fitting = 0, spilled = 0;
    int code =
        cuda->api.occupancy(&fitting, wanted->function, (int)wanted->threads, wanted->shared_bytes);
    /* With many kinds of phase, the compiler may run out of registers. */
    if (!code)
        code = cuda->api.get_attribute(&spilled, CUDA_FUNCTION_LOCAL_BYTES, wanted->function);
    wanted->blocks[0] = fitting > 0 && !spilled ? (uint32_t)gpu->traits.processors : 0;
    return code;
}

static const gpu_vendor vendor = {.name = "CUDA",
                                  .enter = enter,
                                  .error_name = error_name,
                                  .make_code = make_code,
                                  .launch = launch,
                                  .allow_shared = allow_shared,
                                  .make_persistent = make_persistent,
                                  .size_grid = size_grid};

/* Opening */

static keel_status choose_variant(cuda_device *cuda, const char *wanted, keel_error *err) {
    const device_info *info = &cuda->base.base.info;
    for (size_t i = 0; (cuda->variant = ptx_variant_at(i)); i++)
        if (runs(&cuda->api, &cuda->chip, cuda->variant) &&
            (!wanted || strcmp(wanted, cuda->variant->name) == 0))
            return KEEL_OK;
    if (wanted)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "`keel devices` lists those that it has",
                    "%s has no kernels named %.40s", info->name, wanted);
    return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                "update the driver if it is the older part, or use Vulkan or --device cpu",
                "keel needs sm_50 and CUDA 9.0, and this is %s with %s", info->description,
                info->driver_version);
}

static keel_status start(cuda_device *cuda, const device_options *options, keel_error *err) {
    device_info *info = &cuda->base.base.info;
    cuda_api *api = &cuda->api;
    TRY(cuda_api_open(&info->driver, api, err));
    TRY(cuda_check(api, api->has_devices ? 0 : GPU_ERROR_NO_DEVICE, "start", err));
    TRY(find_chip(api, info->index, &cuda->chip, err));
    TRY(choose_variant(cuda, options->variant, err));
    cuda_context *context;
    TRY(cuda_check(api, api->retain_context(&context, cuda->chip.handle), "open the GPU", err));
    cuda->context = context;
    cuda->base.api = api->common;
    cuda->base.api.has_graphs &= info->uses_graphs;
    cuda->base.traits = ptx_traits(cuda->variant, (size_t)MAX(cuda->chip.processors, 1));
    size_t length = strlen(info->description);
    snprintf(info->description + length, sizeof info->description - length, ", %s",
             cuda->variant->name);
    return gpu_start(&cuda->base, err);
}

static void cuda_close(device *dev) {
    cuda_device *cuda = (cuda_device *)dev;
    gpu_stop(&cuda->base);
    if (cuda->context && cuda->api.release_context) cuda->api.release_context(cuda->chip.handle);
    mem_free(cuda);
}

static keel_status cuda_open(const device_info *info, const device_options *options,
                             device **opened, keel_error *err) {
    *opened = NULL;
    cuda_device *cuda = NEW(cuda_device);
    if (!cuda) return FAIL_MEMORY(err, "a device");
    cuda->base.base.info = *info;
    cuda->base.vendor = &vendor;
    keel_status status = start(cuda, options, err);
    if (status == KEEL_OK)
        *opened = &cuda->base.base;
    else
        cuda_close(&cuda->base.base);
    return status;
}

/* ZLUDA runs on HIP, so AMD's variables steer it too. */
static const char *const variable_prefixes[] = {
    "CUDA_", "NVIDIA_VISIBLE_DEVICES", "ZLUDA_", "HSA_", "HIP_", "ROCR_", GRAPH_SWITCH, NULL};

const backend cuda_backend = {
    .name = "cuda",
    .list_drivers = cuda_list_drivers,
    .variable_prefixes = variable_prefixes,
    .enumerate = cuda_enumerate,
    .open = cuda_open,
    .close = cuda_close,
    GPU_BACKEND_CALLS,
    .list_targets = cuda_list_targets,
    .make_kernels = cuda_make_kernels,
};
