/* The metadata, by key and by type. */
#include <inttypes.h>
#include <stdio.h>

#include "gguf/shard.h"
#include "quant/half.h"

static const struct {
    const char *name;
    size_t size;
    gguf_items items; /* the narrowest class that holds it */
    bool is_signed;
} kinds[] = {
    [GGUF_U8] = {"u8", 1, GGUF_INTEGERS, false},
    [GGUF_I8] = {"i8", 1, GGUF_INTEGERS, true},
    [GGUF_U16] = {"u16", 2, GGUF_INTEGERS, false},
    [GGUF_I16] = {"i16", 2, GGUF_INTEGERS, true},
    [GGUF_U32] = {"u32", 4, GGUF_INTEGERS, false},
    [GGUF_I32] = {"i32", 4, GGUF_INTEGERS, true},
    [GGUF_U64] = {"u64", 8, GGUF_INTEGERS, false},
    [GGUF_I64] = {"i64", 8, GGUF_INTEGERS, true},
    [GGUF_F32] = {"f32", 4, GGUF_NUMBERS, true},
    [GGUF_F64] = {"f64", 8, GGUF_NUMBERS, true},
    [GGUF_BOOL] = {"bool", 1, GGUF_BOOLS, false},
    [GGUF_STRING] = {"string", 8, GGUF_STRINGS, false},
    [GGUF_ARRAY] = {.name = "array"},
};

size_t gguf_kind_size(uint32_t kind) {
    return kind < COUNT_OF(kinds) ? kinds[kind].size : 0;
}

const char *gguf_kind_name(gguf_kind kind) {
    return kinds[kind].name;
}

size_t gguf_value_count(const gguf_file *file) {
    return file->shards[0].value_count;
}

const gguf_value *gguf_value_at(const gguf_file *file, size_t index) {
    return &file->shards[0].values[index];
}

const gguf_value *gguf_find_value(const gguf_file *file, const char *key) {
    int32_t index = name_map_get(&file->shards[0].keys, slice_of(key));
    return index < 0 ? NULL : gguf_value_at(file, (size_t)index);
}

static uint64_t bits_at(const gguf_value *value, size_t index) {
    uint64_t bits = 0;
    memcpy(&bits, value->data + index * kinds[value->kind].size, kinds[value->kind].size);
    return bits;
}

int64_t gguf_integer_at(const gguf_value *value, size_t index) {
    uint64_t bits = bits_at(value, index), sign = UINT64_C(1) << (8 * kinds[value->kind].size - 1);
    return (int64_t)(kinds[value->kind].is_signed ? (bits ^ sign) - sign : MIN(bits, INT64_MAX));
}

double gguf_number_at(const gguf_value *value, size_t index) {
    if (value->kind == GGUF_F32) return float_from_bits((uint32_t)bits_at(value, index));
    if (value->kind != GGUF_F64) return (double)gguf_integer_at(value, index);
    double number;
    memcpy(&number, value->data + index * sizeof number, sizeof number);
    return number;
}

/* The sizes were checked on opening, but the file may have been rewritten since. */
slice gguf_next_string(const gguf_value *value, size_t *position) {
    uint64_t size;
    if (value->bytes - *position < sizeof size) return slice_of("");
    memcpy(&size, value->data + *position, sizeof size);
    *position += sizeof size;
    slice string = {(const char *)value->data + *position, MIN(size, value->bytes - *position)};
    *position += string.size;
    return string;
}

static void format_string(slice string, gguf_value_text *out) {
    size_t shown = MIN(string.size, sizeof out->text - sizeof "\"\"...");
    while (shown > 0 && shown < string.size && (string.data[shown] & 0xc0) == 0x80) shown--;
    snprintf(out->text, sizeof out->text, "\"%.*s\"%s", (int)shown, string.data,
             shown < string.size ? "..." : "");
    make_printable(out->text);
}

gguf_value_text gguf_format_value(const gguf_value *value) {
    gguf_value_text out;
    size_t size = sizeof out.text, position = 0;
    if (value->is_array)
        snprintf(out.text, size, "[%zu x %s]", value->count, gguf_kind_name(value->kind));
    else if (value->kind == GGUF_STRING)
        format_string(gguf_next_string(value, &position), &out);
    else if (value->kind == GGUF_BOOL && bits_at(value, 0) <= 1)
        snprintf(out.text, size, "%s", bits_at(value, 0) ? "true" : "false");
    else if (kinds[value->kind].items == GGUF_NUMBERS)
        snprintf(out.text, size, "%.7g", gguf_number_at(value, 0));
    else if (kinds[value->kind].is_signed)
        snprintf(out.text, size, "%" PRId64, gguf_integer_at(value, 0));
    else
        snprintf(out.text, size, "%" PRIu64, bits_at(value, 0));
    return out;
}

