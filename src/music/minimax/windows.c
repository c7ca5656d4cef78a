/* The later stages work in windows that overlap by half. Each window starts as the one before it
 * went on, and is heard from the middle of that shared part to the middle of the next. */
#include "base/alloc.h"
#include "music/minimax/draw.h"
#include "music/minimax/song.h"
#include "music/noise.h"

enum { HOP_FRAMES = WINDOW_FRAMES / 2 };

/* In latents. Neighbours have SPAN in common, and the first SHARED of those are made to agree. */
enum { SPAN = 344, SHARED = SPAN / 2, CUT_LEFT = SHARED / 2, CUT_RIGHT = SPAN - CUT_LEFT };

/* How much noise is left in the shared part at time 1. */
static const double LAST_NOISE = 1e-6;

static size_t window_count(size_t frames) {
    return frames <= WINDOW_FRAMES ? 1 : ceil_div(frames, HOP_FRAMES) - 1;
}

typedef struct {
    size_t first_frame, frames, latents;
    size_t heard_from, heard_to; /* latents */
} window;

static window window_at(const minimax_song *song, size_t frames, size_t index) {
    window w = {.first_frame = index * HOP_FRAMES, .heard_from = index ? CUT_LEFT : 0};
    w.frames = MIN(frames - w.first_frame, WINDOW_FRAMES);
    w.latents = latents_of(&song->config.condition, w.frames);
    w.heard_to = w.latents - (index + 1 < window_count(frames) ? CUT_RIGHT : 0);
    return w;
}

keel_status check_windows(const minimax_song *song, keel_error *err) {
    size_t hop = latents_of(&song->config.condition, HOP_FRAMES);
    if (hop == SPAN) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                "%s: its rates give %zu latents for %d frames, but keel joins windows of %d",
                gguf_path(song->job->files[MINIMAX_CONDITION]), hop, HOP_FRAMES, SPAN);
}

static size_t window_latents(const minimax_song *song) {
    return window_at(song, song->most_frames, 0).latents;
}

static size_t window_floats(const minimax_song *song) {
    return window_latents(song) * song->config.flow.channels;
}

static size_t take_floats(const minimax_song *song) {
    return window_count(song->most_frames) * window_floats(song);
}

size_t latent_floats(const minimax_song *song) {
    return song->job->take_count * take_floats(song);
}

static float *latents_at(const minimax_song *song, size_t take, size_t index) {
    return song->latents + take * take_floats(song) + index * window_floats(song);
}

size_t sample_count(const minimax_song *song) {
    size_t latents = 0;
    for (size_t i = 0; i < window_count(song->most_frames); i++) {
        window w = window_at(song, song->most_frames, i);
        latents += w.heard_to - w.heard_from;
    }
    return latents * song->vocoder.frame_samples;
}

static const minimax_track *track_of(const minimax_song *song, size_t take) {
    return &song->tracks[song->job->takes[take].song];
}

/* Flow matching */

/* Of one take. */
typedef struct {
    size_t take;
    float *condition, *shared_condition, *shared_noise, *velocity;
    uint64_t noise_used;
    /* Of this window */
    float *x;
    const float *settled;
    size_t count, shared; /* floats */
} solver;

static size_t own_floats(const minimax_song *song) {
    return (window_latents(song) + SHARED) * song->condition.output_width +
           SHARED * song->config.flow.channels + song->flow.sequences * window_floats(song);
}

size_t solver_floats(const minimax_song *song) {
    return takes_in_pass(song) * own_floats(song);
}

static solver solver_in(const minimax_song *song, size_t take, float *floats) {
    solver s = {.take = take, .condition = floats};
    s.shared_condition = s.condition + window_latents(song) * song->condition.output_width;
    s.shared_noise = s.shared_condition + SHARED * song->condition.output_width;
    s.velocity = s.shared_noise + SHARED * song->config.flow.channels;
    return s;
}

static keel_status start_window(minimax_song *song, solver *s, size_t index, flow_window *part,
                                keel_error *err) {
    const minimax_track *track = track_of(song, s->take);
    window w = window_at(song, track->frames, index);
    size_t width = song->condition.output_width, bytes = SHARED * width * sizeof(float);
    if (index)
        memcpy(s->shared_condition, s->condition + (window_latents(song) - SPAN) * width, bytes);
    TRY(condition_encode(&song->condition, track->mixed + w.first_frame * song->condition.width,
                         w.frames, s->condition, err));
    if (index) memcpy(s->condition, s->shared_condition, bytes);

    size_t channels = song->config.flow.channels;
    s->count = w.latents * channels;
    s->shared = index ? SHARED * channels : 0;
    s->x = latents_at(song, s->take, index);
    s->settled = index ? s->x - SPAN * channels : s->x;
    noise_fill(song->job->takes[s->take].seed, s->noise_used, s->count, s->x);
    s->noise_used += s->count;
    memcpy(s->shared_noise, s->x, s->shared * sizeof(float));
    *part = (flow_window){
        .latents = w.latents, .condition = s->condition, .x = s->x, .velocity = s->velocity};
    return KEEL_OK;
}

