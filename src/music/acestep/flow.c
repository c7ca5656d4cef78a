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

/* Beyond these, a pass gains no speed for the memory that it takes. */
enum { FRAMES_IN_PASS = 15000, SONGS_IN_PASS = 4 };

static size_t in_whole_patches(const ace_config *config, size_t frames) {
    return ceil_div(frames, config->patch) * config->patch;
}

ace_pass_size ace_flow_pass_size(const music_job *job, const ace_config *config, size_t frames,
                                 size_t condition_rows) {
    size_t takes = MIN(job->take_count, MAX_TAKES_IN_PASS), each = in_whole_patches(config, frames);
    return (ace_pass_size){.takes = takes,
                           .frames = frames,
                           .all_frames = MAX(each, MIN(takes * each, FRAMES_IN_PASS)),
                           .conditions = MIN(job->song_count, SONGS_IN_PASS),
                           .condition_rows = condition_rows};
}

/* The takes that go through the steps together. */
typedef struct {
    ace_transformer *t;
    const ace_flow_settings *flow;
    const ace_flow_inputs *inputs;
    size_t count;
    flow_arrays arrays[MAX_TAKES_IN_PASS];
    ace_solver solvers[MAX_TAKES_IN_PASS];
    ace_moment moments[MAX_TAKES_IN_PASS];
} group;

static size_t takes_that_fit(const ace_transformer *t, const ace_flow_inputs *inputs, size_t left) {
    size_t count = 0;
    for (size_t frames = 0; count < MIN(left, t->most.takes); count++) {
        frames += in_whole_patches(t->config, inputs[count].frames);
        size_t songs = inputs[count].take->song - inputs->take->song + 1;
        if (frames > t->most.all_frames || songs > t->most.conditions) break;
    }
    return count;
}

static void start(group *g, float *floats) {
    size_t channels = g->t->config->channels;
    for (size_t i = 0; i < g->count; i++) {
        const ace_flow_inputs *own = &g->inputs[i];
        size_t count = own->frames * channels;
        memset(floats, 0, ACE_FLOW_ARRAYS * count * sizeof *floats);
        g->arrays[i] = (flow_arrays){
            .velocity = floats, .unconditioned = floats + count, .push = floats + 2 * count};
        g->solvers[i] = (ace_solver){.flow = g->flow,
                                     .seed = own->take->seed,
                                     .count = count,
                                     .channels = channels,
                                     .latents = own->take->latents,
                                     .last = floats + 3 * count,
                                     .before_last = floats + 4 * count};
        g->moments[i] =
            (ace_moment){.latents = own->take->latents,
                         .frames = own->frames,
                         .condition = own->take->song - g->inputs->take->song,
                         .span = own->span,
                         .velocities = {g->arrays[i].velocity, g->arrays[i].unconditioned}};
        ace_solver_start(&g->solvers[i], own->source);
        floats += ACE_FLOW_ARRAYS * count;
    }
}

static keel_status direct(group *g, bool follows_sketch, keel_error *err) {
    ace_condition_states conditions[SONGS_IN_PASS];
    size_t count = 0;
    for (size_t i = 0; i < g->count; i++) {
        ace_direction told = follows_sketch ? g->inputs[i].sketched : g->inputs[i].free;
        g->moments[i].sketch = told.sketch;
        if (g->moments[i].condition == count) conditions[count++] = told.condition;
    }
    return ace_transformer_condition(g->t, conditions, count, err);
}

static keel_status take_step(group *g, size_t step, keel_error *err) {
    const ace_flow_settings *flow = g->flow;
    size_t sketched = ace_sketched_steps(flow), channels = g->t->config->channels;
    bool is_guided = flow->guidance != 1;
    if (step == 0 || step == sketched) TRY(direct(g, step < sketched, err));
    TRY(ace_transformer_run(g->t, g->moments, g->count, flow->times[step], ACE_CONDITIONED, err));
    if (is_guided)
        TRY(ace_transformer_run(g->t, g->moments, g->count, flow->times[step], ACE_UNCONDITIONED,
                                err));
    for (size_t i = 0; i < g->count; i++) {
        for (size_t c = 0; is_guided && c < channels; c++)
            guide_channel(g->arrays[i], c, g->solvers[i].count, channels, flow->guidance);
        ace_solver_step(&g->solvers[i], step, g->arrays[i].velocity);
    }
    return KEEL_OK;
}

static keel_status run_groups(group *g, const music_job *job, float *floats, keel_error *err) {
    const ace_flow_settings *flow = g->flow;
    size_t done = 0, total = job->take_count * flow->steps;
    TRY(music_progress(job, STAGE, 0, total, err));
    for (size_t left = job->take_count; left; left -= g->count, g->inputs += g->count) {
        g->count = takes_that_fit(g->t, g->inputs, left);
        if (!g->count)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "a take is longer than a pass");
        start(g, floats);
        for (size_t step = 0; step < flow->steps; step++) {
            TRY(take_step(g, step, err));
            done += g->count;
            TRY(music_progress(job, STAGE, done, total, err));
        }
        for (const ace_solver *s = g->solvers; s < g->solvers + g->count; s++)
            for (size_t i = 0; i < s->count; i++)
                s->latents[i] = s->latents[i] * flow->latent_rescale + flow->latent_shift;
    }
    return KEEL_OK;
}

keel_status ace_flow(ace_transformer *t, const ace_flow_settings *flow, const music_job *job,
                     const ace_flow_inputs *inputs, keel_error *err) {
    float *floats = NEW_ARRAY(float, ACE_FLOW_ARRAYS * t->most.all_frames * t->config->channels);
    if (!floats) return FAIL_MEMORY(err, "the latent frames");
    group g = {.t = t, .flow = flow, .inputs = inputs};
    keel_status status = run_groups(&g, job, floats, err);
    mem_free(floats);
    return status;
}
