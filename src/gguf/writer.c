#include "gguf/writer.h"

#include "base/alloc.h"
#include "gguf/shard.h"

/* The keys, or the table of tensors, as it will be stored. */
typedef struct {
    strbuf bytes;
    name_map names;
} section;

struct gguf_writer {
    atomic_file *file;
    section keys, table;
    char **names; /* the copies that the sections' maps borrow */
    size_t name_count, name_capacity;
    size_t *tensor_bytes;
    size_t tensor_capacity;
    size_t data_bytes;     /* of the tensors declared, with their padding */
    bool started;          /* the header is written */
    size_t tensor, filled; /* the tensor being written, and its bytes so far */
    keel_error failure;    /* the first one */
};

static keel_status take_file(const char *path, atomic_file *file, gguf_writer **writer,
                             keel_error *err) {
    gguf_writer *made = NEW(gguf_writer);
    if (!made) {
        atomic_file_discard(file);
        return FAIL_MEMORY(err, path);
    }
    made->file = file;
    *writer = made;
    return KEEL_OK;
}

keel_status gguf_writer_create(const char *path, gguf_writer **writer, keel_error *err) {
    atomic_file *file;
    TRY(atomic_file_create(path, &file, err));
    return take_file(path, file, writer, err);
}

keel_status gguf_writer_create_output(const char *path, bool force, gguf_writer **writer,
                                      keel_error *err) {
    atomic_file *file;
    TRY(output_file_create(path, force, &file, err));
    return take_file(path, file, writer, err);
}

void gguf_writer_discard(gguf_writer *writer) {
    if (!writer) return;
    atomic_file_discard(writer->file);
    strbuf_free(&writer->keys.bytes);
    strbuf_free(&writer->table.bytes);
    name_map_free(&writer->keys.names);
    name_map_free(&writer->table.names);
    for (size_t i = 0; i < writer->name_count; i++) mem_free(writer->names[i]);
    mem_free(writer->names);
    mem_free(writer->tensor_bytes);
    mem_free(writer);
}

#define FAIL_WRITER(writer, ...) \
    FAIL(&(writer)->failure, KEEL_ERROR_ARGUMENT, "check what is being converted", __VA_ARGS__)
#define FAIL_HEADER_MEMORY(writer) FAIL_MEMORY(&(writer)->failure, "a GGUF header")

static void put_u32(strbuf *out, uint32_t value) {
    strbuf_append(out, &value, sizeof value);
}

static void put_u64(strbuf *out, uint64_t value) {
    strbuf_append(out, &value, sizeof value);
}

static void put_string(strbuf *out, slice string) {
    put_u64(out, string.size);
    strbuf_append(out, string.data, string.size);
}

static keel_status start_entry(gguf_writer *writer, section *part, size_t limit, slice name) {
    TRY(writer->failure.status);
    if (writer->started) return FAIL_WRITER(writer, "%.*s comes after data", SLICE_SHOWN(name));
    if (name.size == 0 || name.size > GGUF_MAX_NAME_BYTES)
        return FAIL_WRITER(writer, "cannot write a name of %zu bytes", name.size);
    if (name_map_get(&part->names, name) >= 0)
        return FAIL_WRITER(writer, "cannot write %.*s twice", SLICE_SHOWN(name));
    if (part->names.count == limit)
        return FAIL_WRITER(writer, "%.*s is past the limit of %zu", SLICE_SHOWN(name), limit);
    if (!RESERVE(writer->names, writer->name_capacity, writer->name_count + 1))
        return FAIL_HEADER_MEMORY(writer);
    char *copy = mem_alloc(name.size, 1);
    if (!copy) return FAIL_HEADER_MEMORY(writer);
    writer->names[writer->name_count++] = memcpy(copy, name.data, name.size);
    if (!name_map_put(&part->names, (slice){copy, name.size}, 0)) return FAIL_HEADER_MEMORY(writer);
    put_string(&part->bytes, name);
    return KEEL_OK;
}

