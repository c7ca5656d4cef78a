/* Parses one file: a header, the keys, the table of tensors, padding, and the tensors' data. */
#include "gguf/shard.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "quant/types.h"

#define FAIL_DAMAGED(err, ...) FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, __VA_ARGS__)

/* Below it, sums of a few sizes and offsets cannot overflow. */
#define LARGEST_SIZE (SIZE_MAX / 8)

enum { LEAST_VALUE_BYTES = 8 + 1 + 4 + 1, LEAST_TENSOR_BYTES = 8 + 1 + 4 + 4 + 8 };

/* A tensor's place, from the start of the data. */
typedef struct {
    size_t offset;
    gguf_tensor *tensor;
} extent;

typedef struct {
    gguf_shard *shard;
    file_map bytes; /* the whole file, or its start */
    size_t file_size;
    size_t wanted; /* set if the header goes on past `bytes` */
    size_t at;
    extent *extents;
    keel_error *err;
} parser;

/* Fails unless the file has `size` more bytes. */
static keel_status expect(parser *p, uint64_t size) {
    size_t found = p->file_size;
    if (size <= p->bytes.size - p->at) return KEEL_OK;
    if (size <= found - p->at) p->wanted = p->at + (size_t)size;
    if (size > LARGEST_SIZE)
        return FAIL_DAMAGED(p->err, "the header gives the impossible size %" PRIu64, size);
    return FAIL(p->err, KEEL_ERROR_FORMAT, remedy_for_truncated(p->shard->path),
                "the file is truncated inside its header: found %zu bytes, expected at least %zu",
                found, p->at + (size_t)size);
}

static keel_status read_bytes(parser *p, void *result, size_t size) {
    TRY(expect(p, size));
    memcpy(result, p->bytes.data + p->at, size);
    p->at += size;
    return KEEL_OK;
}

static keel_status skip(parser *p, uint64_t size) {
    TRY(expect(p, size));
    p->at += (size_t)size;
    return KEEL_OK;
}

static keel_status read_count(parser *p, const char *what, size_t limit, size_t *count) {
    uint64_t stored;
    TRY(read_bytes(p, &stored, sizeof stored));
    if (stored > limit)
        return FAIL(p->err, KEEL_ERROR_LIMIT, REMEDY_DAMAGED,
                    "the header declares %" PRIu64 " %s, and the limit is %zu", stored, what,
                    limit);
    *count = (size_t)stored;
    return KEEL_OK;
}

static keel_status read_name(parser *p, slice *name) {
    TRY(read_count(p, "bytes in a name", GGUF_MAX_NAME_BYTES, &name->size));
    if (name->size == 0) return FAIL_DAMAGED(p->err, "the name at byte %zu is empty", p->at);
    name->data = (const char *)p->bytes.data + p->at;
    return skip(p, name->size);
}

static keel_status read_version(parser *p) {
    gguf_shard *shard = p->shard;
    if (p->bytes.size == 0)
        return FAIL(p->err, KEEL_ERROR_FORMAT, "download it again", "the file is empty");
    slice contents = {(const char *)p->bytes.data, p->bytes.size};
    if (memcmp(contents.data, GGUF_MAGIC, MIN(contents.size, 4)) != 0) {
        explain_foreign_file(shard->path, contents, p->err);
        return KEEL_ERROR_FORMAT;
    }
    TRY(skip(p, 4));
    TRY(read_bytes(p, &shard->version, sizeof shard->version));
    uint32_t version = shard->version, swapped = __builtin_bswap32(version);
    if (version == 2 || version == 3) return KEEL_OK;
    if (swapped >= 1 && swapped <= UINT8_MAX)
        return FAIL(p->err, KEEL_ERROR_UNSUPPORTED,
                    "download the little-endian version, or convert it with gguf-convert-endian",
                    "this is a big-endian GGUF file");
    return FAIL(p->err, KEEL_ERROR_UNSUPPORTED,
                version == 1 ? "download a newer file of the model, or use -hf OWNER/REPO"
                             : "download it again, or update keel",
                "this is GGUF version %" PRIu32 ", and keel reads versions 2 and 3", version);
}

static keel_status read_items(parser *p, gguf_value *value) {
    uint32_t kind;
    TRY(read_bytes(p, &kind, sizeof kind));
    value->count = 1;
    value->is_array = kind == GGUF_ARRAY;
    if (value->is_array) {
        TRY(read_bytes(p, &kind, sizeof kind));
        TRY(read_count(p, "items in an array", GGUF_MAX_ARRAY_ITEMS, &value->count));
    }
    if (kind == GGUF_ARRAY)
        return FAIL(p->err, KEEL_ERROR_UNSUPPORTED, "write the file again without that key",
                    "arrays of arrays are not supported");
    if (!gguf_kind_size(kind)) return FAIL_DAMAGED(p->err, "unknown value type %" PRIu32, kind);
    value->kind = (gguf_kind)kind;
    value->data = p->bytes.data + p->at;
    if (kind != GGUF_STRING) return skip(p, value->count * gguf_kind_size(kind));
    for (size_t i = 0; i < value->count; i++) {
        uint64_t size;
        TRY(read_bytes(p, &size, sizeof size));
        TRY(skip(p, size));
    }
    return KEEL_OK;
}

