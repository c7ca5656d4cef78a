/* Shares a model's layers among GPUs: a function of sizes alone. As in llama.cpp, the output counts
 * as a last layer, the GPUs take the last layers, and they take them in their own order. */
#pragma once

#include "runtime/options.h"

typedef struct {
    uint64_t bytes;   /* its weights and KV cache */
    uint64_t experts; /* the part of that which may stay on the CPU */
} layer_size;

typedef struct {
    uint64_t room;
    uint64_t buffers; /* what it needs besides, if it has any layer */
    bool in_host;     /* its memory is the host's, past the dedicated part */
    uint64_t dedicated;
    uint64_t pinned; /* what it holds whichever layers it gets */
} gpu_room;

typedef struct {
    layer_size layers[MAX_LAYERS + 1];
    size_t layer_count;
    uint64_t embedding;
    bool tied; /* the output layer has the embedding too */
    gpu_room gpus[MAX_GPUS];
    size_t gpu_count; /* at least 1 */
    uint64_t host_room, host_pinned;
    bool spread; /* use every GPU, in proportion to its room, rather than as few as will do */
} fit_problem;

/* {0} is the CPU alone. */
typedef struct {
    size_t layers[MAX_GPUS];
    size_t cpu_experts; /* the experts of so many of the model's first layers stay on the CPU */
    bool embedding;     /* it lies with the first layer, and not on the CPU */
    size_t expert_slots[MAX_GPUS]; /* in each layer whose experts the GPU caches */
} offload;

size_t offload_layers(const offload *share);

/* Gives the GPUs the layers that are asked for, or else as much as fits, but at least one layer.
 * False if that does not fit. */
bool fit_layers(const fit_problem *problem, const offload_options *asked, offload *share);
