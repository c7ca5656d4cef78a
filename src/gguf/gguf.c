/* Gathers a file's shards, and finds its tensors. */
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "gguf/shard.h"
#include "quant/types.h"

#define REMEDY_SHARDS "download all the shards of one model into one folder, under their own names"

/* What a shard says of its set. `index` counts from 0. */
typedef struct {
    uint32_t index, count, tensors;
} split_keys;

static keel_status read_split_keys(gguf_shard *shard, split_keys *split, keel_error *err) {
    gguf_file alone = shard_alone(shard);
    uint32_t count;
    *split = (split_keys){.count = 1, .tensors = (uint32_t)shard->tensor_count};
    TRY(gguf_get_uint_or(&alone, "split.count", 0, GGUF_MAX_SHARDS, 1, &count, err));
    if (count <= 1) return KEEL_OK; /* merging leaves the key, with the value 0 */
    split->count = count;
    TRY(gguf_get_uint(&alone, "split.no", 0, count - 1, &split->index, err));
    return gguf_get_uint(&alone, "split.tensors.count", 0, GGUF_MAX_TENSORS, &split->tensors, err);
}

typedef struct {
    char text[40];
} shard_suffix;

static shard_suffix suffix_of(split_keys split) {
    shard_suffix suffix;
    snprintf(suffix.text, sizeof suffix.text, "-%05" PRIu32 "-of-%05" PRIu32 ".gguf",
             split.index + 1, split.count);
    return suffix;
}

static keel_status open_expected(const char *path, split_keys wanted, gguf_file *file,
                                 keel_error *err) {
    gguf_shard *shard = &file->shards[wanted.index];
    if (!file->source && !file_exists(path))
        return FAIL(err, KEEL_ERROR_IO, REMEDY_SHARDS, "shard %u of %u is missing: there is no %s",
                    wanted.index + 1, wanted.count, path);
    split_keys found;
    TRY(shard_open(path, file, shard, err));
    TRY(read_split_keys(shard, &found, err));
    if (found.index == wanted.index && found.count == wanted.count &&
        found.tensors == wanted.tensors)
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SHARDS,
                "%s is from another set or misnamed: it is shard %u of %u of a model with %u "
                "tensors, not shard %u of %u of one with %u",
                path, found.index + 1, found.count, found.tensors, wanted.index + 1, wanted.count,
                wanted.tensors);
}

static keel_status open_siblings(gguf_file *file, split_keys given, keel_error *err) {
    shard_suffix suffix = suffix_of(given);
    if (!slice_ends_with(slice_of(file->path), slice_of(suffix.text)))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SHARDS,
                    "%s is shard %u of %u, but the others cannot be found: its name must end in %s",
                    file->path, given.index + 1, given.count, suffix.text);
    int stem = (int)(strlen(file->path) - strlen(suffix.text));
    for (split_keys other = {0, given.count, given.tensors}; other.index < given.count;
         other.index++) {
        if (other.index == given.index) continue;
        strbuf path = {0};
        strbuf_printf(&path, "%.*s%s", stem, file->path, suffix_of(other).text);
        keel_status status =
            path.failed ? FAIL_MEMORY(err, file->path) : open_expected(path.data, other, file, err);
        strbuf_free(&path);
        TRY(status);
    }
    return KEEL_OK;
}

static keel_status gather_tensors(gguf_file *file, size_t declared, keel_error *err) {
    size_t total = 0;
    for (size_t s = 0; s < file->shard_count; s++) total += file->shards[s].tensor_count;
    if (total != declared)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_SHARDS,
                    "%s: the shards hold %zu tensors, not %zu: one is from another set", file->path,
                    total, declared);
    file->tensors = NEW_ARRAY(gguf_tensor, total);
    if (!file->tensors) return FAIL_MEMORY(err, file->path);
    for (const gguf_shard *shard = file->shards; shard < file->shards + file->shard_count;
         shard++) {
        for (size_t i = 0; i < shard->tensor_count; i++) {
            slice name = shard->tensors[i].name;
            if (name_map_get(&file->tensor_names, name) >= 0)
                return FAIL(err, KEEL_ERROR_FORMAT,
                            file->shard_count > 1 ? REMEDY_SHARDS : REMEDY_DAMAGED,
                            "%s: tensor %.*s appears twice", shard->path, SLICE_SHOWN(name));
            if (!name_map_put(&file->tensor_names, name, (int32_t)file->tensor_count))
                return FAIL_MEMORY(err, file->path);
            file->tensors[file->tensor_count++] = shard->tensors[i];
        }
    }
    return KEEL_OK;
}