static keel_status read_values(parser *p) {
    gguf_shard *shard = p->shard;
    for (size_t i = 0; i < shard->value_count; i++) {
        gguf_value *value = &shard->values[i];
        TRY(read_name(p, &value->key));
        if (read_items(p, value) != KEEL_OK) {
            error_prefix(p->err, "key %.*s", SLICE_SHOWN(value->key));
            return p->err->status;
        }
        value->bytes = (size_t)(p->bytes.data + p->at - value->data);
        if (name_map_get(&shard->keys, value->key) >= 0)
            return FAIL_DAMAGED(p->err, "key %.*s appears twice", SLICE_SHOWN(value->key));
        if (!name_map_put(&shard->keys, value->key, (int32_t)i))
            return FAIL_MEMORY(p->err, "the keys");
    }
    return KEEL_OK;
}

bool gguf_measure_tensor(gguf_tensor *tensor) {
    size_t weights = 1, bytes = 0;
    for (int i = tensor->dim_count; i < GGUF_MAX_DIMS; i++) tensor->dims[i] = 1;
    for (int i = 0; i < GGUF_MAX_DIMS; i++)
        if (!checked_mul(weights, tensor->dims[i], &weights)) return false;
    type_storage storage = type_storage_of(tensor->type);
    if (storage.name &&
        (tensor->dims[0] % storage.block_weights != 0 ||
         !checked_mul(weights / storage.block_weights, storage.block_bytes, &bytes)))
        return false;
    tensor->weights = weights;
    tensor->bytes = bytes;
    return weights > 0 && weights <= LARGEST_SIZE && bytes <= LARGEST_SIZE;
}

static keel_status read_tensor(parser *p, gguf_tensor *tensor, size_t *offset) {
    _Static_assert(sizeof(size_t) == 8, "sizes and offsets are read as they are stored");
    TRY(read_name(p, &tensor->name));
    uint32_t dim_count;
    TRY(read_bytes(p, &dim_count, sizeof dim_count));
    if (dim_count > GGUF_MAX_DIMS)
        return FAIL_DAMAGED(p->err, "tensor %.*s has %" PRIu32 " dimensions, and the limit is %d",
                            SLICE_SHOWN(tensor->name), dim_count, GGUF_MAX_DIMS);
    tensor->dim_count = (int)dim_count;
    TRY(read_bytes(p, tensor->dims, dim_count * sizeof *tensor->dims));
    TRY(read_bytes(p, &tensor->type, sizeof tensor->type));
    TRY(read_bytes(p, offset, sizeof *offset));
    if (gguf_measure_tensor(tensor)) return KEEL_OK;
    const char *type = type_name(tensor->type);
    return FAIL_DAMAGED(p->err, "tensor %.*s has the shape [%zu, %zu, %zu, %zu], impossible for %s",
                        SLICE_SHOWN(tensor->name), tensor->dims[0], tensor->dims[1],
                        tensor->dims[2], tensor->dims[3], type ? type : "any type");
}

static keel_status read_header(parser *p) {
    gguf_shard *shard = p->shard;
    TRY(read_version(p));
    TRY(read_count(p, "tensors", GGUF_MAX_TENSORS, &shard->tensor_count));
    TRY(read_count(p, "keys", GGUF_MAX_KEYS, &shard->value_count));
    /* This keeps the allocations in proportion to the file. */
    TRY(expect(p,
               shard->value_count * LEAST_VALUE_BYTES + shard->tensor_count * LEAST_TENSOR_BYTES));
    shard->values = NEW_ARRAY(gguf_value, shard->value_count);
    shard->tensors = NEW_ARRAY(gguf_tensor, shard->tensor_count);
    p->extents = NEW_ARRAY(extent, shard->tensor_count);
    if (!shard->values || !shard->tensors || !p->extents) return FAIL_MEMORY(p->err, "the header");
    TRY(read_values(p));
    for (size_t i = 0; i < shard->tensor_count; i++) {
        p->extents[i].tensor = &shard->tensors[i];
        TRY(read_tensor(p, &shard->tensors[i], &p->extents[i].offset));
    }
    return KEEL_OK;
}

static keel_status read_alignment(const parser *p, size_t *alignment) {
    int32_t index = name_map_get(&p->shard->keys, slice_of(GGUF_ALIGNMENT_KEY));
    *alignment = GGUF_DEFAULT_ALIGNMENT;
    if (index < 0) return KEEL_OK;
    const gguf_value *value = &p->shard->values[index];
    *alignment =
        value->kind == GGUF_U32 && !value->is_array ? (size_t)gguf_integer_at(value, 0) : 0;
    if (*alignment >= 8 && *alignment <= GGUF_MAX_ALIGNMENT && !(*alignment & (*alignment - 1)))
        return KEEL_OK;
    return FAIL_DAMAGED(p->err, "key %s is %s, but must be a u32 power of two from 8 to %d",
                        GGUF_ALIGNMENT_KEY, gguf_format_value(value).text, GGUF_MAX_ALIGNMENT);
}

