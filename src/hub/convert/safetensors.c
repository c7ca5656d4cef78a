#include "hub/convert/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "hub/convert/stream.h"

static const size_t max_offset = (size_t)1 << 53;

struct stored_shard {
    file_map map;
    json_t *header; /* owns the tensors' names */
};

stored_tensor *safetensors_find(const safetensors *stored, const char *name) {
    int32_t index = name_map_get(&stored->by_name, slice_of(name));
    return index < 0 ? NULL : &stored->tensors[index];
}

void safetensors_close(safetensors *stored) {
    for (size_t i = 0; i < stored->shard_count; i++) {
        file_map_close(&stored->shards[i].map);
        json_decref(stored->shards[i].header);
    }
    mem_free(stored->shards);
    mem_free(stored->tensors);
    name_map_free(&stored->by_name);
    *stored = (safetensors){0};
}

static bool read_shape(const json_t *shape, stored_tensor *tensor, size_t *weights) {
    tensor->dim_count = json_array_size(shape);
    if (!json_is_array(shape)) return false;
    *weights = 1;
    for (size_t i = 0; i < tensor->dim_count; i++)
        if (!whole_number(json_array_get(shape, i), max_offset, &tensor->dims[i]) ||
            !checked_mul(*weights, tensor->dims[i], weights))
            return false;
    return *weights <= max_offset;
}

typedef struct {
    size_t begin, end; /* from the end of the header */
    size_t tensor;
} byte_range;

/* Gives what is wrong with the entry, or NULL. */
static const char *read_entry(const json_t *entry, stored_tensor *tensor, byte_range *range) {
    tensor->dtype = json_string_value(member(entry, "dtype"));
    if (!tensor->dtype) return "has no dtype";
    size_t weights;
    _Static_assert(STORED_MAX_DIMS == 8, "the message gives it");
    if (json_array_size(member(entry, "shape")) > STORED_MAX_DIMS)
        return "has more than 8 dimensions";
    if (!read_shape(member(entry, "shape"), tensor, &weights)) return "has an impossible shape";
    const json_t *offsets = member(entry, "data_offsets");
    if (json_array_size(offsets) != 2 ||
        !whole_number(json_array_get(offsets, 0), max_offset, &range->begin) ||
        !whole_number(json_array_get(offsets, 1), max_offset, &range->end) ||
        range->end < range->begin)
        return "has impossible data_offsets";
    tensor->bytes = range->end - range->begin;
    const type_info *type = type_info_named(tensor->dtype);
    tensor->is_float = type && type->scheme.block_weights == 1 && type->type != TYPE_I32;
    if (!tensor->is_float) return NULL;
    tensor->type = type->type;
    return tensor->bytes == weights * type->block_bytes ? NULL : "has a size unlike its shape's";
}

static keel_status add_entries(safetensors *stored, const char *path, json_t *header,
                               byte_range *ranges, keel_error *err) {
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        stored_tensor tensor = {.name = name};
        const char *fault = read_entry(entry, &tensor, ranges);
        if (!fault && safetensors_find(stored, name)) fault = "is in another shard too";
        if (fault)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD, "%s: tensor %.200s %s", path, name,
                        fault);
        if (!RESERVE(stored->tensors, stored->capacity, stored->count + 1) ||
            !name_map_put(&stored->by_name, slice_of(name), (int32_t)stored->count))
            return FAIL_MEMORY(err, path);
        ranges++->tensor = stored->count;
        stored->tensors[stored->count++] = tensor;
    }
    return KEEL_OK;
}

static int compare_ranges(const void *first, const void *second) {
    const byte_range *a = first, *b = second;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static keel_status fail_size(const char *path, size_t found, uint64_t expected, keel_error *err) {
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                "%s is %s: found %zu bytes, expected %" PRIu64, path,
                found < expected ? "truncated" : "longer than its header says", found, expected);
}

/* The format demands that the tensors fill the rest of the file, with no gap and no overlap. */
static keel_status place_tensors(safetensors *stored, const char *path, file_map map,
                                 size_t data_start, byte_range *ranges, size_t count,
                                 keel_error *err) {
    qsort(ranges, count, sizeof *ranges, compare_ranges);
    size_t end = 0;
    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                        "%s: tensor %.200s does not start where the one before it ends", path,
                        stored->tensors[ranges[i].tensor].name);
    if (data_start + end != map.size) return fail_size(path, map.size, data_start + end, err);
    for (size_t i = 0; i < count; i++)
        stored->tensors[ranges[i].tensor].data = map.data + data_start + ranges[i].begin;
    return KEEL_OK;
}

