/* The diffusion transformer: from noisy latents at a time between 1 and 0, their velocity. */
#pragma once

#include "music/acestep/config.h"
#include "music/acestep/lora.h"

/* A frame goes in as its sketch, a mask and its latents. */
enum { ACE_INPUT_PARTS = 3, ACE_TIME_FEATURES = 256 };

/* Guidance compares the song's condition with a learned one that says nothing. */
typedef enum { ACE_CONDITIONED, ACE_UNCONDITIONED } ace_branch;

typedef struct {
    runner *run; /* finished: the caller places, loads and frees it */
    size_t condition_width;

    const ace_config *config;
    symbol_id patch_rows, condition_rows;
    token_layout layout, condition_layout;
    value_id patches, time, branch, condition, velocity;
} ace_transformer;

/* `tuning` may be NULL, and outlives the transformer. */
keel_status ace_transformer_create(const ace_config *config, const lora *tuning, size_t most_frames,
                                   size_t most_condition_rows, ace_transformer *t, keel_error *err);

/* Stores both branches' keys and values, for all the steps to come. */
keel_status ace_transformer_condition(ace_transformer *t, const float *condition, size_t rows,
                                      keel_error *err);

/* `sketch`, `latents` and `velocity` are each [frames][channels]. */
typedef struct {
    const float *sketch, *latents;
    size_t frames;
    float time;
    const ace_span *span; /* the frames that are asked for, or NULL for all */
} ace_moment;

keel_status ace_transformer_run(ace_transformer *t, const ace_moment *moment, ace_branch branch,
                                float *velocity, keel_error *err);
