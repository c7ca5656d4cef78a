/* AMD's driver installs the runtime in System32. The compiler comes only with the HIP SDK, in
 * %HIP_PATH%\bin, which has a runtime too. */
#include "backend/hip/locate.h"

#include <stdio.h>

#include "backend/hip/api.h"
#include "os/stamps.h"
#include "os/tree.h"

enum { PATH_SIZE = sizeof((driver_info){0}).library };

/* amdhip64_7.dll, and amdhip64.dll for version 5. */
int hip_major_of(const char *file) {
    const char *mark = strchr(base_name(file), '_');
    return mark ? (int)strtol(mark + 1, NULL, 10) : HIP_OLDEST_MAJOR;
}

/* A relative HIP_PATH would lead from the current folder. */
static bool find_sdk(char *folder) {
    const char *root = getenv("HIP_PATH");
    bool is_absolute = root && root[0] && (root[1] == ':' || strchr("/\\", root[0]));
    return is_absolute && snprintf(folder, PATH_SIZE, "%s/bin", root) < PATH_SIZE;
}

static bool locate_in(const char *folder, const char *name, char *path) {
    char wanted[PATH_SIZE];
    return snprintf(wanted, sizeof wanted, "%s/%s", folder, name) < PATH_SIZE &&
           library_locate(wanted, path, PATH_SIZE) == LIBRARY_FOUND;
}

/* The newest in the SDK whose name matches, or an empty path. */
static bool find_newest(const char *pattern, char *path) {
    char folder[PATH_SIZE];
    strbuf names = {0};
    const char *newest = NULL;
    if (find_sdk(folder)) folder_names(folder, &names, &(keel_error){0});
    FOR_EACH_NAME (name, &names)
        if (name_matches(pattern, name) && (!newest || strverscmp(name, newest) > 0)) newest = name;
    bool found = newest && locate_in(folder, newest, path);
    strbuf_free(&names);
    return found;
}

/* Such as hiprtc0602.dll for HIP 6.2. For 7.13 it is hiprtc0713.dll or hiprtc07013.dll. */
static bool find_compiler(int major, char *path) {
    char pattern[32];
    snprintf(pattern, sizeof pattern, "hiprtc%02d??*.dll", major);
    return find_newest(pattern, path);
}

/* Most machines with an AMD GPU have a runtime and no SDK, and Vulkan serves them. */
size_t hip_locate_runtimes(driver_info *found, size_t capacity) {
    char sdk[PATH_SIZE], compiler[PATH_SIZE];
    size_t count = 0;
    for (int major = HIP_LAST_MAJOR_TRIED; major >= HIP_OLDEST_MAJOR && count < capacity; major--) {
        driver_info *driver = &found[count];
        if (!find_sdk(sdk) || !find_compiler(major, compiler)) continue;
        *driver = (driver_info){.name = "amdhip64.dll"};
        if (major > HIP_OLDEST_MAJOR)
            snprintf(driver->name, sizeof driver->name, "amdhip64_%d.dll", major);
        count += library_locate(driver->name, driver->library, PATH_SIZE) == LIBRARY_FOUND ||
                 locate_in(sdk, driver->name, driver->library);
    }
    return count;
}

keel_status hip_locate_compiler(const char *runtime, hip_compiler *found, keel_error *err) {
    if (!find_compiler(hip_major_of(runtime), found->library))
        return FAIL(err, KEEL_ERROR_DEVICE, "install AMD's HIP SDK, of the runtime's version",
                    "HIP_PATH leads to no hiprtc for %s", runtime);
    found->stamp = stamp_variables(stamp_file(stamp_text(0, found->library), found->library),
                                   (const char *[]){"HIPRTC_", "AMD_COMGR_", NULL});
    /* hiprtc is a front to comgr, which is updated on its own. */
    char path[PATH_SIZE];
    if (find_newest("amd_comgr*.dll", path)) found->stamp = stamp_file(found->stamp, path);
    return KEEL_OK;
}
