#include "backend/hip/locate.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend/hip/api.h"
#include "os/resources.h"
#include "os/stamps.h"
#include "os/tree.h"

#define RUNTIME_NAME "libamdhip64.so."

enum { PATH_SIZE = sizeof((driver_info){0}).library };

/* An empty prefix leaves the search to the loader's rules. */
static bool locate(slice prefix, const char *below, const char *name, int major, char *path) {
    char wanted[PATH_SIZE];
    int size = snprintf(wanted, sizeof wanted, "%.*s%s%s%d", (int)prefix.size, prefix.data, below,
                        name, major);
    return (size_t)size < sizeof wanted && library_locate(wanted, path, PATH_SIZE) == LIBRARY_FOUND;
}

static bool newest_in(slice prefix, const char *below, driver_info *found) {
    for (int major = HIP_NEWEST_MAJOR; major >= HIP_OLDEST_MAJOR; major--) {
        snprintf(found->name, sizeof found->name, RUNTIME_NAME "%d", major);
        if (locate(prefix, below, RUNTIME_NAME, major, found->library)) return true;
    }
    return false;
}

static bool in_installation(const char *folder, driver_info *found) {
    return folder && *folder &&
           (newest_in(slice_of(folder), "/lib/", found) ||
            newest_in(slice_of(folder), "/lib64/", found));
}

/* Folder by folder, so that an old runtime put there is not passed over for the system's. */
static bool in_library_path(driver_info *found) {
    for (const char *at = secure_getenv("LD_LIBRARY_PATH"); at && *at;) {
        slice folder = {at, strcspn(at, ":;")};
        if (folder.size && newest_in(folder, "/", found)) return true;
        at += folder.size + (at[folder.size] != '\0');
    }
    return false;
}

/* /opt/rocm is the one that the system has chosen; failing that, the highest /opt/rocm-VERSION. */
static bool in_opt(driver_info *found) {
    char folder[PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/opt/rocm", system_root());
    if (in_installation(folder, found)) return true;
    snprintf(folder, sizeof folder, "%s/opt", system_root());
    strbuf names = {0};
    keel_error ignored;
    if (folder_names(folder, &names, &ignored) != KEEL_OK) strbuf_free(&names);
    const char *best = "";
    for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
        const char *name = names.data + at;
        if (strncmp(name, "rocm-", 5) != 0 || strverscmp(name, best) < 0) continue;
        snprintf(folder, sizeof folder, "%s/opt/%s", system_root(), name);
        driver_info each = {0};
        if (!in_installation(folder, &each)) continue;
        *found = each;
        best = name;
    }
    bool has_one = *best;
    strbuf_free(&names);
    return has_one;
}

bool hip_locate_runtime(driver_info *found) {
    *found = (driver_info){0};
    return in_library_path(found) || in_installation(secure_getenv("ROCM_PATH"), found) ||
           newest_in(slice_of(""), "", found) || in_opt(found);
}

static bool beside_or_anywhere(slice folder, const char *name, int major, char *path) {
    return locate(folder, "", name, major, path) || locate(slice_of(""), "", name, major, path);
}

keel_status hip_locate_compiler(const char *runtime, hip_compiler *found, keel_error *err) {
    const char *slash = strrchr(runtime, '/'), *dot = strrchr(runtime, '.');
    slice folder = {runtime, slash ? (size_t)(slash + 1 - runtime) : 0};
    int major = dot ? (int)strtol(dot + 1, NULL, 10) : 0;
    if (!beside_or_anywhere(folder, "libhiprtc.so.", major, found->library))
        return FAIL(err, KEEL_ERROR_DEVICE, "install ROCm's hiprtc, of the runtime's version",
                    "libhiprtc.so.%d is not beside %s, or on the loader's path", major, runtime);
    found->stamp = stamp_variables(stamp_file(stamp_text(0, found->library), found->library),
                                   (const char *[]){"HIPRTC_", "AMD_COMGR_", NULL});
    /* hiprtc is a front to comgr, which is updated on its own. */
    char path[PATH_SIZE];
    for (int comgr = 2; comgr <= 3; comgr++)
        if (beside_or_anywhere(folder, "libamd_comgr.so.", comgr, path))
            found->stamp = stamp_file(found->stamp, path);
    return KEEL_OK;
}
