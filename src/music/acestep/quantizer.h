/* The audio tokenizer: pools each few latent frames, and rounds the result to an audio code. */
#pragma once

#include "music/acestep/config.h"
#include "music/system.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and frees it */

    const ace_config *config;
    symbol_id rows;
    token_layout layout;
    value_id frames, zeros, shares, digits;
} ace_quantizer;

keel_status ace_quantizer_create(const ace_config *config, ace_quantizer *q, keel_error *err);

/* `frames` is [count * frames_per_code][channels]. Unless it is NULL, `digits` gets each code's
 * digits as they are before rounding: [count][level_count]. */
keel_status ace_quantize(ace_quantizer *q, const float *frames, size_t count, int32_t *codes,
                         float *digits, const music_job *job, keel_error *err);
