#include "music/acestep/flow.h"

#include <math.h>

#include "base/alloc.h"
#include "music/acestep/solver.h"

#define STAGE "diffusion"

/* Of adaptive projected guidance. */
#define MOMENTUM (-0.75f)
#define LONGEST_PUSH 2.5

/* Starts at the time that is nearest to the noise that is asked for. */
static void drop_first_steps(ace_flow_settings *flow) {
    float noise = 1 - flow->closeness;
    size_t first = 0;
    while (first + 1 < flow->steps &&
           fabsf(flow->times[first + 1] - noise) < fabsf(flow->times[first] - noise))
        first++;
    flow->steps -= first;
    memmove(flow->times, flow->times + first, flow->steps * sizeof *flow->times);
}

void ace_flow_settle(ace_flow_settings *flow, bool is_turbo) {
    if (is_turbo && flow->guidance > 1)
        log_line(LOG_WARNING,
                 "a turbo model has its guidance built in, so guidance_scale is unused");
    if (is_turbo || flow->guidance == 0) flow->guidance = 1;
    if (flow->time_count) {
        flow->steps = flow->time_count - 1;
    } else {
        if (!flow->steps) flow->steps = is_turbo ? 8 : 50;
        if (flow->shift == 0) flow->shift = is_turbo ? 3 : 1;
        for (size_t i = 0; i < flow->steps; i++) {
            float even = 1 - (float)i / (float)flow->steps;
            flow->times[i] = flow->shift * even / (1 + (flow->shift - 1) * even);
        }
    }
    if (flow->closeness > 0) drop_first_steps(flow);
    flow->times[flow->steps] = 0;
}

/* Each is [frames][channels]. */
typedef struct {
    float *velocity, *unconditioned, *push;
} flow_arrays;

/* The push is the difference between the branches, with momentum. Over one channel's frames, its
 * length is limited and the part along the velocity is removed. */
static void guide_channel(flow_arrays a, size_t first, size_t end, size_t stride, float guidance) {
    double push_squared = 0, velocity_squared = 0, along = 0;
    for (size_t i = first; i < end; i += stride) {
        a.push[i] = a.velocity[i] - a.unconditioned[i] + MOMENTUM * a.push[i];
        push_squared += (double)a.push[i] * a.push[i];
        velocity_squared += (double)a.velocity[i] * a.velocity[i];
        along += (double)a.push[i] * a.velocity[i];
    }
    double scale = (guidance - 1) * LONGEST_PUSH / fmax(sqrt(push_squared), LONGEST_PUSH);
    along /= fmax(velocity_squared, 1e-24);
    for (size_t i = first; i < end; i += stride)
        a.velocity[i] += (float)(scale * (a.push[i] - along * a.velocity[i]));
}

static keel_status find_velocity(ace_transformer *t, const ace_moment *moment, float guidance,
                                 flow_arrays a, keel_error *err) {
    TRY(ace_transformer_run(t, moment, ACE_CONDITIONED, a.velocity, err));
    if (guidance == 1) return KEEL_OK;
    TRY(ace_transformer_run(t, moment, ACE_UNCONDITIONED, a.unconditioned, err));
    size_t channels = t->config->channels;
    for (size_t c = 0; c < channels; c++)
        guide_channel(a, c, moment->frames * channels, channels, guidance);
    return KEEL_OK;
}

keel_status ace_flow(ace_transformer *t, const ace_flow_settings *flow, const music_job *job,
                     ace_flow_inputs inputs, float *latents, keel_error *err) {
    size_t count = inputs.frames * t->config->channels;
    float *all = NEW_ARRAY(float, ACE_FLOW_ARRAYS *count);
    if (!all) return FAIL_MEMORY(err, "the latent frames");
    flow_arrays a = {all, all + count, all + 2 * count};
    ace_solver solver = {.flow = flow,
                         .seed = inputs.seed,
                         .count = count,
                         .channels = t->config->channels,
                         .latents = latents,
                         .last = all + 3 * count,
                         .before_last = all + 4 * count};
    ace_solver_start(&solver, inputs.source);
    keel_status status = music_progress(job, STAGE, 0, flow->steps, err);
    size_t sketched = ace_sketched_steps(flow);
    for (size_t step = 0; status == KEEL_OK && step < flow->steps; step++) {
        ace_direction told = step < sketched ? inputs.sketched : inputs.free;
        if (step == 0 || step == sketched)
            status = ace_transformer_condition(t, told.condition, told.condition_rows, err);
        ace_moment moment = {.sketch = told.sketch,
                             .latents = latents,
                             .frames = inputs.frames,
                             .time = flow->times[step],
                             .span = inputs.span};
        if (status == KEEL_OK) status = find_velocity(t, &moment, flow->guidance, a, err);
        if (status != KEEL_OK) break;
        ace_solver_step(&solver, step, a.velocity);
        status = music_progress(job, STAGE, step + 1, flow->steps, err);
    }
    for (size_t i = 0; i < count; i++)
        latents[i] = latents[i] * flow->latent_rescale + flow->latent_shift;
    mem_free(all);
    return status;
}
