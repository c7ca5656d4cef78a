#include "backend/hip/locate.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/hip/api.h"
#include "os/resources.h"
#include "os/stamps.h"
#include "os/tree.h"

#define RUNTIME_NAME "libamdhip64.so."

enum { PATH_SIZE = sizeof((driver_info){0}).library, MAX_RUNTIMES = 8 };

/* An empty prefix leaves the search to the loader's rules. */
static bool locate(slice prefix, const char *below, const char *name, int major, char *path) {
    char wanted[PATH_SIZE];
    int size = snprintf(wanted, sizeof wanted, "%.*s%s%s%d", (int)prefix.size, prefix.data, below,
                        name, major);
    return (size_t)size < sizeof wanted && library_locate(wanted, path, PATH_SIZE) == LIBRARY_FOUND;
}

int hip_major_of(const char *file) {
    const char *dot = strrchr(file, '.');
    return dot ? (int)strtol(dot + 1, NULL, 10) : 0;
}

typedef struct {
    driver_info driver;
    /* Its links followed. The name has the full version: libamdhip64.so.7.2.70200. */
    char file[PATH_MAX];
} runtime_file;

typedef struct {
    runtime_file files[MAX_RUNTIMES];
    size_t count;
    size_t settled; /* so many of the first keep their places */
} runtime_list;

static bool is_newer(const runtime_file *a, const runtime_file *b) {
    int lead = hip_major_of(a->driver.name) - hip_major_of(b->driver.name);
    return lead ? lead > 0 : strverscmp(strrchr(a->file, '/'), strrchr(b->file, '/')) > 0;
}

static void add_runtime(runtime_list *list, const runtime_file *added) {
    for (const runtime_file *each = list->files; each < list->files + list->count; each++)
        if (strcmp(each->file, added->file) == 0) return;
    size_t place = list->settled;
    while (place < list->count && !is_newer(added, &list->files[place])) place++;
    if (place == MAX_RUNTIMES) return;
    list->count = MIN(list->count + 1, MAX_RUNTIMES);
    for (size_t i = list->count - 1; i > place; i--) list->files[i] = list->files[i - 1];
    list->files[place] = *added;
}

static void add_folder(runtime_list *list, slice prefix, const char *below) {
    for (int major = HIP_LAST_MAJOR_TRIED; major >= HIP_OLDEST_MAJOR; major--) {
        runtime_file found = {0};
        snprintf(found.driver.name, sizeof found.driver.name, RUNTIME_NAME "%d", major);
        if (locate(prefix, below, RUNTIME_NAME, major, found.driver.library) &&
            realpath(found.driver.library, found.file))
            add_runtime(list, &found);
    }
}

static void add_installation(runtime_list *list, const char *folder) {
    add_folder(list, slice_of(folder), "/lib/");
    add_folder(list, slice_of(folder), "/lib64/");
}

typedef void folder_visitor(runtime_list *list, const char *folder);

/* From the highest version down, which decides between runtimes whose files have one name. */
static void visit_versions(runtime_list *list, const char *parent, const char *prefix,
                           folder_visitor *visit) {
    strbuf names = {0};
    keel_error ignored;
    if (folder_names(parent, &names, &ignored) != KEEL_OK) strbuf_free(&names);
    for (const char *last = NULL;;) {
        const char *next = NULL;
        for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) {
            const char *name = names.data + at;
            if (slice_starts_with(slice_of(name), slice_of(prefix)) &&
                (!last || strverscmp(name, last) < 0) && (!next || strverscmp(name, next) > 0))
                next = name;
        }
        if (!next) break;
        char folder[PATH_SIZE];
        if ((size_t)snprintf(folder, sizeof folder, "%s/%s", parent, next) < sizeof folder)
            visit(list, folder);
        last = next;
    }
    strbuf_free(&names);
}

/* From 7.14 on, ROCm installs in ROOT/core-VERSION, and ROOT/lib may be absent. */
static void add_root(runtime_list *list, const char *root) {
    add_installation(list, root);
    visit_versions(list, root, "core-", add_installation);
}

static void add_named_by_user(runtime_list *list) {
    for (const char *at = secure_getenv("LD_LIBRARY_PATH"); at && *at;) {
        slice folder = {at, strcspn(at, ":;")};
        if (folder.size) add_folder(list, folder, "/");
        list->settled = list->count;
        at += folder.size + (at[folder.size] != '\0');
    }
    const char *root = secure_getenv("ROCM_PATH");
    if (root && *root) add_root(list, root);
    list->settled = list->count;
}

size_t hip_locate_runtimes(driver_info *found, size_t capacity) {
    runtime_list list = {0};
    add_named_by_user(&list);
    add_folder(&list, slice_of(""), "");
    char folder[PATH_SIZE];
    snprintf(folder, sizeof folder, "%s/opt/rocm", system_root());
    add_root(&list, folder);
    snprintf(folder, sizeof folder, "%s/opt", system_root());
    visit_versions(&list, folder, "rocm-", add_root);
    size_t count = MIN(list.count, capacity);
    for (size_t i = 0; i < count; i++) found[i] = list.files[i].driver;
    return count;
}

static bool beside_or_anywhere(slice folder, const char *name, int major, char *path) {
    return locate(folder, "", name, major, path) || locate(slice_of(""), "", name, major, path);
}

keel_status hip_locate_compiler(const char *runtime, hip_compiler *found, keel_error *err) {
    const char *slash = strrchr(runtime, '/');
    slice folder = {runtime, slash ? (size_t)(slash + 1 - runtime) : 0};
    int major = hip_major_of(runtime);
    if (!beside_or_anywhere(folder, "libhiprtc.so.", major, found->library))
        return FAIL(err, KEEL_ERROR_DEVICE, "install ROCm's hiprtc, of the runtime's version",
                    "libhiprtc.so.%d is not beside %s, or on the loader's path", major, runtime);
    found->stamp = stamp_variables(stamp_file(stamp_text(0, found->library), found->library),
                                   (const char *[]){"HIPRTC_", "AMD_COMGR_", NULL});
    /* hiprtc is a front to comgr, which is updated on its own. */
    char path[PATH_SIZE];
    for (int comgr = 2; comgr <= 5; comgr++)
        if (beside_or_anywhere(folder, "libamd_comgr.so.", comgr, path))
            found->stamp = stamp_file(found->stamp, path);
    return KEEL_OK;
}