/* audio.cpp stores a tensor whose name is too long as "_audiocpp.N", and lists the real names. */
static keel_status index_long_names(gguf_file *file, keel_error *err) {
    const gguf_value *names = gguf_find_value(file, "audiocpp.tensor_names");
    if (!names || names->kind != GGUF_STRING) return KEEL_OK;
    /* The list has an item for each tensor, so the rest of a longer one names nothing. */
    for (size_t i = 0, position = 0; i < MIN(names->count, GGUF_MAX_TENSORS); i++) {
        slice name = gguf_next_string(names, &position);
        char stored[32];
        snprintf(stored, sizeof stored, "_audiocpp.%zu", i);
        int32_t index = name_map_get(&file->tensor_names, slice_of(stored));
        if (index < 0 || name_map_get(&file->tensor_names, name) >= 0) continue;
        if (!name_map_put(&file->tensor_names, name, index)) return FAIL_MEMORY(err, file->path);
    }
    return KEEL_OK;
}

/* Moves `given` into the file, and leaves it zeroed. */
static keel_status open_set(gguf_shard *given, gguf_file *file, keel_error *err) {
    split_keys split;
    TRY(read_split_keys(given, &split, err));
    file->shards = NEW_ARRAY(gguf_shard, split.count);
    if (!file->shards) return FAIL_MEMORY(err, given->path);
    file->shard_count = split.count;
    file->path = given->path;
    file->shards[split.index] = *given;
    *given = (gguf_shard){0};
    if (split.count > 1) TRY(open_siblings(file, split, err));
    TRY(gather_tensors(file, split.tensors, err));
    TRY(index_long_names(file, err));
    return translate_ollamas_names(file, err);
}

static keel_status open_from(const char *path, const gguf_source *source, gguf_file **file,
                             keel_error *err) {
    gguf_file *made = NEW(gguf_file);
    if (!made) return FAIL_MEMORY(err, path);
    made->source = source;
    gguf_shard given = {0};
    keel_status status = shard_open(path, made, &given, err);
    if (status == KEEL_OK) status = open_set(&given, made, err);
    shard_close(&given);
    if (status == KEEL_OK)
        *file = made;
    else
        gguf_close(made);
    return status;
}

keel_status gguf_open(const char *path, gguf_file **file, keel_error *err) {
    return open_from(path, NULL, file, err);
}

keel_status gguf_open_headers(const char *path, const gguf_source *source, gguf_file **file,
                              keel_error *err) {
    return open_from(path, source, file, err);
}

void gguf_close(gguf_file *file) {
    if (!file) return;
    for (size_t i = 0; i < file->shard_count; i++) shard_close(&file->shards[i]);
    file_watch_free(file->watch);
    name_map_free(&file->tensor_names);
    for (size_t i = 0; i < file->kept_count; i++) mem_free(file->kept[i]);
    mem_free(file->kept);
    mem_free(file->tensors);
    mem_free(file->shards);
    mem_free(file);
}

keel_status gguf_check_unchanged(const gguf_file *file, keel_error *err) {
    if (!file->watch || !file_watch_saw_change(file->watch)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO,
                "load it again once it is written; to replace a model that is in use, write a new "
                "file and rename it over the old one",
                "%s was changed while it was in use: a model file shrank or was rewritten, or its "
                "disk failed",
                file->path);
}

keel_status gguf_use(const gguf_file *file, keel_status (*work)(void *user, keel_error *err),
                     void *user, keel_error *err) {
    if (!file->watch) return work(user, err);
    TRY(gguf_check_unchanged(file, err));
    file_guard guard;
    file_guard_enter(&guard, file->watch);
    keel_status status = work(user, err);
    file_guard_leave(&guard);
    TRY(gguf_check_unchanged(file, err));
    return status;
}

const char *gguf_path(const gguf_file *file) {
    return file->path;
}

uint32_t gguf_version(const gguf_file *file) {
    return file->shards[0].version;
}

uint64_t gguf_total_bytes(const gguf_file *file) {
    uint64_t total = 0;
    for (size_t i = 0; i < file->shard_count; i++) total += file->shards[i].map.size;
    return total;
}

size_t gguf_shard_count(const gguf_file *file) {
    return file->shard_count;
}

const char *gguf_shard_path(const gguf_file *file, size_t index) {
    return file->shards[index].path;
}

size_t gguf_tensor_count(const gguf_file *file) {
    return file->tensor_count;
}

const gguf_tensor *gguf_tensor_at(const gguf_file *file, size_t index) {
    return &file->tensors[index];
}

const gguf_tensor *gguf_find_tensor(const gguf_file *file, const char *name) {
    int32_t index = name_map_get(&file->tensor_names, slice_of(name));
    return index < 0 ? NULL : &file->tensors[index];
}

keel_status gguf_check_type(const gguf_file *file, const gguf_tensor *tensor, keel_error *err) {
    if (type_info_of(tensor->type)) return KEEL_OK;
    char number[24];
    snprintf(number, sizeof number, "number %" PRIu32, tensor->type);
    const char *name = type_name(tensor->type);
    return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                "use another quantization of the model, such as Q4_K_M or Q8_0",
                "%s: unsupported type %s in tensor %.*s", file->path, name ? name : number,
                SLICE_SHOWN(tensor->name));
}
