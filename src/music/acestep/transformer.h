/* The diffusion transformer: from noisy latents at a time between 1 and 0, their velocity. */
#pragma once

#include "music/acestep/config.h"
#include "music/acestep/lora.h"

/* A frame goes in as its sketch, a mask and its latents. */
enum { ACE_INPUT_PARTS = 3, ACE_TIME_FEATURES = 256 };

/* Guidance compares the song's condition with a learned one that says nothing. */
typedef enum { ACE_CONDITIONED, ACE_UNCONDITIONED } ace_branch;

/* The most that one pass holds. */
typedef struct {
    size_t takes, frames; /* of each take */
    size_t all_frames;    /* of the takes together, in whole patches; at least `frames` */
    size_t conditions, condition_rows;
} ace_pass_size;

typedef struct {
    runner *run; /* finished: the caller places, loads and frees it */
    size_t condition_width;
    ace_pass_size most;

    const ace_config *config;
    symbol_id patch_rows, condition_rows;
    token_layout layout, condition_layout;
    value_id patches, time, branch, condition, velocity;
} ace_transformer;

/* `tuning` may be NULL, and outlives the transformer. */
keel_status ace_transformer_create(const ace_config *config, const lora *tuning, ace_pass_size most,
                                   ace_transformer *t, keel_error *err);

typedef struct {
    const float *states;
    size_t rows;
} ace_condition_states;

/* Stores the keys and values of these, and of the unconditioned branch, for the steps to come. */
keel_status ace_transformer_condition(ace_transformer *t, const ace_condition_states *conditions,
                                      size_t count, keel_error *err);

/* One take's part of a pass. `sketch`, `latents` and each velocity are [frames][channels]. */
typedef struct {
    const float *sketch, *latents;
    size_t frames;
    size_t condition;     /* its place among those that were stored */
    const ace_span *span; /* the frames that are asked for, or NULL for all */
    float *velocities[2]; /* by branch */
} ace_moment;

keel_status ace_transformer_run(ace_transformer *t, const ace_moment *moments, size_t count,
                                float time, ace_branch branch, keel_error *err);
