#include "gguf/edit.h"

#include "base/alloc.h"
#include "gguf/shard.h"

/* The two parts in one piece of memory that lasts as long as the file. Empty after a failure. */
static slice keep(gguf_file *file, slice first, slice second) {
    char *both = RESERVE(file->kept, file->kept_capacity, file->kept_count + 1)
                     ? mem_alloc(first.size + second.size + 1, 1)
                     : NULL;
    file->edit_failed |= !both;
    if (!both) return slice_of("");
    memcpy(both, first.data, first.size);
    memcpy(both + first.size, second.data, second.size);
    file->kept[file->kept_count++] = both;
    return (slice){both, first.size + second.size};
}

static gguf_value *find(gguf_file *file, slice key) {
    int32_t index = file->edit_failed ? -1 : name_map_get(&file->shards->keys, key);
    return index < 0 ? NULL : &file->shards->values[index];
}

/* Closes the gaps that keys with no data have left. */
static void index_again(gguf_file *file) {
    gguf_shard *shard = file->shards;
    size_t count = shard->value_count;
    name_map_free(&shard->keys);
    shard->keys = (name_map){0};
    shard->value_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!shard->values[i].data) continue;
        file->edit_failed |=
            !name_map_put(&shard->keys, shard->values[i].key, (int32_t)shard->value_count);
        shard->values[shard->value_count++] = shard->values[i];
    }
}

static void set(gguf_file *file, const char *key, gguf_kind kind, slice data) {
    gguf_shard *shard = file->shards;
    gguf_value value = {keep(file, slice_of(key), slice_of("")),
                        kind,
                        false,
                        1,
                        (const uint8_t *)data.data,
                        data.size};
    gguf_value *known = find(file, value.key);
    size_t capacity = shard->value_count;
    if (known) {
        *known = value;
    } else if (!file->edit_failed && RESERVE(shard->values, capacity, shard->value_count + 1)) {
        shard->values[shard->value_count++] = value;
        index_again(file);
    } else {
        file->edit_failed = true;
    }
}

void gguf_set_number(gguf_file *file, const char *key, gguf_kind kind, const void *value) {
    set(file, key, kind, keep(file, (slice){value, gguf_kind_size(kind)}, slice_of("")));
}

void gguf_set_u32(gguf_file *file, const char *key, uint32_t value) {
    gguf_set_number(file, key, GGUF_U32, &value);
}

void gguf_set_f32(gguf_file *file, const char *key, float value) {
    gguf_set_number(file, key, GGUF_F32, &value);
}

void gguf_set_string(gguf_file *file, const char *key, slice value) {
    uint64_t size = value.size;
    set(file, key, GGUF_STRING, keep(file, (slice){(const char *)&size, sizeof size}, value));
}

void gguf_drop_key(gguf_file *file, const char *key) {
    gguf_value *value = find(file, slice_of(key));
    if (!value) return;
    value->data = NULL;
    index_again(file);
}

void gguf_rename_keys(gguf_file *file, const char *from, const char *to) {
    size_t skipped = strlen(from);
    gguf_value *values = file->shards->values;
    for (size_t i = 0; values && i < file->shards->value_count && !file->edit_failed; i++) {
        gguf_value *value = &values[i];
        if (!slice_starts_with(value->key, slice_of(from))) continue;
        value->key =
            keep(file, slice_of(to), (slice){value->key.data + skipped, value->key.size - skipped});
        if (find(file, value->key)) value->data = NULL;
    }
    index_again(file);
}

void gguf_shorten_array(gguf_file *file, const char *key, size_t count) {
    gguf_value *array = find(file, slice_of(key));
    if (!array || !array->is_array || array->count <= count) return;
    size_t bytes = array->kind == GGUF_STRING ? 0 : count * gguf_kind_size(array->kind);
    for (size_t i = 0; array->kind == GGUF_STRING && i < count; i++)
        (void)gguf_next_string(array, &bytes);
    array->bytes = bytes;
    array->count = count;
}

/* "blk.12.", or nothing. */
static slice layer_prefix(slice name) {
    size_t start = strlen("blk.");
    const char *dot = slice_starts_with(name, slice_of("blk."))
                          ? memchr(name.data + start, '.', name.size - start)
                          : NULL;
    return (slice){name.data, dot ? (size_t)(dot + 1 - name.data) : 0};
}

/* The old name still finds the tensor. */
void gguf_rename_tensors(gguf_file *file, const char *from, const char *to) {
    for (size_t i = 0; i < file->tensor_count; i++) {
        slice name = file->tensors[i].name, prefix = layer_prefix(name);
        if (!slice_is((slice){name.data + prefix.size, name.size - prefix.size}, from)) continue;
        name = keep(file, prefix, slice_of(to));
        if (file->edit_failed || name_map_get(&file->tensor_names, name) >= 0) continue;
        file->tensors[i].name = name;
        file->edit_failed = !name_map_put(&file->tensor_names, name, (int32_t)i);
    }
}

keel_status gguf_edits_finish(const gguf_file *file, keel_error *err) {
    return file->edit_failed ? FAIL_MEMORY(err, file->path) : KEEL_OK;
}
