/* Reads a GGUF file, or the shards of a split one. Opening checks the whole structure, so all that
 * is returned here lies within the mapping, and lasts until gguf_close. Every error names the file.
 */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"

enum {
    GGUF_MAX_KEYS = 65536,
    GGUF_MAX_TENSORS = 1 << 20,
    GGUF_MAX_SHARDS = 4096,
    GGUF_MAX_ARRAY_ITEMS = 1 << 26,
    GGUF_MAX_NAME_BYTES = 65535, /* of a key or a tensor */
    GGUF_MAX_ALIGNMENT = 1 << 24,
    GGUF_MAX_DIMS = 4,
};

#define REMEDY_DAMAGED "the file is damaged: download it again, or convert the model again"

typedef struct gguf_file gguf_file;

/* `path` may name any shard of a split file. One of Ollama's own gets llama.cpp's names. */
keel_status gguf_open(const char *path, gguf_file **file, keel_error *err);
void gguf_close(gguf_file *file); /* NULL does nothing */

/* Where the bytes of files that are not on this machine come from. */
typedef struct {
    /* Appends to `start` until it has the file's first `wanted` bytes, or all of them if there are
     * fewer. It may give more. Sets `size` to the whole file's. */
    keel_status (*read)(void *user, const char *path, size_t wanted, strbuf *start, size_t *size,
                        keel_error *err);
    void *user;
} gguf_source;

/* Reads and checks only the header of each shard. Every tensor's `data` is NULL. */
keel_status gguf_open_headers(const char *path, const gguf_source *source, gguf_file **file,
                              keel_error *err);

/* Fails with KEEL_ERROR_IO, for good, once a shard has been written in place: what was read from it
 * may then be wrong. Replacing one by rename does no harm. Any thread may ask, and it is cheap. */
keel_status gguf_check_unchanged(const gguf_file *file, keel_error *err);

/* Runs `work` between two such checks, whose error comes before its own. If a shard shrinks
 * meanwhile, `work` reads zeros; at any other time, reading past its end raises SIGBUS. */
keel_status gguf_use(const gguf_file *file, keel_status (*work)(void *user, keel_error *err),
                     void *user, keel_error *err);

const char *gguf_path(const gguf_file *file); /* as it was given */
uint32_t gguf_version(const gguf_file *file);
uint64_t gguf_total_bytes(const gguf_file *file); /* of all shards */
size_t gguf_shard_count(const gguf_file *file);
const char *gguf_shard_path(const gguf_file *file, size_t index);

/* Metadata. A split file has its first shard's. */

/* The numbers are GGUF's. */
typedef enum {
    GGUF_U8 = 0,
    GGUF_I8 = 1,
    GGUF_U16 = 2,
    GGUF_I16 = 3,
    GGUF_U32 = 4,
    GGUF_I32 = 5,
    GGUF_F32 = 6,
    GGUF_BOOL = 7,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9, /* only in files: a gguf_value has is_array */
    GGUF_U64 = 10,
    GGUF_I64 = 11,
    GGUF_F64 = 12,
} gguf_kind;

typedef struct {
    slice key;
    gguf_kind kind; /* of each item */
    bool is_array;
    size_t count;        /* 1 unless it is an array */
    const uint8_t *data; /* the items as stored, not aligned */
    size_t bytes;
} gguf_value;

size_t gguf_value_count(const gguf_file *file);
const gguf_value *gguf_value_at(const gguf_file *file, size_t index);
const gguf_value *gguf_find_value(const gguf_file *file, const char *key); /* NULL if absent */

/* A missing key is an error. An integer may be stored in any width, signed or not. A float may be
 * stored as any number, and is never NaN. The bounds are inclusive. */
keel_status gguf_get_uint(const gguf_file *file, const char *key, uint32_t min, uint32_t max,
                          uint32_t *result, keel_error *err);
keel_status gguf_get_float(const gguf_file *file, const char *key, float min, float max,
                           float *result, keel_error *err);
keel_status gguf_get_bool(const gguf_file *file, const char *key, bool *result, keel_error *err);
keel_status gguf_get_string(const gguf_file *file, const char *key, slice *result, keel_error *err);

/* A missing key gives `fallback`, which need not lie within the bounds. */
keel_status gguf_get_uint_or(const gguf_file *file, const char *key, uint32_t min, uint32_t max,
                             uint32_t fallback, uint32_t *result, keel_error *err);
keel_status gguf_get_float_or(const gguf_file *file, const char *key, float min, float max,
                              float fallback, float *result, keel_error *err);
keel_status gguf_get_bool_or(const gguf_file *file, const char *key, bool fallback, bool *result,
                             keel_error *err);
keel_status gguf_get_string_or(const gguf_file *file, const char *key, const char *fallback,
                               slice *result, keel_error *err);

/* Numbers are integers or floats. */
typedef enum { GGUF_INTEGERS, GGUF_NUMBERS, GGUF_BOOLS, GGUF_STRINGS } gguf_items;

/* A missing key is an error: ask gguf_find_value first about an optional array. */
keel_status gguf_get_array(const gguf_file *file, const char *key, gguf_items items,
                           const gguf_value **array, keel_error *err);

/* Item `index` of an array, or item 0 of a single value. The first takes integers and bools, and
 * gives INT64_MAX for anything larger. The second takes floats too. */
int64_t gguf_integer_at(const gguf_value *value, size_t index);
double gguf_number_at(const gguf_value *value, size_t index);

/* Strings vary in size, so they are read in order. Start `*position` at 0, and call at most
 * value->count times. */
slice gguf_next_string(const gguf_value *value, size_t *position);

const char *gguf_kind_name(gguf_kind kind); /* "u32", "string" */

typedef struct {
    char text[80];
} gguf_value_text;

/* One printable line: 4096, 1e-05, true, "llama", "a long string"... or [49152 x string]. */
gguf_value_text gguf_format_value(const gguf_value *value);

/* Tensors, in the order of the shards and of each one's table. */

typedef struct {
    slice name;
    uint32_t type; /* a tensor_type once gguf_check_type has passed it */
    int dim_count;
    size_t dims[GGUF_MAX_DIMS]; /* innermost first; 1 past dim_count */
    size_t weights;             /* the product of dims */
    const uint8_t *data;        /* part of a file_map; aligned to 8 bytes or more */
    size_t bytes;               /* 0 if the type's number is newer than keel */
} gguf_tensor;

size_t gguf_tensor_count(const gguf_file *file);
const gguf_tensor *gguf_tensor_at(const gguf_file *file, size_t index);

/* NULL if absent. It also finds a name that audio.cpp stored as "_audiocpp.N". */
const gguf_tensor *gguf_find_tensor(const gguf_file *file, const char *name);

/* A file opens whatever its types are. Call this before using a tensor's data: it fails with
 * "unsupported type NAME in tensor NAME" unless type_info_of knows the type. */
keel_status gguf_check_type(const gguf_file *file, const gguf_tensor *tensor, keel_error *err);
