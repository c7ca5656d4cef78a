/* Finds the drivers' manifests by the rules of the Vulkan loader's LoaderDriverInterface.md. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/vulkan/driver.h"
#include "base/json_parse.h"
#include "base/log.h"
#include "base/text_file.h"
#include "os/file.h"
#include "os/library.h"
#include "os/tree.h"

#define ICD_FOLDER "/vulkan/icd.d"
#define MAX_MANIFEST_BYTES MIB

typedef struct {
    driver_info *found;
    size_t capacity, count;
    bool out_of_memory;
} listing;

static const char *variable_or(const char *name, const char *fallback) {
    const char *value = secure_getenv(name);
    return value && *value ? value : fallback;
}

/* Moves `list` past its first item. */
static slice next_item(const char **list, const char *separator) {
    slice item = {*list, strcspn(*list, separator)};
    *list += item.size + (item.data[item.size] != 0);
    return item;
}

static bool matches_any(const char *patterns, const char *file_name) {
    while (*patterns) {
        slice item = next_item(&patterns, ",");
        char pattern[256];
        snprintf(pattern, sizeof pattern, "%.*s", SLICE_SHOWN(item));
        if (slice_is(item, "~all~") || name_matches(pattern, file_name)) return true;
    }
    return false;
}

/* A selection overrides what is disabled. */
static bool is_allowed(const char *file_name) {
    const char *selected = variable_or("VK_LOADER_DRIVERS_SELECT", NULL);
    if (selected) return matches_any(selected, file_name);
    return !matches_any(variable_or("VK_LOADER_DRIVERS_DISABLE", ""), file_name);
}

static json_t *read_manifest(listing *list, const char *path) {
    strbuf text = {0};
    keel_error err;
    keel_status status = file_read(path, MAX_MANIFEST_BYTES, &text, &err);
    if (status == KEEL_OK) status = text_file_decode(path, &text, &err);
    list->out_of_memory |= status == KEEL_ERROR_MEMORY;
    json_error_t fault = {0};
    json_t *manifest =
        status == KEEL_OK ? json_parse(slice_of(strbuf_string(&text)), 0, &fault) : NULL;
    list->out_of_memory |= json_lacked_memory(&fault);
    strbuf_free(&text);
    return manifest;
}

/* False if the manifest names no library that this process could load. */
static bool find_library(listing *list, const char *path, size_t folder_size, driver_info *driver) {
    json_t *manifest = read_manifest(list, path), *icd = json_object_get(manifest, "ICD");
    const char *name = json_string_value(json_object_get(icd, "library_path"));
    const char *bits = json_string_value(json_object_get(icd, "library_arch"));
    bool usable = name && (!bits || strcmp(bits, sizeof(void *) == 8 ? "64" : "32") == 0);
    if (!name && !list->out_of_memory)
        log_line(LOG_WARNING, "vulkan: %s is not a driver's manifest, so it is ignored", path);
    if (usable) {
        bool relative = name[0] != '/' && strchr(name, '/');
        char wanted[sizeof driver->library];
        snprintf(wanted, sizeof wanted, "%.*s%s", relative ? (int)folder_size : 0, path, name);
        usable = library_locate(wanted, driver->library, sizeof wanted) != LIBRARY_FOREIGN;
    }
    json_decref(manifest);
    return usable;
}

static void add_manifest(listing *list, const char *path) {
    const char *slash = strrchr(path, '/'), *file_name = slash ? slash + 1 : path;
    if (list->count == list->capacity || !slice_ends_with(slice_of(path), slice_of(".json")) ||
        !is_allowed(file_name))
        return;
    driver_info driver = {0};
    if (!find_library(list, path, (size_t)(file_name - path), &driver)) return;
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->found[i].library, driver.library) == 0 ||
            file_is_same(list->found[i].library, driver.library))
            return;
    snprintf(driver.name, sizeof driver.name, "%.*s", (int)strlen(file_name) - 5, file_name);
    snprintf(driver.manifest, sizeof driver.manifest, "%s", path);
    list->found[list->count++] = driver;
}

/* The first name that sorts after `last`, so that devices keep their numbers between runs. */
static const char *name_after(const strbuf *names, const char *last) {
    const char *best = NULL;
    for (size_t at = 0; at < names->size; at += strlen(names->data + at) + 1) {
        const char *name = names->data + at;
        if (strcmp(name, last) > 0 && (!best || strcmp(name, best) < 0)) best = name;
    }
    return best;
}

static void add_folder(listing *list, const char *folder) {
    strbuf names = {0};
    keel_error err;
    list->out_of_memory |= folder_names(folder, &names, &err) == KEEL_ERROR_MEMORY;
    for (const char *name = ""; (name = name_after(&names, name));) {
        char path[sizeof list->found->manifest];
        if ((size_t)snprintf(path, sizeof path, "%s/%s", folder, name) < sizeof path)
            add_manifest(list, path);
    }
    strbuf_free(&names);
}

/* Each of `places`, with the suffix, is a manifest or a folder of them. */
static void add_places(listing *list, const char *places, const char *suffix) {
    while (places && *places) {
        slice item = next_item(&places, ":");
        char path[sizeof list->found->manifest];
        int size = snprintf(path, sizeof path, "%.*s%s", (int)item.size, item.data, suffix);
        if (!item.size || (size_t)size >= sizeof path) continue;
        if (file_is_folder(path))
            add_folder(list, path);
        else
            add_manifest(list, path);
    }
}

static void add_user_folder(listing *list, const char *variable, const char *under_home) {
    const char *folder = variable_or(variable, NULL);
    add_places(list, folder ? folder : secure_getenv("HOME"), folder ? ICD_FOLDER : under_home);
}

keel_status vulkan_list_drivers(driver_info *found, size_t capacity, size_t *count,
                                keel_error *err) {
    listing list = {found, capacity, 0, false};
    const char *only = variable_or("VK_DRIVER_FILES", variable_or("VK_ICD_FILENAMES", NULL));
    add_places(&list, only ? only : secure_getenv("VK_ADD_DRIVER_FILES"), "");
    if (!only) {
        add_user_folder(&list, "XDG_CONFIG_HOME", "/.config" ICD_FOLDER);
        add_places(&list, variable_or("XDG_CONFIG_DIRS", "/etc/xdg"), ICD_FOLDER);
        add_places(&list, "/usr/local/etc:/etc", ICD_FOLDER);
        add_user_folder(&list, "XDG_DATA_HOME", "/.local/share" ICD_FOLDER);
        add_places(&list, variable_or("XDG_DATA_DIRS", "/usr/local/share:/usr/share"), ICD_FOLDER);
    }
    *count = list.count;
    return list.out_of_memory ? FAIL_MEMORY(err, "the list of Vulkan drivers") : KEEL_OK;
}
