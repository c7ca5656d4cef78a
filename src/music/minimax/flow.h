/* The flow transformer: the velocity of a window's latents at a time from 0, noise, to 1, music. */
#pragma once

#include "music/minimax/config.h"
#include "runtime/runner.h"

/* One take's part of a pass. The arrays have a row for each latent. */
typedef struct {
    size_t latents;
    const float *condition, *x;
    float *velocity; /* as many for each sequence */
} flow_window;

typedef struct {
    runner *run; /* finished: the caller places, loads and unloads it */
    flow_config config;
    size_t sequences; /* of each window: 1; or 2, of which the second has no condition */

    /* The rest is its own. A sequence's first row stands for the time. */
    flow_window windows[MAX_TAKES_IN_PASS];
    size_t window_count;
    token_layout layout;
    symbol_id rows;
    value_id inputs, time, time_picks, time_shares, velocity;
    float *frequencies, *features, *staging, *shares;
} flow_transformer;

/* Start from {0}, and free it even after a failure. */
keel_status flow_create(flow_transformer *f, const gguf_file *file, const flow_config *config,
                        size_t sequences, size_t most_windows, size_t most_latents,
                        keel_error *err);
void flow_free(flow_transformer *f);

/* Starts some windows, and reads their conditions. */
keel_status flow_begin(flow_transformer *f, const flow_window *windows, size_t count,
                       keel_error *err);

/* Reads each window's `x`, and writes its `velocity`. */
keel_status flow_velocity(flow_transformer *f, float time, keel_error *err);
