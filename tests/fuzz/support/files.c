/* os/file.h in memory. The sanitizer would not see a read past the end of a mapped file. */
#include "base/alloc.h"
#include "fuzz/support/fuzz.h"
#include "os/file.h"

typedef struct {
    slice path, contents;
} stored_file;

static stored_file files[32];
static size_t file_count;

void put_file(slice path, slice contents) {
    MUST(file_count < COUNT_OF(files));
    files[file_count++] = (stored_file){exact_copy(path), exact_copy(contents)};
}

void remove_files(void) {
    for (; file_count; file_count--) {
        free_copy(files[file_count - 1].path);
        free_copy(files[file_count - 1].contents);
    }
}

static const stored_file *newest_file(const char *path) {
    for (size_t i = file_count; i-- > 0;)
        if (slice_is(files[i].path, path)) return &files[i];
    return NULL;
}

bool file_exists(const char *path) {
    return newest_file(path);
}

bool file_is_folder(const char *path) {
    return strcmp(path, FOLDER) == 0;
}

bool file_is_same(const char *path, const char *other) {
    return strcmp(path, other) == 0;
}

keel_status file_map_open(const char *path, file_map *map, keel_error *err) {
    const stored_file *file = newest_file(path);
    *map = (file_map){0};
    if (!file) return FAIL(err, KEEL_ERROR_IO, "check the path", "there is no %s", path);
    if (file->contents.size)
        *map = (file_map){(const uint8_t *)exact_copy(file->contents).data, file->contents.size};
    return KEEL_OK;
}

void file_map_close(file_map *map) {
    free_copy((slice){(const char *)map->data, map->size});
    *map = (file_map){0};
}

void file_map_done_with(const void *data, size_t size) {
    (void)data;
    (void)size;
}

struct atomic_file {
    strbuf path, contents;
};

keel_status atomic_file_create(const char *path, atomic_file **file, keel_error *err) {
    if (!(*file = NEW(atomic_file))) return FAIL_MEMORY(err, path);
    strbuf_puts(&(*file)->path, path);
    return KEEL_OK;
}

keel_status output_file_create(const char *path, bool force, atomic_file **file, keel_error *err) {
    (void)force;
    return atomic_file_create(path, file, err);
}

keel_status atomic_file_write(atomic_file *file, const void *data, size_t size, keel_error *err) {
    strbuf_append(&file->contents, data, size);
    return file->contents.failed ? FAIL_MEMORY(err, "a file") : KEEL_OK;
}

keel_status atomic_file_commit(atomic_file *file, keel_error *err) {
    (void)err;
    put_file(strbuf_slice(&file->path), strbuf_slice(&file->contents));
    atomic_file_discard(file);
    return KEEL_OK;
}

void atomic_file_discard(atomic_file *file) {
    if (!file) return;
    strbuf_free(&file->path);
    strbuf_free(&file->contents);
    mem_free(file);
}

void append_safetensors(slice header, strbuf *file) {
    enum { MOST_DATA = 1 << 16 };
    json_t *tensors = load_json(header), *tensor;
    const char *name;
    json_int_t end = 0;
    json_object_foreach(tensors, name, tensor) {
        end = MAX(end,
                  json_integer_value(json_array_get(json_object_get(tensor, "data_offsets"), 1)));
    }
    json_decref(tensors);
    strbuf_append(file, &(uint64_t){header.size}, sizeof(uint64_t));
    strbuf_append(file, header.data, header.size);
    static const char zeros[MOST_DATA];
    strbuf_append(file, zeros, (size_t)MIN(end, MOST_DATA));
}
