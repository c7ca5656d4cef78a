/* Flow matching: steps from noise at time 1 to the song's latents at time 0. */
#pragma once

#include "music/acestep/request.h"
#include "music/acestep/transformer.h"
#include "music/system.h"

enum { ACE_FLOW_ARRAYS = 5 }; /* that ace_flow holds, each as large as the latents */

/* Fills in `times` and whatever the request left to the model. */
void ace_flow_settle(ace_flow_settings *flow, bool is_turbo);

typedef struct {
    const float *condition;
    size_t condition_rows;
    const float *sketch; /* [frames][channels], as the latents are */
    size_t frames;
    uint64_t seed;
} ace_flow_inputs;

keel_status ace_flow(ace_transformer *t, const ace_flow_settings *flow, const music_job *job,
                     ace_flow_inputs inputs, float *latents, keel_error *err);
