#include "backend/hip/runtime.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/graph_switch.h"
#include "backend/hip/locate.h"
#include "os/environment.h"
#include "os/file.h"
#include "os/paths.h"
#include "os/resources.h"
#include "os/stamps.h"

#define REMEDY_ROCM                                                                               \
    (ON_WINDOWS ? "install AMD's driver and HIP SDK afresh, or set HIP_PATH to an SDK that works" \
                : "install ROCm 5.7 to 7 afresh, or set ROCM_PATH to one that works")

enum { ERROR_INVALID_DEVICE = 101 };

keel_status hip_list_drivers(driver_info *found, size_t capacity, size_t *count, keel_error *err) {
    (void)err;
    *count = hip_locate_runtimes(found, capacity);
    if (!*count) return KEEL_OK;
    amd_topology topology = {.count = 0};
    /* Reading the topology wakes sleeping GPUs, so it waits until there is an override to judge. */
    if (override_gravest(&topology).standing == OVERRIDE_ABSENT) return KEEL_OK;
    amd_topology_read(system_root(), &topology);
    override_case gravest = override_gravest(&topology);
    for (size_t i = 0; i < *count; i++) found[i].has_second_way = override_has_second_way(&gravest);
    return KEEL_OK;
}

const char *hip_error_name(const hip_api *hip, int code) {
    const char *name = hip->error_name ? hip->error_name(code) : NULL;
    return name ? name : "an unknown error";
}

static keel_status check(const hip_runtime *runtime, int code, const char *action,
                         keel_error *err) {
    if (!code) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_GPU_DRIVER, "HIP cannot %s (%s)", action,
                hip_error_name(&runtime->hip, code));
}

#define FIND(result, field, name, parameters)                         \
    hip->field = (__typeof__(hip->field))library_find(opened, #name); \
    if (!hip->field) missing = #name;

/* Returns the name of a call that the library lacks, or NULL. */
static const char *find_calls(library *opened, hip_runtime *runtime) {
    hip_api *hip = &runtime->hip;
    const char *missing = gpu_api_find(opened, NAMES_OF_HIP, &runtime->shared);
    HIP_CALLS(FIND)
    bool is_oldest = hip_major_of(runtime->driver.library) == HIP_OLDEST_MAJOR;
    const char *name = is_oldest ? HIP_OLD_PROPERTIES_NAME : HIP_PROPERTIES_NAME;
    hip->properties = (__typeof__(hip->properties))library_find(opened, name);
    return hip->properties ? missing : name;
}

static bool has_node(const char *name) {
    char path[512];
    snprintf(path, sizeof path, "%s/dev/%s", system_root(), name);
    return file_exists(path);
}

/* WSL shows every maker's GPU as /dev/dxg, and there nothing but ROCm reaches AMD's. On Windows, a
 * runtime is listed only if the user has installed the SDK. */
static bool has_amd_gpu(const hip_runtime *runtime) {
    return ON_WINDOWS || runtime->topology.count || has_node("kfd") || has_node("dxg");
}

/* ROCm 7.1 to 7.12 looks for a GPU under WSL only if this is set as it starts. */
static int initialize(const hip_api *hip) {
    static const char variable[] = "HSA_ENABLE_DXG_DETECTION";
    bool sets = has_node("dxg") && !getenv(variable);
    if (sets) environment_set(variable, "1");
    int code = hip->initialize(0);
    if (sets) environment_set(variable, NULL);
    return code;
}

/* Two versions of ROCm cannot share a process, since the libraries below them have the same names.
 */
static keel_status claim_process(const driver_info *driver, keel_error *err) {
    static _Atomic uint64_t loaded;
    uint64_t own = stamp_text(1, driver->library), other = 0;
    if (atomic_compare_exchange_strong(&loaded, &other, own) || other == own) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "install one ROCm that knows all the GPUs",
                "another ROCm is already loaded");
}

/* A runtime that is broken or too old is no fault on a machine that has no use for it. */
static keel_status load_and_count(hip_runtime *runtime, keel_error *err) {
    const hip_api *hip = &runtime->hip;
    library *opened;
    if (library_open(runtime->driver.library, REMEDY_ROCM, &opened, err) != KEEL_OK)
        return has_amd_gpu(runtime) ? KEEL_ERROR_DEVICE : KEEL_OK;
    const char *missing = find_calls(opened, runtime);
    if (hip->initialize && hip->count_devices) {
        int code = initialize(hip);
        if (!code) code = hip->count_devices(&runtime->device_count);
        if (code) runtime->device_count = 0;
        if (code != GPU_ERROR_NO_DEVICE && code != ERROR_INVALID_DEVICE)
            TRY(check(runtime, code, "start", err));
        if (runtime->device_count <= 0) return KEEL_OK;
    } else if (!has_amd_gpu(runtime)) {
        return KEEL_OK;
    }
    if (hip->version && !hip->version(&runtime->version) && runtime->version < HIP_OLDEST_VERSION)
        return FAIL(err, KEEL_ERROR_DEVICE, "install ROCm 5.7 or later",
                    "HIP %d.%d is too old for keel", runtime->version / HIP_MAJOR_UNIT,
                    runtime->version % HIP_MAJOR_UNIT / HIP_MINOR_UNIT);
    if (missing) return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_ROCM, "it has no %s", missing);
    return KEEL_OK;
}

/* Otherwise a GPU that worked under an unsafe override would vanish without a word. */
static keel_status explain_no_device(const hip_runtime *runtime, keel_error *err) {
    if (runtime->device_count > 0 || !runtime->topology.count) return KEEL_OK;
    device_info about = {0};
    override_explain(&runtime->override, NULL, runtime->driver.takes_second_way, &about);
    return FAIL(err, KEEL_ERROR_DEVICE, "install a ROCm that knows the chip",
                "ROCm offers no device; %s", about.note);
}

