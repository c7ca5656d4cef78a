/* Private to this folder: one mapped file, and the set that they make. */
#pragma once

#include "base/name_map.h"
#include "gguf/gguf.h"
#include "os/file_watch.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_ALIGNMENT_KEY "general.alignment"
enum { GGUF_DEFAULT_ALIGNMENT = 32 };

typedef struct {
    char *path;
    file_map map;
    strbuf header; /* from a source, in place of the map */
    uint32_t version;
    gguf_value *values;
    gguf_tensor *tensors;
    size_t value_count, tensor_count;
    name_map keys;
} gguf_shard;

struct gguf_file {
    const char *path;
    const gguf_source *source; /* while it is being opened */
    file_watch *watch;         /* over the shards that are mapped */
    gguf_shard *shards;
    gguf_tensor *tensors; /* of all shards */
    size_t shard_count, tensor_count;
    name_map tensor_names;
    char **kept; /* what edits have allocated */
    size_t kept_count, kept_capacity;
    bool edit_failed;
};

/* Start from {0}, and close it whether or not this succeeds. It is read from the set's source if
 * there is one, and otherwise mapped and added to the set's watch. */
keel_status shard_open(const char *path, gguf_file *set, gguf_shard *shard, keel_error *err);
void shard_close(gguf_shard *shard);

/* A view through which the getters read one shard's keys. */
static inline gguf_file shard_alone(gguf_shard *shard) {
    return (gguf_file){.path = shard->path, .shards = shard, .shard_count = 1};
}

/* The bytes of one item; for a string, of its length. 0 for an array or an unknown kind. */
size_t gguf_kind_size(uint32_t kind);

/* Fills weights and bytes from the type and dims. False if no tensor can have that shape. */
bool gguf_measure_tensor(gguf_tensor *tensor);

keel_status translate_ollamas_names(gguf_file *file, keel_error *err);

/* Fills `err` for a path that holds no GGUF file: what it holds, and what to do. */
void explain_foreign_file(const char *path, slice contents, keel_error *err);
void explain_folder(const char *path, keel_error *err);

/* What to do about a file that ends too soon. */
const char *remedy_for_truncated(const char *path);
