/* A job's MiniMax songs on their way through the stages. */
#pragma once

#include "music/language.h"
#include "music/minimax/condition.h"
#include "music/minimax/depth.h"
#include "music/minimax/flow.h"
#include "music/vocoder.h"

enum { MAX_FRAMES = 9000, WINDOW_FRAMES = 200 };

#define LANGUAGE_STAGE "language model" /* with the depth decoder */
#define FLOW_STAGE "flow transformer"
#define VOCODER_STAGE "vocoder"

/* What the first stage makes of one song. */
typedef struct {
    size_t frames;
    /* A frame's codebooks together. One more frame comes first, and is not heard. */
    int32_t *codes;
    float *mixed; /* a row for each frame; NULL if only the codes are wanted */
} minimax_track;

typedef struct {
    music_job *job;
    minimax_config config;

    /* The request */
    token_list prompt;
    size_t steps, top_k;
    float language_guidance, flow_guidance;
    bool replay; /* the codes were given */

    language_model *lm;
    depth_decoder depth;
    condition_encoder condition;
    flow_transformer flow;
    vocoder vocoder;

    size_t most_frames;
    minimax_track tracks[MAX_SONGS];
    float *latents; /* of each take's windows, a whole window apart */
} minimax_song;

/* The tokens that the language model may give: the end, some that it may not, and the codes. */
token_range semantic_head(void);

/* Each runs one stage, whose networks are loaded. */
keel_status make_frames(minimax_song *song, keel_error *err);
keel_status make_latents(minimax_song *song, keel_error *err);
keel_status make_audio(minimax_song *song, keel_error *err);

/* Refuses rates at which the windows would not overlap as the model was taught. */
keel_status check_windows(const minimax_song *song, keel_error *err);

/* At the most */
size_t latent_floats(const minimax_song *song); /* the size of `latents` */
size_t solver_floats(const minimax_song *song); /* what make_latents holds besides */
size_t sample_count(const minimax_song *song);  /* for each side of a take */

static inline size_t takes_in_pass(const minimax_song *song) {
    return MIN(song->job->take_count, MAX_TAKES_IN_PASS);
}
