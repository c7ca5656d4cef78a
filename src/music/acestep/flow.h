/* Flow matching: steps from noise at time 1 to the song's latents at time 0. */
#pragma once

#include "music/acestep/request.h"
#include "music/acestep/transformer.h"
#include "music/system.h"

enum { ACE_FLOW_ARRAYS = 5 }; /* that ace_flow holds, each as large as a pass's latents */

/* Fills in `times` and whatever the request left to the model. A start close to the source leaves
 * out the first steps. */
void ace_flow_settle(ace_flow_settings *flow, bool is_turbo);

/* How many of the steps follow the sketch. */
static inline size_t ace_sketched_steps(const ace_flow_settings *flow) {
    return (size_t)((float)flow->steps * flow->cover_strength);
}

/* What the transformer is told. */
typedef struct {
    ace_condition_states condition;
    const float *sketch; /* [frames][channels], as the latents are */
} ace_direction;

/* Of one take. A song's takes have the same directions. */
typedef struct {
    ace_direction sketched, free; /* for the steps that follow the sketch, and for any others */
    const ace_span *span;         /* as in ace_moment */
    const float *source;          /* as in ace_solver_start */
    size_t frames;
    const music_take *take; /* whose latents are made: it has room for `frames` */
} ace_flow_inputs;

/* What a pass should hold, for the job's takes of up to so many frames. */
ace_pass_size ace_flow_pass_size(const music_job *job, const ace_config *config, size_t frames,
                                 size_t condition_rows);

/* `inputs` has one for each of the job's takes. As many as fit share each pass. */
keel_status ace_flow(ace_transformer *t, const ace_flow_settings *flow, const music_job *job,
                     const ace_flow_inputs *inputs, keel_error *err);
