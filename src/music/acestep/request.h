/* ACE-Step's part of a request, which is acestep.cpp's JSON. */
#pragma once

#include "music/acestep/brief.h"
#include "music/acestep/task.h"

enum { ACE_MAX_STEPS = 100 };

typedef struct {
    float temperature, top_p, guidance;
    int32_t top_k;
    slice negative_prompt;
    ace_lm_mode mode;
    bool rewrites_caption, rewrites_lyrics, writes_codes;
} ace_language_settings;

typedef enum { ACE_EULER, ACE_SDE, ACE_DPM3M, ACE_STORK4 } ace_solver_kind;

typedef enum { ACE_DCW_LOW, ACE_DCW_HIGH, ACE_DCW_DOUBLE, ACE_DCW_PIX } ace_dcw_mode;

typedef struct {
    ace_solver_kind solver;
    size_t steps; /* zero leaves it to the model, as with the next two */
    float guidance, shift;
    size_t time_count; /* if not zero, then these replace `steps` and `shift` */
    float times[ACE_MAX_STEPS + 1];
    float latent_rescale, latent_shift;
    float cover_strength; /* the share of the steps that follow the sketch */
    float closeness;      /* of the first latents to the source's; zero is pure noise */
    ace_dcw_mode dcw_mode;
    float dcw_scaler, dcw_high_scaler;
} ace_flow_settings;

typedef struct {
    ace_brief brief;
    int32_t *codes;    /* NULL unless they were given */
    size_t code_count; /* those given, or those that the duration asks for; else zero */
    bool uncoded;      /* no codes will be written, and code_count is only the length */
    ace_task task;
    ace_language_settings language;
    ace_flow_settings flow;
} ace_request;

/* Start from {0}, and free it even after a failure. It borrows from the fields' JSON. */
keel_status ace_request_read(fields *f, music_goal goal, ace_request *request, keel_error *err);
void ace_request_free(ace_request *request);

/* For a song that follows no codes: a recording takes their place, or no language model runs. */
void ace_request_drop_codes(ace_request *request);

static inline size_t ace_most_codes(const ace_request *request) {
    return request->code_count ? request->code_count : ACE_MAX_SECONDS * ACE_CODES_PER_SECOND;
}

/* What the request calls a field. */
const char *ace_request_name(ace_field field);
