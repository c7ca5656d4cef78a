/* The condition encoder: mixes each frame's hidden states into one row, then projects a window of
 * those rows and stretches it to the latents' rate. */
#pragma once

#include "music/minimax/config.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and unloads it */
    condition_config config;
    size_t width, output_width;
    float shares[MAX_CODEBOOKS]; /* of each codebook's hidden state in the mix */

    /* The rest is its own. */
    symbol_id frames;
    value_id mixed, projected;
    float *staging;
} condition_encoder;

/* Start from {0}, and free it even after a failure. */
keel_status condition_create(condition_encoder *c, const gguf_file *file,
                             const minimax_config *config, size_t most_frames, keel_error *err);
void condition_free(condition_encoder *c);

size_t latents_of(const condition_config *config, size_t frames);

/* Adds a hidden state's share to a frame's row, which starts as zeros. It needs no loading. */
void condition_mix(const condition_encoder *c, size_t book, const float *state, float *mixed);

/* Gives latents_of(frames) rows. */
keel_status condition_encode(condition_encoder *c, const float *mixed, size_t frames,
                             float *condition, keel_error *err);
