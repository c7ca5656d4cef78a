#include "doctor/host/loader.h"

#include <stdio.h>
#include <stdlib.h>

#include "doctor/formats/loader_cache.h"
#include "os/tree.h"

#define CACHE "/etc/ld.so.cache"
#define DEFAULT_FOLDERS "/$LIB:/usr/$LIB"

/* A cache is how a real system finds these. A folder that stands for one may have none. */
#define USUAL_FOLDERS "/usr/lib/wsl/lib:/usr/local/lib:" DEFAULT_FOLDERS

enum { MAX_LINKS = 16 };

typedef struct {
    const loader *l;
    const char *name;
    unsigned machine; /* zero takes any */
    library_place *place;
} search;

bool join_path(char path[PATH_MAX], slice folder, const char *name) {
    const char *slash = slice_ends_with(folder, slice_of("/")) || name[0] == '/' ? "" : "/";
    return folder.size < PATH_MAX && snprintf(path, PATH_MAX, "%.*s%s%s", (int)folder.size,
                                              folder.data, slash, name) < PATH_MAX;
}

void follow_links(const char *root, const char *path, char real[PATH_MAX]) {
    char at[PATH_MAX], target[PATH_MAX], next[PATH_MAX];
    COPY(at, slice_of(path));
    bool is_under_root = root[0] && slice_starts_with(slice_of(path), slice_of(root));
    for (int i = 0; is_under_root && i < MAX_LINKS && link_read(at, target, sizeof target); i++) {
        if (!join_path(next, target[0] == '/' ? slice_of(root) : folder_of(at), target) ||
            !(file_exists(next) || link_read(next, target, sizeof target)))
            break;
        COPY(at, slice_of(next));
    }
    if (!realpath(at, real)) copy_slice(real, PATH_MAX, slice_of(at));
}

/* The loader passes over a build for another processor, but stops at a damaged file. */
static bool try_file(const search *s, const char *prefix, const char *path) {
    char real[PATH_MAX];
    file_map map;
    keel_error ignored;
    if (snprintf(s->place->path, PATH_MAX, "%s%s", prefix, path) >= PATH_MAX) return false;
    if (prefix[0]) follow_links(prefix, s->place->path, real);
    if (file_map_open(prefix[0] ? real : path, &map, &ignored) != KEEL_OK) return false;
    slice bytes = {(const char *)map.data, map.size};
    bool fits = !s->machine || !is_elf(bytes) || bytes.size < SHORTEST_ELF_HEADER ||
                elf_machine(bytes) == s->machine;
    file_map_close(&map);
    return fits;
}

static bool try_anywhere(const search *s, const char *path) {
    return (s->l->root[0] && path[0] == '/' && try_file(s, s->l->root, path)) ||
           try_file(s, "", path);
}

static bool take_variable(slice *rest, const char *name) {
    slice after = *rest;
    bool in_braces = take_text(&after, "${");
    if ((!in_braces && !take_text(&after, "$")) || !take_text(&after, name)) return false;
    if (in_braces ? !take_text(&after, "}") : slice_while(after, LETTERS DIGITS "_").size)
        return false;
    *rest = after;
    return true;
}

static bool expand(const search *s, slice folder, slice origin, const char *lib,
                   char path[PATH_MAX]) {
    char expanded[PATH_MAX];
    size_t size = 0;
    while (folder.size) {
        slice piece = {folder.data, 1};
        if (take_variable(&folder, "ORIGIN"))
            piece = origin;
        else if (take_variable(&folder, "LIB"))
            piece = slice_of(lib);
        else if (take_variable(&folder, "PLATFORM"))
            piece = slice_of((s->machine & 0xffff) == MACHINE_AARCH64 ? "aarch64" : "x86_64");
        else
            folder = slice_from(folder, 1);
        if (piece.size >= sizeof expanded - size) return false;
        memcpy(expanded + size, piece.data, piece.size);
        size += piece.size;
    }
    /* An empty item means the current folder. */
    return join_path(path, size ? (slice){expanded, size} : slice_of("."), s->name);
}

/* What $LIB means depends on the distribution, so each meaning is tried. A NULL prefix tries both
 * the root and this machine. */
static bool try_folders(const search *s, const char *prefix, const char *list, slice origin,
                        const char *source) {
    static const char *const libs[] = {"lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu",
                                       "lib/i386-linux-gnu", "lib64", "lib"};
    if (!list || !list[0]) return false;
    s->place->source = source;
    const char *separators = strcmp(source, "LD_LIBRARY_PATH") == 0 ? ":;" : ":";
    for (slice rest = slice_of(list);;) {
        slice folder = slice_until(rest, separators);
        size_t meanings =
            slice_has(folder, "$LIB") || slice_has(folder, "${LIB}") ? COUNT_OF(libs) : 1;
        char path[PATH_MAX];
        for (size_t i = 0; i < meanings; i++)
            if (expand(s, folder, origin, libs[i], path) &&
                (prefix ? try_file(s, prefix, path) : try_anywhere(s, path)))
                return true;
        if (folder.size == rest.size) return false;
        rest = slice_from(rest, folder.size + 1);
    }
}

static slice bytes_of(const file_map *map) {
    return (slice){(const char *)map->data, map->size};
}

