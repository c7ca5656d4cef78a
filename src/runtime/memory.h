/* Counts the memory that a model needs on a device, without loading it. */
#pragma once

#include "backend/backend.h"
#include "model/model.h"
#include "runtime/options.h"

typedef struct {
    size_t context;
    uint64_t weights, kv_cache, buffers; /* bytes */
} memory_needs;

static inline uint64_t memory_total(const memory_needs *needs) {
    return needs->weights + needs->kv_cache + needs->buffers;
}

/* The needs at options->context, or at the model's own if that is zero, whether or not they fit. */
keel_status memory_count(const model *m, device *dev, const engine_options *options,
                         memory_needs *needs, keel_error *err);

typedef struct {
    memory_needs needs;
    bool from_file; /* the weights do not fit beside the rest, and are read from disk as needed */
} memory_choice;

/* Settles the context against the device's free_bytes. A model that cannot usefully run is
 * KEEL_ERROR_MEMORY, with the figures and what would fit. */
keel_status memory_choose(const model *m, device *dev, const engine_options *options,
                          memory_choice *choice, keel_error *err);