/* Writes all of a key but its items. */
static keel_status start_value(gguf_writer *writer, const gguf_value *value) {
    TRY(start_entry(writer, &writer->keys, GGUF_MAX_KEYS, value->key));
    if (!gguf_kind_size(value->kind) || value->count > GGUF_MAX_ARRAY_ITEMS ||
        slice_is(value->key, GGUF_ALIGNMENT_KEY))
        return FAIL_WRITER(writer, "cannot write key %.*s", SLICE_SHOWN(value->key));
    if (value->is_array) put_u32(&writer->keys.bytes, GGUF_ARRAY);
    put_u32(&writer->keys.bytes, value->kind);
    if (value->is_array) put_u64(&writer->keys.bytes, value->count);
    return KEEL_OK;
}

static void add_items(gguf_writer *writer, gguf_value value, const void *items) {
    if (start_value(writer, &value) != KEEL_OK) return;
    strbuf *out = &writer->keys.bytes;
    if (value.kind == GGUF_STRING)
        for (size_t i = 0; i < value.count; i++) put_string(out, ((const slice *)items)[i]);
    else
        strbuf_append(out, items, value.count * gguf_kind_size(value.kind));
}

void gguf_add_value(gguf_writer *writer, const char *key, gguf_kind kind, const void *value) {
    add_items(writer, (gguf_value){.key = slice_of(key), .kind = kind, .count = 1}, value);
}

void gguf_add_array(gguf_writer *writer, const char *key, gguf_kind kind, const void *items,
                    size_t count) {
    gguf_value array = {.key = slice_of(key), .kind = kind, .is_array = true, .count = count};
    add_items(writer, array, items);
}

void gguf_add_u32(gguf_writer *writer, const char *key, uint32_t value) {
    gguf_add_value(writer, key, GGUF_U32, &value);
}

void gguf_add_f32(gguf_writer *writer, const char *key, float value) {
    gguf_add_value(writer, key, GGUF_F32, &value);
}

void gguf_add_bool(gguf_writer *writer, const char *key, bool value) {
    gguf_add_value(writer, key, GGUF_BOOL, &value);
}

void gguf_add_string(gguf_writer *writer, const char *key, slice value) {
    gguf_add_value(writer, key, GGUF_STRING, &value);
}

void gguf_copy_value(gguf_writer *writer, const gguf_value *value) {
    if (slice_is(value->key, GGUF_ALIGNMENT_KEY) ||
        slice_starts_with(value->key, slice_of("split.")))
        return;
    if (start_value(writer, value) == KEEL_OK)
        strbuf_append(&writer->keys.bytes, value->data, value->bytes);
}

static keel_status declare_tensor(gguf_writer *writer, gguf_tensor tensor, const size_t *dims) {
    size_t index = writer->table.names.count;
    TRY(start_entry(writer, &writer->table, GGUF_MAX_TENSORS, tensor.name));
    bool has_dims = tensor.dim_count >= 0 && tensor.dim_count <= GGUF_MAX_DIMS;
    for (int i = 0; has_dims && i < tensor.dim_count; i++) tensor.dims[i] = dims[i];
    if (!has_dims || !gguf_measure_tensor(&tensor) || tensor.bytes == 0)
        return FAIL_WRITER(writer, "cannot write tensor %.*s: its shape does not suit its type",
                           SLICE_SHOWN(tensor.name));
    if (!RESERVE(writer->tensor_bytes, writer->tensor_capacity, index + 1))
        return FAIL_HEADER_MEMORY(writer);
    writer->tensor_bytes[index] = tensor.bytes;
    strbuf *out = &writer->table.bytes;
    put_u32(out, (uint32_t)tensor.dim_count);
    for (int i = 0; i < tensor.dim_count; i++) put_u64(out, tensor.dims[i]);
    put_u32(out, tensor.type);
    put_u64(out, writer->data_bytes);
    writer->data_bytes += round_up(tensor.bytes, GGUF_DEFAULT_ALIGNMENT);
    return KEEL_OK;
}