static keel_status take_step(minimax_song *song, solver *const *solvers, size_t count, size_t step,
                             keel_error *err) {
    float time = (float)step / (float)song->steps;
    float stride = (float)(step + 1) / (float)song->steps - time;
    float noise = (float)(1 - (1 - LAST_NOISE) * time);
    for (size_t take = 0; take < count; take++) {
        const solver *s = solvers[take];
        for (size_t i = 0; i < s->shared; i++)
            s->x[i] = noise * s->shared_noise[i] + time * s->settled[i];
    }
    TRY(flow_velocity(&song->flow, time, err));
    for (size_t take = 0; take < count; take++) {
        const solver *s = solvers[take];
        float *v = s->velocity;
        for (size_t i = 0; song->flow.sequences > 1 && i < s->count; i++)
            v[i] = guided(v[i], v[s->count + i], song->flow_guidance);
        for (size_t i = 0; i < s->count; i++) s->x[i] += stride * v[i];
    }
    return KEEL_OK;
}

/* A step of each take's every window. */
typedef struct {
    size_t done, total;
} step_count;

static size_t all_windows(const minimax_song *song) {
    size_t windows = 0;
    for (size_t i = 0; i < song->job->take_count; i++)
        windows += window_count(track_of(song, i)->frames);
    return windows;
}

/* The takes go through their windows side by side, and a shorter one drops out early. */
static keel_status solve(minimax_song *song, solver *solvers, size_t count, step_count *steps,
                         keel_error *err) {
    for (size_t index = 0;; index++) {
        solver *going[MAX_TAKES_IN_PASS];
        flow_window parts[MAX_TAKES_IN_PASS];
        size_t left = 0;
        for (solver *s = solvers; s < solvers + count; s++) {
            if (index >= window_count(track_of(song, s->take)->frames)) continue;
            TRY(start_window(song, s, index, &parts[left], err));
            going[left++] = s;
        }
        if (!left) return KEEL_OK;
        TRY(flow_begin(&song->flow, parts, left, err));
        for (size_t step = 0; step < song->steps; step++) {
            TRY(take_step(song, going, left, step, err));
            steps->done += left;
            TRY(music_progress(song->job, FLOW_STAGE, steps->done, steps->total, err));
        }
        for (size_t i = 0; i < left; i++)
            memmove(going[i]->x, going[i]->settled, going[i]->shared * sizeof(float));
    }
}

keel_status make_latents(minimax_song *song, keel_error *err) {
    step_count steps = {.total = all_windows(song) * song->steps};
    float *floats = NEW_ARRAY(float, solver_floats(song));
    song->latents = NEW_ARRAY(float, latent_floats(song));
    keel_status status = floats && song->latents
                             ? music_progress(song->job, FLOW_STAGE, 0, steps.total, err)
                             : FAIL_MEMORY(err, "the latents");
    size_t takes = song->job->take_count;
    for (size_t first = 0; status == KEEL_OK && first < takes; first += MAX_TAKES_IN_PASS) {
        solver solvers[MAX_TAKES_IN_PASS];
        size_t count = MIN(takes - first, MAX_TAKES_IN_PASS);
        for (size_t i = 0; i < count; i++)
            solvers[i] = solver_in(song, first + i, floats + i * own_floats(song));
        status = solve(song, solvers, count, &steps, err);
    }
    mem_free(floats);
    return status;
}

/* Decoding */

keel_status make_audio(minimax_song *song, keel_error *err) {
    size_t done = 0, total = all_windows(song);
    for (size_t take = 0; take < song->job->take_count; take++) {
        size_t frames = track_of(song, take)->frames;
        for (size_t i = 0; i < window_count(frames); i++) {
            TRY(music_progress(song->job, VOCODER_STAGE, done++, total, err));
            window w = window_at(song, frames, i);
            latent_span span = {latents_at(song, take, i), w.latents, w.heard_from, w.heard_to};
            TRY(vocoder_decode(&song->vocoder, span, sink_into_audio(song->job->takes[take].audio),
                               (progress_handler){0}, err));
        }
    }
    return music_progress(song->job, VOCODER_STAGE, total, total, err);
}
