#include "runtime/cache_files.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/tree.h"

enum {
    DIGITS = 2 * sizeof(cache_key),
    SPARE_PARTS = 10, /* a trim frees one part in so many, so that few are needed */
};

static const char *const endings[] = {[CACHED_PAGE] = ".page", [CACHED_SNAPSHOT] = ".snapshot"};

static const char *path_named(cache_files *files, const char *name) {
    strbuf_truncate(&files->path, files->folder_size);
    strbuf_printf(&files->path, "/%s", name);
    return strbuf_string(&files->path);
}

static const char *path_of(cache_files *files, const cache_key *key, cached_kind kind) {
    path_named(files, "");
    for (size_t i = 0; i < sizeof key->bytes; i++)
        strbuf_printf(&files->path, "%02x", key->bytes[i]);
    strbuf_printf(&files->path, "%s", endings[kind]);
    return strbuf_string(&files->path);
}

/* The folder may hold the user's own files too. */
static bool is_ours(const char *name) {
    return strspn(name, "0123456789abcdef") == DIGITS &&
           (!strcmp(name + DIGITS, endings[0]) || !strcmp(name + DIGITS, endings[1]));
}

typedef struct {
    const char *name;
    file_facts facts;
} listed_file;

static int by_time(const void *a, const void *b) {
    int64_t first = ((const listed_file *)a)->facts.modified;
    int64_t second = ((const listed_file *)b)->facts.modified;
    return (first > second) - (first < second);
}

static keel_status delete_oldest(cache_files *files, const strbuf *names, uint64_t most,
                                 keel_error *err) {
    listed_file *all = NEW_ARRAY(listed_file, names->size / DIGITS);
    if (!all) return FAIL_MEMORY(err, "the list of cached prompts");
    size_t count = 0;
    files->used = 0;
    FOR_EACH_NAME (name, names) {
        if (!is_ours(name) || !file_examine(path_named(files, name), &all[count].facts)) continue;
        all[count].name = name;
        files->used += all[count++].facts.size;
    }
    qsort(all, count, sizeof *all, by_time);
    for (size_t i = 0; i < count && files->used > most; i++) {
        file_discard(path_named(files, all[i].name));
        files->used -= all[i].facts.size;
    }
    mem_free(all);
    return KEEL_OK;
}

/* It counts afresh, since other processes may have added or deleted files. */
static keel_status trim(cache_files *files, uint64_t most, keel_error *err) {
    strbuf names = {0};
    strbuf_truncate(&files->path, files->folder_size);
    keel_status status = private_folder_make(strbuf_string(&files->path), err);
    if (status == KEEL_OK) status = folder_names(strbuf_string(&files->path), &names, err);
    if (status == KEEL_OK) status = delete_oldest(files, &names, most, err);
    strbuf_free(&names);
    files->unseen = 0;
    return status;
}

keel_status cache_files_open(cache_files *files, const char *folder, uint64_t limit,
                             keel_error *err) {
    size_t size = strlen(folder);
    while (size > 1 && folder[size - 1] == '/') size--;
    *files = (cache_files){.folder_size = size, .limit = limit};
    strbuf_append(&files->path, folder, size);
    path_of(files, &(cache_key){0}, CACHED_SNAPSHOT); /* no later path is longer */
    if (files->path.failed) return FAIL_MEMORY(err, "the prompt cache");
    return trim(files, limit, err);
}

void cache_files_close(cache_files *files) {
    strbuf_free(&files->path);
}

bool cache_files_have(cache_files *files, const cache_key *key, cached_kind kind) {
    return file_examine(path_of(files, key, kind), &(file_facts){0});
}

bool cache_files_touch(cache_files *files, const cache_key *key, cached_kind kind, int64_t time) {
    return file_set_modified(path_of(files, key, kind), time);
}

/* So a file that has another's name fails its check. */
static cache_file start_file(cache_files *files, const cache_key *key, bool is_written) {
    return (cache_file){.files = files,
                        .is_written = is_written,
                        .checksum = (uint32_t)crc32_z(0, key->bytes, sizeof key->bytes)};
}

void cache_file_create(cache_file *f, cache_files *files, const cache_key *key, cached_kind kind,
                       uint64_t size) {
    *f = start_file(files, key, true);
    size += sizeof f->checksum;
    uint64_t spare = files->limit / SPARE_PARTS;
    strbuf_truncate(&files->path, files->folder_size);
    if (files->used + size > files->limit || files->unseen > spare ||
        !file_is_folder(strbuf_string(&files->path)))
        f->status = trim(files, files->limit - MIN(files->limit, MAX(size, spare)), &f->err);
    files->used += size;
    files->unseen += size;
    const char *path = path_of(files, key, kind);
    if (f->status == KEEL_OK) f->status = private_file_create(path, &f->file, &f->err);
    f->is_open = f->status == KEEL_OK;
}

static void note_damage(cache_file *f) {
    f->status = FAIL(&f->err, KEEL_ERROR_FORMAT, "", "%s is damaged or gone",
                     strbuf_string(&f->files->path));
}

void cache_file_open(cache_file *f, cache_files *files, const cache_key *key, cached_kind kind) {
    *f = start_file(files, key, false);
    f->is_open = private_file_open(path_of(files, key, kind), &f->file);
    if (!f->is_open) note_damage(f);
}

void cache_file_transfer(cache_file *f, void *data, size_t size) {
    if (f->status != KEEL_OK) return;
    if (f->is_written)
        f->status = private_file_write(&f->file, data, size, &f->err);
    else if (!private_file_read(&f->file, data, size))
        note_damage(f);
    f->checksum = (uint32_t)crc32_z(f->checksum, data, size);
}

bool cache_file_finish(cache_file *f) {
    uint32_t right = f->checksum, stored = right;
    cache_file_transfer(f, &stored, sizeof stored);
    if (f->status == KEEL_OK && stored != right) note_damage(f);
    if (f->is_open) private_file_close(&f->file);
    if (f->status != KEEL_OK) file_discard(strbuf_string(&f->files->path));
    return f->status == KEEL_OK;
}
