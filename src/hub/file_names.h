/* What the name of a file says of it: its format, its type, its shard, and whether it is a model.
 */
#pragma once

#include "hub/listing.h"
#include "os/tree.h"

bool is_gguf(const char *path);
bool is_safetensors(const char *path);

/* "STEM-00002-of-00003.EXTENSION". A file that is not split is shard 1 of 1. */
typedef struct {
    int stem_size;
    long number, count;
} shard_name;

shard_name read_shard_name(const char *path);
path_text path_of_shard(const char *path, long number);
bool has_all_shards(const hub_listing *listing, const char *path);

/* Whether `tag`, such as Q4_K_M, stands whole in `text`. */
bool has_tag(const char *text, const char *tag);

/* The type in a file's name, such as Q4_K_M. It is empty if there is none. */
slice type_in_name(const char *path);

/* A GGUF file, or its first shard, that is neither a companion nor an importance matrix. */
bool is_model(const char *path);

/* The best one in the model's folder or above it, or NULL. */
hub_file *find_companion(const hub_listing *listing, const char *model_path, companion_kind kind);