#define FAIL_VALUE(err, file, value, format, ...)                                           \
    FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: key %.*s is %s, but must be " format, \
         (file)->path, SLICE_SHOWN((value)->key), gguf_format_value(value).text, __VA_ARGS__)

static keel_status require(const gguf_file *file, const char *key, gguf_items items, bool is_array,
                           const gguf_value **found, keel_error *err) {
    static const char *const wanted[][2] = {
        [GGUF_INTEGERS] = {"an integer", "an array of integers"},
        [GGUF_NUMBERS] = {"a number", "an array of numbers"},
        [GGUF_BOOLS] = {"true or false", "an array of bools"},
        [GGUF_STRINGS] = {"a string", "an array of strings"},
    };
    const gguf_value *value = gguf_find_value(file, key);
    if (!value)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: key %s is missing", file->path,
                    key);
    gguf_items held = kinds[value->kind].items;
    bool suits = held == items || (held == GGUF_INTEGERS && items == GGUF_NUMBERS);
    if (value->is_array != is_array || (!suits && value->count > 0))
        return FAIL_VALUE(err, file, value, "%s, and is stored as %s", wanted[items][is_array],
                          gguf_kind_name(value->is_array ? GGUF_ARRAY : value->kind));
    *found = value;
    return KEEL_OK;
}

keel_status gguf_get_array(const gguf_file *file, const char *key, gguf_items items,
                           const gguf_value **array, keel_error *err) {
    return require(file, key, items, true, array, err);
}

keel_status gguf_get_uint(const gguf_file *file, const char *key, uint32_t min, uint32_t max,
                          uint32_t *result, keel_error *err) {
    const gguf_value *value;
    TRY(require(file, key, GGUF_INTEGERS, false, &value, err));
    int64_t number = gguf_integer_at(value, 0);
    if (number < min || number > max)
        return FAIL_VALUE(err, file, value, "from %" PRIu32 " to %" PRIu32, min, max);
    *result = (uint32_t)number;
    return KEEL_OK;
}

keel_status gguf_get_float(const gguf_file *file, const char *key, float min, float max,
                           float *result, keel_error *err) {
    const gguf_value *value;
    TRY(require(file, key, GGUF_NUMBERS, false, &value, err));
    double number = gguf_number_at(value, 0);
    if (!(number >= min && number <= max))
        return FAIL_VALUE(err, file, value, "from %g to %g", min, max);
    *result = (float)number;
    return KEEL_OK;
}

keel_status gguf_get_bool(const gguf_file *file, const char *key, bool *result, keel_error *err) {
    const gguf_value *value;
    TRY(require(file, key, GGUF_BOOLS, false, &value, err));
    if (bits_at(value, 0) > 1) return FAIL_VALUE(err, file, value, "%s", "true or false");
    *result = bits_at(value, 0);
    return KEEL_OK;
}

keel_status gguf_get_string(const gguf_file *file, const char *key, slice *result,
                            keel_error *err) {
    const gguf_value *value;
    TRY(require(file, key, GGUF_STRINGS, false, &value, err));
    size_t position = 0;
    *result = gguf_next_string(value, &position);
    return KEEL_OK;
}

keel_status gguf_get_uint_or(const gguf_file *file, const char *key, uint32_t min, uint32_t max,
                             uint32_t fallback, uint32_t *result, keel_error *err) {
    *result = fallback;
    return gguf_find_value(file, key) ? gguf_get_uint(file, key, min, max, result, err) : KEEL_OK;
}

keel_status gguf_get_float_or(const gguf_file *file, const char *key, float min, float max,
                              float fallback, float *result, keel_error *err) {
    *result = fallback;
    return gguf_find_value(file, key) ? gguf_get_float(file, key, min, max, result, err) : KEEL_OK;
}

keel_status gguf_get_bool_or(const gguf_file *file, const char *key, bool fallback, bool *result,
                             keel_error *err) {
    *result = fallback;
    return gguf_find_value(file, key) ? gguf_get_bool(file, key, result, err) : KEEL_OK;
}

keel_status gguf_get_string_or(const gguf_file *file, const char *key, const char *fallback,
                               slice *result, keel_error *err) {
    *result = fallback ? slice_of(fallback) : (slice){0};
    return gguf_find_value(file, key) ? gguf_get_string(file, key, result, err) : KEEL_OK;
}
