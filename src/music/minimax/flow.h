/* The flow transformer: the velocity of a window's latents at a time from 0, noise, to 1, music. */
#pragma once

#include "music/minimax/config.h"
#include "runtime/runner.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and unloads it */
    flow_config config;
    size_t sequences; /* 1; or 2, of which the second has no condition */

    /* The rest is its own. A sequence's first row stands for the time. */
    size_t latents; /* in this window */
    token_layout layout;
    symbol_id rows;
    value_id inputs, time, time_picks, time_shares, velocity;
    float *frequencies, *features, *staging, *shares;
} flow_transformer;

/* Start from {0}, and free it even after a failure. */
keel_status flow_create(flow_transformer *f, const gguf_file *file, const flow_config *config,
                        size_t sequences, size_t most_latents, keel_error *err);
void flow_free(flow_transformer *f);

/* Starts a window. `condition` has a row for each latent. */
keel_status flow_begin(flow_transformer *f, const float *condition, size_t latents,
                       keel_error *err);

/* `x` has a row for each latent, and `velocity` takes as many for each sequence. */
keel_status flow_velocity(flow_transformer *f, const float *x, float time, float *velocity,
                          keel_error *err);
