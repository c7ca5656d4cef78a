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

static size_t window_count(const minimax_song *song) {
    return song->frames <= WINDOW_FRAMES ? 1 : ceil_div(song->frames, HOP_FRAMES) - 1;
}

typedef struct {
    size_t first_frame, frames, latents;
    size_t heard_from, heard_to; /* latents */
} window;

static window window_at(const minimax_song *song, size_t index) {
    window w = {.first_frame = index * HOP_FRAMES, .heard_from = index ? CUT_LEFT : 0};
    w.frames = MIN(song->frames - w.first_frame, WINDOW_FRAMES);
    w.latents = latents_of(&song->config.condition, w.frames);
    w.heard_to = w.latents - (index + 1 < window_count(song) ? CUT_RIGHT : 0);
    return w;
}

keel_status check_windows(const minimax_song *song, keel_error *err) {
    size_t hop = latents_of(&song->config.condition, HOP_FRAMES);
    if (hop == SPAN) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use the model's published files",
                "%s: its rates give %zu latents for %d frames, but keel joins windows of %d",
                gguf_path(song->job->files[MINIMAX_CONDITION]), hop, HOP_FRAMES, SPAN);
}

static size_t window_floats(const minimax_song *song) {
    return window_at(song, 0).latents * song->config.flow.channels;
}

size_t latent_floats(const minimax_song *song) {
    return window_count(song) * window_floats(song);
}

size_t sample_count(const minimax_song *song) {
    size_t latents = 0;
    for (size_t i = 0; i < window_count(song); i++)
        latents += window_at(song, i).heard_to - window_at(song, i).heard_from;
    return latents * song->vocoder.frame_samples;
}

/* Flow matching */

typedef struct {
    minimax_song *song;
    float *condition, *shared_condition, *shared_noise, *velocity;
    uint64_t noise_used;
} solver;

static keel_status set_condition(solver *s, window w, bool has_shared, keel_error *err) {
    minimax_song *song = s->song;
    size_t width = song->condition.output_width, bytes = SHARED * width * sizeof(float);
    if (has_shared)
        memcpy(s->shared_condition, s->condition + (window_at(song, 0).latents - SPAN) * width,
               bytes);
    TRY(condition_encode(&song->condition, song->mixed + w.first_frame * song->condition.width,
                         w.frames, s->condition, err));
    if (has_shared) memcpy(s->condition, s->shared_condition, bytes);
    return flow_begin(&song->flow, s->condition, w.latents, err);
}

static keel_status solve_window(solver *s, size_t index, keel_error *err) {
    minimax_song *song = s->song;
    window w = window_at(song, index);
    size_t channels = song->config.flow.channels, count = w.latents * channels;
    size_t shared = index ? SHARED * channels : 0;
    float *x = song->latents + index * window_floats(song);
    const float *settled = index ? x - SPAN * channels : x;
    TRY(set_condition(s, w, index > 0, err));
    noise_fill(song->job->takes->seed, s->noise_used, count, x);
    s->noise_used += count;
    memcpy(s->shared_noise, x, shared * sizeof(float));

    for (size_t step = 0; step < song->steps; step++) {
        float time = (float)step / (float)song->steps;
        float stride = (float)(step + 1) / (float)song->steps - time;
        float noise = (float)(1 - (1 - LAST_NOISE) * time), *v = s->velocity;
        for (size_t i = 0; i < shared; i++) x[i] = noise * s->shared_noise[i] + time * settled[i];
        TRY(flow_velocity(&song->flow, x, time, v, err));
        for (size_t i = 0; song->flow.sequences > 1 && i < count; i++)
            v[i] = guided(v[i], v[count + i], song->flow_guidance);
        for (size_t i = 0; i < count; i++) x[i] += stride * v[i];
        TRY(music_progress(song->job, FLOW_STAGE, index * song->steps + step + 1,
                           window_count(song) * song->steps, err));
    }
    memmove(x, settled, shared * sizeof(float));
    return KEEL_OK;
}

keel_status make_latents(minimax_song *song, keel_error *err) {
    size_t width = song->condition.output_width, windows = window_count(song);
    solver s = {.song = song,
                .condition = NEW_ARRAY(float, window_at(song, 0).latents *width),
                .shared_condition = NEW_ARRAY(float, SHARED *width),
                .shared_noise = NEW_ARRAY(float, SHARED * song->config.flow.channels),
                .velocity = NEW_ARRAY(float, song->flow.sequences *window_floats(song))};
    song->latents = NEW_ARRAY(float, latent_floats(song));
    keel_status status =
        s.condition && s.shared_condition && s.shared_noise && s.velocity && song->latents
            ? music_progress(song->job, FLOW_STAGE, 0, windows * song->steps, err)
            : FAIL_MEMORY(err, "the latents");
    for (size_t i = 0; status == KEEL_OK && i < windows; i++) status = solve_window(&s, i, err);
    mem_free(s.condition);
    mem_free(s.shared_condition);
    mem_free(s.shared_noise);
    mem_free(s.velocity);
    return status;
}

/* Decoding */

keel_status make_audio(minimax_song *song, keel_error *err) {
    size_t windows = window_count(song);
    for (size_t i = 0; i < windows; i++) {
        TRY(music_progress(song->job, VOCODER_STAGE, i, windows, err));
        window w = window_at(song, i);
        latent_span span = {song->latents + i * window_floats(song), w.latents, w.heard_from,
                            w.heard_to};
        TRY(vocoder_decode(&song->vocoder, span, sink_into_audio(song->job->takes->audio),
                           (progress_handler){0}, err));
    }
    return music_progress(song->job, VOCODER_STAGE, windows, windows, err);
}
