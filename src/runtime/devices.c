#include "runtime/devices.h"

#include <stdio.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/reference/reference.h"

enum { MAX_DEVICES = 16 }; /* of one back end */

/* The first device of the first is the default. */
static const backend *const backends[] = {&cpu_backend, &reference_backend};

keel_status device_open(const char *name, const device_options *options, device **opened,
                        keel_error *err) {
    *opened = NULL;
    char remedy[sizeof err->remedy] = "use one of these:";
    for (size_t b = 0; b < COUNT_OF(backends); b++) {
        device_info found[MAX_DEVICES];
        size_t count;
        TRY(backends[b]->enumerate(NULL, found, COUNT_OF(found), &count, err));
        for (size_t i = 0; i < count; i++) {
            if (!name || strcmp(name, found[i].name) == 0)
                return backends[b]->open(&found[i], options, opened, err);
            size_t used = strlen(remedy);
            snprintf(remedy + used, sizeof remedy - used, "%s %s", b || i ? "," : "",
                     found[i].name);
        }
    }
    return FAIL(err, KEEL_ERROR_ARGUMENT, remedy, "there is no device named %.100s",
                name ? name : "");
}

void device_close(device *dev) {
    if (dev) dev->info.backend->close(dev);
}

keel_status devices_open(const device_request *request, device_set *set, keel_error *err) {
    const char *name =
        request->names && strcmp(request->names, "auto") != 0 ? request->names : NULL;
    *set = (device_set){.is_explicit = name != NULL};
    if (request->require_gpu)
        return FAIL(err, KEEL_ERROR_DEVICE, "leave out --require-gpu", "there is no usable GPU");
    if (name && strcmp(name, "none") == 0) name = "cpu";
    return device_open(name, &(device_options){.threads = request->threads}, &set->cpu, err);
}

void devices_close(device_set *set) {
    for (size_t i = 0; i < set->gpu_count; i++) device_close(set->gpus[i]);
    device_close(set->cpu);
    *set = (device_set){0};
}
