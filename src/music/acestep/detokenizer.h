/* Turns each audio code into a few latent frames: a sketch that the diffusion transformer follows.
 */
#pragma once

#include "music/acestep/config.h"
#include "music/system.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and frees it */

    const ace_config *config;
    symbol_id rows;
    token_layout layout;
    value_id digits, frames;
} ace_detokenizer;

keel_status ace_detokenizer_create(const ace_config *config, ace_detokenizer *d, keel_error *err);

/* `frames` is [count * frames_per_code][channels]. */
keel_status ace_detokenize(ace_detokenizer *d, const int32_t *codes, size_t count, float *frames,
                           const music_job *job, keel_error *err);
