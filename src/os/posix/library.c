#include "os/library.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "os/file.h"

keel_status library_open(const char *name, const char *remedy, library **opened, keel_error *err) {
    *opened = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (*opened) return KEEL_OK;
    const char *reason = dlerror();
    return FAIL(err, KEEL_ERROR_DEVICE, remedy, "cannot load %s: %s", name,
                reason ? reason : "no reason given");
}

library_function *library_find(library *opened, const char *name) {
    return (library_function *)dlsym(opened, name);
}

/* The fields used here are at the same places in 32-bit files. */
static bool read_header(const char *path, Elf64_Ehdr *header) {
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    bool whole = fread(header, sizeof *header, 1, file) == 1;
    fclose(file);
    return whole && memcmp(header->e_ident, ELFMAG, SELFMAG) == 0;
}

/* A damaged file counts as found, so that opening it says what is wrong. */
static library_presence examine(const char *path) {
    if (!file_exists(path)) return LIBRARY_MISSING;
    Elf64_Ehdr own, other;
    if (!read_header("/proc/self/exe", &own) || !read_header(path, &other)) return LIBRARY_FOUND;
    return own.e_ident[EI_CLASS] == other.e_ident[EI_CLASS] && own.e_machine == other.e_machine
               ? LIBRARY_FOUND
               : LIBRARY_FOREIGN;
}

typedef struct {
    const char *name;
    char *path;
    size_t capacity;
    library_presence presence;
} search;

static bool try_folder(search *s, const char *folder, size_t length) {
    int size = snprintf(s->path, s->capacity, "%.*s/%s", (int)length, folder, s->name);
    library_presence presence = (size_t)size < s->capacity ? examine(s->path) : LIBRARY_MISSING;
    if (presence != LIBRARY_MISSING) s->presence = presence;
    return presence == LIBRARY_FOUND;
}

static bool try_folders(search *s, const char *list) {
    while (list && *list) {
        size_t length = strcspn(list, ":;");
        if (length && try_folder(s, list, length)) return true;
        list += length + (list[length] != 0);
    }
    return false;
}

/* Each version of the system's cache ends in a table of paths, with a NUL after each. */
static bool try_system_cache(search *s) {
    file_map cache;
    keel_error ignored;
    if (file_map_open("/etc/ld.so.cache", &cache, &ignored) != KEEL_OK) return false;
    const char *text = (const char *)cache.data;
    size_t name_size = strlen(s->name);
    bool found = false;
    for (size_t at = 0, size; !found && at < cache.size; at += size + 1) {
        size = strnlen(text + at, cache.size - at);
        if (size <= name_size || text[at] != '/') continue;
        size_t folder = size - name_size - 1;
        if (text[at + folder] == '/' && memcmp(text + at + folder + 1, s->name, name_size) == 0)
            found = try_folder(s, text + at, folder);
    }
    file_map_close(&cache);
    return found;
}

library_presence library_locate(const char *name, char *path, size_t capacity) {
    search s = {name, path, capacity, LIBRARY_MISSING};
    if (strchr(name, '/'))
        s.presence = examine(name);
    else if (try_folders(&s, secure_getenv("LD_LIBRARY_PATH")) || try_system_cache(&s) ||
             try_folders(&s, "/lib64:/usr/lib64:/lib:/usr/lib"))
        return LIBRARY_FOUND;
    snprintf(path, capacity, "%s", name);
    return s.presence;
}