static bool try_system(const search *s, const char *prefix, const file_map *cache) {
    const char *name, *path;
    s->place->source = "the system's cache";
    for (size_t i = 0; loader_cache_entry(bytes_of(cache), i, &name, &path); i++)
        if (strcmp(name, s->name) == 0 && try_file(s, prefix, path)) return true;
    return try_folders(s, prefix, prefix[0] && !cache->size ? USUAL_FOLDERS : DEFAULT_FOLDERS,
                       slice_of("."), "the system's folders");
}

/* ZLUDA's auditor sends CUDA's libraries to its own folder. */
static bool try_auditor(const search *s) {
    char path[PATH_MAX], auditor[PATH_MAX];
    if (!s->l->audit || !starts_with_any(slice_of(s->name), NVIDIA_LIBRARIES)) return false;
    s->place->source = "LD_AUDIT";
    for (slice rest = slice_of(s->l->audit), item; take_part(&rest, ':', &item);) {
        COPY(auditor, item);
        if (strstr(base_name(auditor), "zluda_ld") && join_path(path, folder_of(auditor), s->name))
            return try_anywhere(s, path);
    }
    return false;
}

bool loader_find(const loader *l, const char *name, const requester *from, library_place *place) {
    search s = {l, name, from->file->machine, place};
    place->source = "its full path";
    if (strchr(name, '/')) return try_anywhere(&s, name);
    if (try_auditor(&s)) return true;
    const requester *program = from;
    for (const requester *link = from; link; link = link->parent) {
        program = link;
        if (!from->file->runpath &&
            try_folders(&s, NULL, link->file->rpath, folder_of(link->path), "RPATH"))
            return true;
    }
    if (try_folders(&s, NULL, l->library_path, folder_of(program->path), "LD_LIBRARY_PATH") ||
        try_folders(&s, NULL, from->file->runpath, folder_of(from->path), "RUNPATH"))
        return true;
    if (from->file->skips_default_folders) return false;
    if (l->root[0] && try_system(&s, l->root, &l->root_cache)) return true;
    /* This machine's driver is never another's. */
    const char *hosts_own = l->is_elsewhere ? GPU_LIBRARIES : l->root[0] ? "libcuda." : NULL;
    if (l->root_is_whole || (hosts_own && starts_with_any(slice_of(name), hosts_own))) return false;
    /* A loader outside the usual places, as on NixOS, searches its own folder. */
    const char *interpreter = program->file->interpreter;
    return try_system(&s, "", &l->own_cache) ||
           (interpreter && try_folders(&s, "", "$ORIGIN", folder_of(interpreter), "the loader"));
}

/* A system may have no cache, or one that cannot be read. */
static keel_status map_cache(const char *path, file_map *cache, keel_error *err) {
    return file_map_open(path, cache, err) == KEEL_ERROR_MEMORY ? KEEL_ERROR_MEMORY : KEEL_OK;
}

keel_status loader_open(loader *l, keel_error *err) {
    char path[PATH_MAX];
    TRY(map_cache(CACHE, &l->own_cache, err));
    if (!l->root[0]) return KEEL_OK;
    if (join_path(path, slice_of(l->root), CACHE)) TRY(map_cache(path, &l->root_cache, err));
    library_place place;
    l->root_is_whole = try_system(&(search){l, "libc.so.6", 0, &place}, l->root, &l->root_cache);
    return KEEL_OK;
}

void loader_close(loader *l) {
    file_map_close(&l->root_cache);
    file_map_close(&l->own_cache);
}

static void list_name(const char *name, char *list, size_t capacity) {
    slice version;
    if (starts_with_any(slice_of(name), GPU_LIBRARIES) &&
        slice_after(slice_of(name), ".so.", &version) && !slice_has(version, "."))
        add_word(list, capacity, slice_of(name));
}

static void list_folders(const char *prefix, const char *folders, char *list, size_t capacity) {
    for (slice rest = slice_of(folders), folder; take_part(&rest, ':', &folder);) {
        char path[PATH_MAX];
        strbuf names = {0};
        keel_error ignored;
        snprintf(path, sizeof path, "%s%.*s", prefix, (int)MIN(folder.size, PATH_MAX), folder.data);
        folder_names(path, &names, &ignored);
        FOR_EACH_NAME (name, &names) list_name(name, list, capacity);
        strbuf_free(&names);
    }
}

static void list_system(const loader *l, const char *prefix, const file_map *cache, char *list,
                        size_t capacity) {
    const char *name, *path;
    for (size_t i = 0; loader_cache_entry(bytes_of(cache), i, &name, &path); i++)
        list_name(name, list, capacity);
    if (l->library_path) list_folders(prefix, l->library_path, list, capacity);
    if (!cache->size)
        list_folders(prefix,
                     "/usr/lib/wsl/lib:/usr/local/lib:/usr/lib/x86_64-linux-gnu:"
                     "/usr/lib/aarch64-linux-gnu:/usr/lib64:/usr/lib",
                     list, capacity);
}

void loader_list_gpu_libraries(const loader *l, char *list, size_t capacity) {
    if (l->root[0]) list_system(l, l->root, &l->root_cache, list, capacity);
    if (!l->root_is_whole) list_system(l, "", &l->own_cache, list, capacity);
}
