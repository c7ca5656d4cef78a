/* Counts the memory that a model needs on its devices, without loading it, and settles the context
 * and the layers' places against what is free. */
#pragma once

#include "plan/hot_experts.h"
#include "runtime/blueprint.h"

typedef struct {
    char text[160];
} needs_text;

/* "5.0 GiB (weights 4.0 GiB, KV cache 768.0 MiB, buffers 256.0 MiB)" */
needs_text format_needs(const memory_needs *needs);

/* What is free, less a margin. The host's is for what is not counted: page tables, stacks, a
 * tokenizer, a front end. A GPU's is for its driver and the desktop, and a user who leaves keel no
 * choice gets all of it. */
uint64_t memory_available(const device_set *devices, size_t place, bool no_choice);

/* The needs on the CPU alone at options->context, or at the model's own if that is zero, whether or
 * not they fit. */
keel_status memory_count(const model *m, device *cpu, const engine_options *options,
                         memory_needs *needs, keel_error *err);

typedef struct {
    engine_layout layout;
    memory_needs needs;          /* of all devices together */
    memory_needs on[MAX_PLACES]; /* see device_at */
    override_outcome overridden;
    hot_summary hot[MAX_PLACES];    /* the caches of experts */
    uint64_t hot_bytes[MAX_PLACES]; /* what those add to the buffers */
} memory_choice;

/* `caps` is NULL, or gives for each place the most that it may hold, whatever it says is free. A
 * model that cannot usefully run is KEEL_ERROR_MEMORY, with the figures and what would fit. */
keel_status memory_choose(const model *m, const device_set *devices, const engine_options *options,
                          const uint64_t *caps, memory_choice *choice, keel_error *err);
