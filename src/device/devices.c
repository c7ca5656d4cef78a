#include "device/devices.h"

#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "backend/hip/hip.h"
#include "backend/reference/reference.h"
#include "backend/vulkan/vulkan.h"
#include "base/alloc.h"
#include "base/strings.h"
#include "device/probe/child.h"
#include "device/probe/choose.h"
#include "device/probe/survey.h"
#include "os/resources.h"

static const backend *const with_drivers[] = {&cuda_backend, &hip_backend, &vulkan_backend, NULL};
static const registry backends = {&cpu_backend, &reference_backend, with_drivers};

keel_status devices_open(const device_request *request, device_set *set, keel_error *err) {
    gpu_hardware hardware = gpu_hardware_under(system_root());
    return choose_devices(&backends, &hardware, request, set, err);
}

void devices_close(device_set *set) {
    for (size_t i = 0; i < set->gpu_count; i++) device_close(set->gpus[i]);
    device_close(set->cpu);
    *set = (device_set){0};
}

keel_status devices_report(const device_request *request, device_report **reports, size_t *count,
                           keel_error *err) {
    gpu_hardware hardware = gpu_hardware_under(system_root());
    return report_devices(&backends, &hardware, request, reports, count, err);
}

keel_status devices_list(const device_request *request, device_info *found, size_t capacity,
                         size_t *count, keel_error *err) {
    survey_settings settings = {&backends, request->helper, request->progress,
                                gpu_hardware_under(system_root()), false};
    survey *s;
    TRY(survey_create(&settings, false, &s, err));
    *count = 0;
    for (size_t i = 0; i < s->count && *count < capacity; i++)
        if (!s->candidates[i].is_unknown) found[(*count)++] = s->candidates[i].info;
    mem_free(s);
    return KEEL_OK;
}

keel_status devices_examine(const device_request *request, const char *backend_names,
                            device_report **reports, size_t *count, keel_error *err) {
    const backend *named[COUNT_OF(with_drivers)] = {0}, **next = named;
    for (const backend *const *each = with_drivers; *each; each++)
        if (has_word(backend_names, slice_of((*each)->name))) *next++ = *each;
    registry some = backends;
    some.with_drivers = named;
    gpu_hardware hardware = gpu_hardware_under(system_root());
    return examine_devices(&some, &hardware, request, reports, count, err);
}

keel_status devices_serve_probe(keel_error *err) {
    return hip_serve_compiler() ? KEEL_OK : probe_child_main(&backends, err);
}

const backend *backend_with_drivers(size_t index) {
    return index < COUNT_OF(with_drivers) ? with_drivers[index] : NULL;
}

keel_status device_open(const char *name, const device_options *options, device **opened,
                        keel_error *err) {
    *opened = NULL;
    if (!name || strcmp(name, backends.cpu->name) == 0)
        return open_only_device(backends.cpu, options, opened, err);
    if (strcmp(name, backends.reference->name) == 0)
        return open_only_device(backends.reference, options, opened, err);
    return FAIL(err, KEEL_ERROR_ARGUMENT, "use cpu or reference", "there is no device named %.100s",
                name);
}

void device_close(device *dev) {
    if (dev) dev->info.backend->close(dev);
}