keel_status hip_runtime_start(const driver_info *driver, hip_runtime *runtime, keel_error *err) {
    *runtime = (hip_runtime){.driver = *driver};
    TRY(claim_process(driver, err));
    amd_topology_read(system_root(), &runtime->topology);
    runtime->override = override_gravest(&runtime->topology);
    if (!override_is_hidden(&runtime->override, driver->takes_second_way))
        return load_and_count(runtime, err);
    strbuf saved = {0};
    TRY(override_hide(&saved, err));
    keel_status status = load_and_count(runtime, err);
    override_restore(&saved);
    runtime->override = override_gravest(&runtime->topology);
    TRY(status);
    return explain_no_device(runtime, err);
}

/* Cards with no number of their own all give the same filler, which must not make them one card. */
static void read_uuid(const hip_api *hip, int index, device_info *info) {
    hip_uuid uuid = {0};
    if (hip->uuid(&uuid, index)) return;
    bool is_zero = true;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        if (!isxdigit((unsigned char)uuid.bytes[i])) return;
        is_zero &= uuid.bytes[i] == '0';
    }
    for (size_t i = 0; !is_zero && i < sizeof uuid.bytes; i++)
        snprintf(info->uuid + 2 * i, 3, "%02x", (unsigned char)uuid.bytes[i]);
}

static void read_pci_address(const hip_api *hip, int index, device_info *info) {
    char text[64] = "";
    if (hip->pci_address(text, sizeof text - 1, index)) return;
    for (size_t i = 0; i + 1 < sizeof info->pci_address && text[i]; i++)
        info->pci_address[i] = (char)tolower((unsigned char)text[i]);
}

static const amd_gpu *in_topology(const amd_topology *topology, const device_info *info) {
    for (const amd_gpu *gpu = topology->gpus; gpu < topology->gpus + topology->count; gpu++)
        if (strcmp(gpu->pci_address, info->pci_address) == 0) return gpu;
    return NULL;
}

/* Where little is set aside, newer kernels give HIP the host's memory as if it were the GPU's. */
static bool offers_dedicated_memory(const device_info *info, uint64_t total) {
    amd_vram vram = amd_vram_read(system_root(), info->pci_address);
    return !vram.total || total <= vram.total;
}

/* The memory set aside for an integrated GPU is usually small, but may be most of the machine's. */
static keel_status measure_memory(const hip_runtime *runtime, hip_card *card, keel_error *err) {
    device_info *info = &card->info;
    size_t available, total;
    TRY(check(runtime, runtime->hip.set_device(info->index), "select a device", err));
    TRY(check(runtime, runtime->shared.memory_info(&available, &total), "measure memory", err));
    uint64_t on_host = info->kind == DEVICE_INTEGRATED ? usable_memory() : 0;
    card->uses_host_memory = on_host > available;
    info->free_bytes = MAX(available, on_host);
    info->total_bytes = MAX(total, on_host);
    if (info->kind == DEVICE_INTEGRATED && !card->uses_host_memory &&
        offers_dedicated_memory(info, total))
        info->dedicated_bytes = available;
    return KEEL_OK;
}

/* ROCm 7.2 is reported to read stale memory in graphs, in only some processes, so a probe may pass.
 */
static bool has_sound_graphs(const hip_runtime *runtime) {
    return runtime->version / HIP_MINOR_UNIT != (7 * HIP_MAJOR_UNIT) / HIP_MINOR_UNIT + 2;
}

keel_status hip_runtime_describe(const hip_runtime *runtime, int index, hip_card *card,
                                 keel_error *err) {
    const hip_api *hip = &runtime->hip;
    hip_properties properties = {0};
    TRY(check(runtime, hip->properties(&properties, index), "describe a device", err));
    properties.target[sizeof properties.target - 1] = '\0';
    *card = (hip_card){.info = {.index = index, .driver = runtime->driver},
                       .processors = (size_t)MAX(properties.processors, 1)};
    if (!hip_target_parse(properties.target, &card->target))
        return FAIL(err, KEEL_ERROR_DEVICE, "update keel, or use another ROCm",
                    "HIP gives a device the target '%.60s', which keel cannot read",
                    properties.target);

    device_info *info = &card->info;
    snprintf(info->name, sizeof info->name, "hip%d", index);
    snprintf(info->description, sizeof info->description, "%.90s, %s",
             properties.name[0] ? properties.name : "AMD GPU", card->target.id);
    snprintf(info->driver_version, sizeof info->driver_version, "HIP %d.%d.%d",
             runtime->version / HIP_MAJOR_UNIT, runtime->version % HIP_MAJOR_UNIT / HIP_MINOR_UNIT,
             runtime->version % HIP_MINOR_UNIT);
    for (int tier = hip_best_tier(card->target.chip); tier >= 0; tier--)
        snprintf(info->variants[info->variant_count++], VARIANT_NAME_SIZE, "%s",
                 hip_tier_name(tier));
    info->uses_graphs = runtime->shared.has_graphs && graphs_are_wanted(has_sound_graphs(runtime));
    read_uuid(hip, index, info);
    read_pci_address(hip, index, info);

    const amd_gpu *real = in_topology(&runtime->topology, info);
    int flag = 0;
    bool is_integrated = (!hip->attribute(&flag, HIP_ATTRIBUTE_INTEGRATED, index) && flag) ||
                         hip_chip_is_integrated(real ? real->chip : card->target.chip);
    info->kind = is_integrated ? DEVICE_INTEGRATED : DEVICE_DISCRETE;
    override_explain(&runtime->override, real, runtime->driver.takes_second_way, info);
    return measure_memory(runtime, card, err);
}