static int by_offset(const void *first, const void *second) {
    const extent *a = first, *b = second;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

/* Gives the bytes from the start of the data to the end of the last tensor. */
static keel_status check_extents(const parser *p, size_t alignment, size_t *end) {
    qsort(p->extents, p->shard->tensor_count, sizeof *p->extents, by_offset);
    *end = 0;
    for (size_t i = 0; i < p->shard->tensor_count; i++) {
        extent place = p->extents[i];
        if (place.offset > LARGEST_SIZE || place.offset % alignment != 0)
            return FAIL_DAMAGED(p->err, "tensor %.*s has the offset %zu, which is %s",
                                SLICE_SHOWN(place.tensor->name), place.offset,
                                place.offset > LARGEST_SIZE ? "impossible" : "not aligned");
        if (place.offset < *end)
            return FAIL_DAMAGED(p->err, "tensors %.*s and %.*s overlap",
                                SLICE_SHOWN(p->extents[i - 1].tensor->name),
                                SLICE_SHOWN(place.tensor->name));
        *end = place.offset + MAX(place.tensor->bytes, 1);
    }
    return KEEL_OK;
}

static bool another_file_starts_at(file_map map, size_t at) {
    return at + 4 <= map.size && memcmp(map.data + at, GGUF_MAGIC, 4) == 0;
}

/* `end` is where the contents stop. Some writers pad after it, and some do not. */
static keel_status check_tail(const parser *p, size_t end, size_t padded_end) {
    file_map map = p->bytes;
    if (p->file_size < end)
        return FAIL(p->err, KEEL_ERROR_FORMAT, remedy_for_truncated(p->shard->path),
                    "the file is truncated: found %zu bytes, expected %zu", p->file_size,
                    padded_end);
    size_t count = p->shard->tensor_count;
    bool end_is_known = count == 0 || p->extents[count - 1].tensor->bytes > 0;
    if (!end_is_known || !p->shard->map.data) return KEEL_OK;
    if (another_file_starts_at(map, end) || another_file_starts_at(map, padded_end))
        return FAIL(p->err, KEEL_ERROR_FORMAT,
                    "keep the shards apart in one folder, under their own names, and give any one",
                    "this is several GGUF files or shards joined with cat: the first has %zu bytes",
                    another_file_starts_at(map, end) ? end : padded_end);
    if (map.size > padded_end)
        log_line(LOG_WARNING, "%s has %zu bytes after its contents: it may be damaged",
                 p->shard->path, map.size - padded_end);
    return KEEL_OK;
}

static keel_status parse(parser *p) {
    TRY(read_header(p));
    size_t alignment, data_bytes;
    TRY(read_alignment(p, &alignment));
    TRY(check_extents(p, alignment, &data_bytes));
    size_t start = round_up(p->at, alignment), end = data_bytes ? start + data_bytes : p->at;
    TRY(check_tail(p, end, round_up(end, alignment)));
    for (size_t i = 0; p->shard->map.data && i < p->shard->tensor_count; i++)
        p->extents[i].tensor->data = p->shard->map.data + start + p->extents[i].offset;
    return KEEL_OK;
}

static void free_tables(gguf_shard *shard) {
    name_map_free(&shard->keys);
    mem_free(shard->tensors);
    mem_free(shard->values);
    shard->keys = (name_map){0};
    shard->tensors = NULL;
    shard->values = NULL;
}

/* A header does not give its size, so this parses ever longer starts of the file. */
static keel_status read_from(const gguf_source *source, gguf_shard *shard, keel_error *err) {
    for (size_t wanted = 1;;) {
        parser p = {.shard = shard, .err = err};
        TRY(source->read(source->user, shard->path, wanted, &shard->header, &p.file_size, err));
        p.bytes = (file_map){(const uint8_t *)shard->header.data, shard->header.size};
        keel_status status = parse(&p);
        mem_free(p.extents);
        if (!p.wanted) {
            if (status != KEEL_OK) error_prefix(err, "%s", shard->path);
            return status;
        }
        wanted = p.wanted;
        free_tables(shard);
    }
}

keel_status shard_open(const char *path, gguf_file *set, gguf_shard *shard, keel_error *err) {
    shard->path = mem_strdup(path);
    if (!shard->path) return FAIL_MEMORY(err, path);
    if (set->source) return read_from(set->source, shard, err);
    keel_status status = KEEL_ERROR_FORMAT;
    if (file_is_folder(path)) {
        explain_folder(path, err);
    } else {
        TRY(file_map_open(path, &shard->map, err));
        if (!file_watch_add(&set->watch, path, shard->map)) return FAIL_MEMORY(err, path);
        parser p = {shard, shard->map, shard->map.size, .err = err};
        status = parse(&p);
        mem_free(p.extents);
    }
    if (status != KEEL_OK) error_prefix(err, "%s", path);
    return status;
}

void shard_close(gguf_shard *shard) {
    free_tables(shard);
    strbuf_free(&shard->header);
    file_map_close(&shard->map);
    mem_free(shard->path);
}
