/* What makes a checkpoint an embedding model or a reranker: sentence-transformers' pooling and
 * dense layers, or a classifier. */
#pragma once

#include "hub/convert/config.h"
#include "hub/convert/safetensors.h"
#include "hub/convert/stream.h"

#define MODULES_FILE "modules.json"

enum { MAX_DENSE_MODULES = 2 };

/* Start from {0}, and close it even after a failure. It outlives the plan's use. */
typedef struct {
    safetensors dense[MAX_DENSE_MODULES];
    size_t dense_count;
} embedding_parts;

/* Whether a repository's file belongs to one of sentence-transformers' modules. */
bool embedding_reads_file(const char *name);

/* Adds the keys and plans the head's tensors. For a model that writes text it does nothing. */
keel_status embedding_convert(const conversion *job, const checkpoint_config *config,
                              safetensors *stored, embedding_parts *parts, tensor_plan *plan,
                              keel_error *err);
void embedding_parts_close(embedding_parts *parts);