void gguf_add_tensor(gguf_writer *writer, slice name, uint32_t type, int dim_count,
                     const size_t *dims) {
    declare_tensor(writer, (gguf_tensor){.name = name, .type = type, .dim_count = dim_count}, dims);
}

static keel_status emit(gguf_writer *writer, const void *data, size_t size) {
    return atomic_file_write(writer->file, data, size, &writer->failure);
}

static keel_status pad_after(gguf_writer *writer, size_t size) {
    static const char zeros[GGUF_DEFAULT_ALIGNMENT];
    return emit(writer, zeros, round_up(size, sizeof zeros) - size);
}

typedef struct {
    char magic[4];
    uint32_t version;
    uint64_t tensors, keys;
} file_head;

static file_head head_of(const gguf_writer *writer, size_t tensors) {
    file_head head = {.version = 3, .tensors = tensors, .keys = writer->keys.names.count};
    memcpy(head.magic, GGUF_MAGIC, sizeof head.magic);
    return head;
}

static keel_status give_keys(void *user, const char *path, size_t wanted, strbuf *start,
                             size_t *size, keel_error *err) {
    (void)wanted;
    const gguf_writer *writer = *(const gguf_writer **)user;
    file_head head = head_of(writer, 0);
    if (!start->size) {
        strbuf_append(start, &head, sizeof head);
        strbuf_append(start, writer->keys.bytes.data, writer->keys.bytes.size);
    }
    *size = start->size;
    return start->failed || writer->keys.bytes.failed ? FAIL_MEMORY(err, path) : KEEL_OK;
}

keel_status gguf_writer_read_keys(const gguf_writer *writer, const char *path, gguf_file **file,
                                  keel_error *err) {
    if (writer->failure.status == KEEL_OK)
        return gguf_open_headers(path, &(gguf_source){give_keys, &writer}, file, err);
    *err = writer->failure;
    return err->status;
}

static keel_status write_header(gguf_writer *writer) {
    const strbuf *keys = &writer->keys.bytes, *table = &writer->table.bytes;
    if (keys->failed || table->failed) return FAIL_HEADER_MEMORY(writer);
    file_head head = head_of(writer, writer->table.names.count);
    writer->started = true;
    TRY(emit(writer, &head, sizeof head));
    TRY(emit(writer, keys->data, keys->size));
    TRY(emit(writer, table->data, table->size));
    return pad_after(writer, sizeof head + keys->size + table->size);
}

static keel_status write_data(gguf_writer *writer, const uint8_t *data, size_t size) {
    TRY(writer->failure.status);
    if (!writer->started) TRY(write_header(writer));
    for (size_t done = 0; done < size;) {
        if (writer->tensor == writer->table.names.count)
            return FAIL_WRITER(writer, "there is more data than the tensors hold");
        size_t whole = writer->tensor_bytes[writer->tensor];
        size_t piece = MIN(size - done, whole - writer->filled);
        TRY(emit(writer, data + done, piece));
        done += piece;
        writer->filled += piece;
        if (writer->filled < whole) break;
        TRY(pad_after(writer, whole));
        writer->tensor++;
        writer->filled = 0;
    }
    return KEEL_OK;
}

keel_status gguf_writer_write(gguf_writer *writer, const void *data, size_t size, keel_error *err) {
    keel_status status = write_data(writer, data, size);
    if (status != KEEL_OK) *err = writer->failure;
    return status;
}

keel_status gguf_writer_commit(gguf_writer *writer, keel_error *err) {
    keel_status status = gguf_writer_write(writer, NULL, 0, err);
    if (status == KEEL_OK && writer->tensor < writer->table.names.count)
        status =
            FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "only %zu of %zu tensors were written",
                 writer->tensor, writer->table.names.count);
    if (status == KEEL_OK) {
        status = atomic_file_commit(writer->file, err);
        writer->file = NULL;
    }
    gguf_writer_discard(writer);
    return status;
}
