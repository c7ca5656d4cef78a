/* One MiniMax song on its way through the stages. */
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

    size_t frames; /* the most; and after the first stage, as many as there are */
    int32_t
        *codes;   /* a frame's codebooks together. One more frame comes first, and is not heard. */
    float *mixed; /* a row for each frame; NULL if only the codes are wanted */
    float *latents; /* of each window, a whole window apart */
} minimax_song;

/* The tokens that the language model may give: the end, some that it may not, and the codes. */
token_range semantic_head(void);

/* Each runs one stage, whose networks are loaded. */
keel_status make_frames(minimax_song *song, keel_error *err);
keel_status make_latents(minimax_song *song, keel_error *err);
keel_status make_audio(minimax_song *song, keel_error *err);

/* Refuses rates at which the windows would not overlap as the model was taught. */
keel_status check_windows(const minimax_song *song, keel_error *err);

size_t latent_floats(const minimax_song *song); /* the size of `latents` */
size_t sample_count(const minimax_song *song);  /* for each side */
