/* The tensors in a folder's model.safetensors, or in the shards that its index lists. */
#pragma once

#include "base/name_map.h"
#include "hub/convert/folder.h"
#include "quant/types.h"

#define SAFETENSORS_FILE "model.safetensors"
#define SAFETENSORS_INDEX "model.safetensors.index.json"

enum { STORED_MAX_DIMS = 8 };

typedef struct {
    const char *name, *dtype;
    bool is_float; /* F32, F16 or BF16; `type` and the size of the data are known only for these */
    tensor_type type;
    size_t dim_count, dims[STORED_MAX_DIMS]; /* outermost first */
    const uint8_t *data;                     /* part of a file_map, and not aligned */
    size_t bytes;
    bool is_used; /* for the caller */
} stored_tensor;

typedef struct {
    struct stored_shard *shards;
    size_t shard_count, shard_capacity;
    stored_tensor *tensors;
    size_t count, capacity;
    name_map by_name;
} safetensors;

/* Start from {0}, and close it even after a failure. A shard that is the file `output` is refused.
 */
keel_status safetensors_open(const char *folder, const char *output, safetensors *stored,
                             keel_error *err);
keel_status safetensors_open_file(const char *folder, const char *name, safetensors *stored,
                                  keel_error *err);
void safetensors_close(safetensors *stored);

stored_tensor *safetensors_find(const safetensors *stored, const char *name); /* NULL if absent */