static keel_status read_shard(safetensors *stored, const char *path, struct stored_shard *shard,
                              keel_error *err) {
    uint64_t header_bytes = max_offset;
    file_map map = shard->map;
    if (map.size > sizeof header_bytes && map.data[sizeof header_bytes] == '{')
        memcpy(&header_bytes, map.data, sizeof header_bytes);
    if (header_bytes >= max_offset)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD, "%s is not a safetensors file", path);
    size_t data_start = sizeof header_bytes + header_bytes;
    if (data_start > map.size)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                    "%s is truncated: found %zu bytes, and its header alone takes %zu", path,
                    map.size, data_start);
    slice text = {(const char *)map.data + sizeof header_bytes, header_bytes};
    TRY(parse_json_object(path, text, JSON_REJECT_DUPLICATES, &shard->header, err));
    json_object_del(shard->header, "__metadata__");

    size_t count = json_object_size(shard->header);
    byte_range *ranges = NEW_ARRAY(byte_range, count);
    if (!ranges) return FAIL_MEMORY(err, path);
    keel_status status = add_entries(stored, path, shard->header, ranges, err);
    if (status == KEEL_OK)
        status = place_tensors(stored, path, map, data_start, ranges, count, err);
    mem_free(ranges);
    return status;
}

static keel_status open_shard(const char *folder, const char *name, const char *output,
                              safetensors *stored, keel_error *err) {
    folder_path path = folder_join(folder, name);
    TRY(check_not_output(path.text, output, err));
    if (!RESERVE(stored->shards, stored->shard_capacity, stored->shard_count + 1))
        return FAIL_MEMORY(err, path.text);
    struct stored_shard *shard = &stored->shards[stored->shard_count++];
    *shard = (struct stored_shard){0};
    TRY(folder_map(folder, name, &shard->map, err));
    return read_shard(stored, path.text, shard, err);
}

static keel_status open_listed_shards(const char *folder, const char *output, json_t *weight_map,
                                      name_map *opened, safetensors *stored, keel_error *err) {
    folder_path index = folder_join(folder, SAFETENSORS_INDEX);
    if (json_object_size(weight_map) == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD, "%s has no weight_map", index.text);
    const char *tensor;
    json_t *value;
    json_object_foreach(weight_map, tensor, value) {
        slice file = text_of(value);
        if (name_map_get(opened, file) >= 0) continue;
        if (file.size == 0 || memchr(file.data, '/', file.size) || strlen(file.data) != file.size)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DOWNLOAD,
                        "%s: tensor %.200s is not listed under a plain file name", index.text,
                        tensor);
        if (!folder_has(folder, file.data))
            return FAIL(err, KEEL_ERROR_IO, "download it into the same folder",
                        "the shard %s is missing", folder_join(folder, file.data).text);
        if (!name_map_put(opened, file, 0)) return FAIL_MEMORY(err, index.text);
        TRY(open_shard(folder, file.data, output, stored, err));
    }
    return KEEL_OK;
}

keel_status safetensors_open_file(const char *folder, const char *name, safetensors *stored,
                                  keel_error *err) {
    return open_shard(folder, name, NULL, stored, err);
}

keel_status safetensors_open(const char *folder, const char *output, safetensors *stored,
                             keel_error *err) {
    if (folder_has(folder, SAFETENSORS_FILE))
        return open_shard(folder, SAFETENSORS_FILE, output, stored, err);
    json_t *index;
    TRY(folder_read_json(folder, SAFETENSORS_INDEX, &index, err));
    if (!index)
        return FAIL(err, KEEL_ERROR_IO,
                    "download them; if the model has only PyTorch .bin files, load it in "
                    "transformers and call save_pretrained",
                    "%s has neither " SAFETENSORS_FILE " nor " SAFETENSORS_INDEX, folder);
    name_map opened = {0};
    keel_status status =
        open_listed_shards(folder, output, member(index, "weight_map"), &opened, stored, err);
    name_map_free(&opened);
    json_decref(index);
    return status;
}
