#include "backend/cuda/api.h"

#include <stdio.h>

#include "backend/gpu/device.h"
#include "os/paths.h"

keel_status cuda_list_drivers(driver_info *found, size_t capacity, size_t *count, keel_error *err) {
    (void)err;
    /* WSL mounts the driver where the loader does not always look. */
    static const char *const names[] = {ON_WINDOWS ? "nvcuda.dll" : "libcuda.so.1",
                                        "/usr/lib/wsl/lib/libcuda.so.1"};
    *count = 0;
    for (size_t i = 0; i < COUNT_OF(names) - ON_WINDOWS && capacity && !*count; i++) {
        *found = (driver_info){0};
        snprintf(found->name, sizeof found->name, ON_WINDOWS ? "nvcuda" : "libcuda");
        *count = library_locate(names[i], found->library, sizeof found->library) == LIBRARY_FOUND;
    }
    return KEEL_OK;
}

const char *cuda_error_name(const cuda_api *api, int code) {
    static _Thread_local char number[24];
    const char *name = NULL;
    if (api->error_name && api->error_name(code, &name) == 0 && name) return name;
    snprintf(number, sizeof number, "error %d", code);
    return number;
}

static const char *remedy_for(int code) {
    switch (code) {
    case CUDA_STUB_LIBRARY:
        return "it is the toolkit's stub: take its folder out of LD_LIBRARY_PATH";
    case CUDA_DRIVER_MISMATCH:
        return "the library and the kernel module differ in version: restart the machine, or take "
               "any CUDA compat folder out of the loader's path";
    case CUDA_COMPAT_NOT_SUPPORTED:
        return "take CUDA's compat folder out of the loader's path";
    default:
        return REMEDY_GPU_DRIVER;
    }
}

keel_status cuda_check(const cuda_api *api, int code, const char *action, keel_error *err) {
    if (code == GPU_ERROR_OUT_OF_MEMORY)
        return FAIL(err, KEEL_ERROR_MEMORY, "close other programs that use the GPU",
                    "CUDA cannot %s: it is out of memory", action);
    if (!code) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_DEVICE, remedy_for(code), "CUDA cannot %s (%s)", action,
                cuda_error_name(api, code));
}

#define FIND(field, name, parameters)                                 \
    api->field = (__typeof__(api->field))library_find(opened, #name); \
    if (!api->field) missing = #name;

/* Returns the name of a required call that is missing, or NULL. */
static const char *find_calls(library *opened, cuda_api *api) {
    const char *missing = NULL;
    CUDA_OPTIONAL_CALLS(FIND)
    missing = gpu_api_find(opened, NAMES_OF_CUDA, &api->common);
    CUDA_REQUIRED_CALLS(FIND)
    return missing;
}

keel_status cuda_api_open(const driver_info *driver, cuda_api *api, keel_error *err) {
    library *opened;
    *api = (cuda_api){0};
    TRY(library_open(driver->library, REMEDY_GPU_DRIVER, &opened, err));
    const char *missing = find_calls(opened, api);
    if (missing) return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_GPU_DRIVER, "it has no %s", missing);
    int code = api->init(0);
    api->has_devices = code != GPU_ERROR_NO_DEVICE;
    if (!api->has_devices) return KEEL_OK;
    TRY(cuda_check(api, code, "start", err));
    return cuda_check(api, api->driver_version(&api->version), "tell its version", err);
}
