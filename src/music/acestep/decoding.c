#include "music/acestep/decoding.h"

enum { FADE_FRAMES = 1, BLOCK = 2048 };

keel_status ace_decoder_open(ace_decoder *d, const gguf_file *vae, const ace_recordings *heard,
                             const ace_task *task, keel_error *err) {
    *d = (ace_decoder){.heard = heard, .splices = task->has_span && heard->source.sound};
    TRY(vocoder_create(vae, VOCODER_OOBLECK, 0, &d->vae, err));
    TRY(ace_read_sample_rate(vae, &d->sample_rate, err));
    if (!heard->encoder.run) return KEEL_OK;
    TRY(music_check_match(vae, "channels", d->vae.channels, heard->encoder.channels, err));
    return music_check_match(vae, "samples in a frame", d->vae.frame_samples,
                             heard->encoder.frame_samples, err);
}

keel_status ace_decoder_plan(ace_decoder *d, const music_job *job, size_t most_frames,
                             uint64_t held_floats, keel_error *err) {
    bool is_exact = true;
    for (size_t i = 0; d->splices && i < job->take_count; i++)
        is_exact = audio_keep_level(job->takes[i].audio, sound_bits(d->heard->source.sound));
    if (!is_exact)
        log_line(LOG_WARNING, "the output's format changes the samples outside the span; a .wav "
                              "file with no output_format keeps them");
    TRY(ace_plan_stage(job, "VAE", d->vae.run, held_floats + vocoder_host_floats(&d->vae), err));
    return music_expect_audio(job, d->sample_rate, most_frames * d->vae.frame_samples, err);
}

/* One take's audio, as it is written. */
typedef struct {
    const ace_decoder *d;
    audio_file *audio;
    size_t next, end; /* in samples */
} track;

/* How much of a sample is new: all within the span, and less and less in the fades beside it. */
static float new_share(const ace_decoder *d, size_t sample) {
    ace_span span = d->heard->canvas.span;
    double frame = ((double)sample + 0.5) / (double)d->vae.frame_samples;
    double away = MAX((double)span.first - frame, frame - (double)span.end);
    return (float)MIN(1 - away / FADE_FRAMES, 1);
}

/* With NULL for `decoded`, the source's samples go out as they are. */
static keel_status splice(track *t, const float *decoded, size_t count, keel_error *err) {
    float block[BLOCK * AUDIO_CHANNELS];
    for (size_t done = 0, size; done < count; done += size, t->next += size) {
        size = MIN(count - done, BLOCK);
        TRY(ace_read_canvas(t->d->heard, t->next, size, block, err));
        for (size_t i = 0; decoded && i < size * AUDIO_CHANNELS; i++) {
            float share = new_share(t->d, t->next + i / AUDIO_CHANNELS);
            block[i] = share * decoded[done * AUDIO_CHANNELS + i] + (1 - share) * block[i];
        }
        TRY(audio_append(t->audio, block, size, err));
    }
    return KEEL_OK;
}

static keel_status take_tile(void *user, const float *samples, size_t count, keel_error *err) {
    track *t = user;
    count = MIN(count, t->end - t->next);
    if (t->d->splices) return splice(t, samples, count, err);
    t->next += count;
    return audio_append(t->audio, samples, count, err);
}

static keel_status decode_take(ace_decoder *d, const music_job *job, const music_take *take,
                               keel_error *err) {
    const ace_canvas *canvas = &d->heard->canvas;
    size_t frames = take->latent_count / d->vae.channels;
    latent_span span = {.latents = take->latents, .frames = frames, .end = frames};
    track t = {.d = d, .audio = take->audio, .end = canvas->samples ? canvas->samples : SIZE_MAX};
    if (d->splices) {
        span.first = canvas->span.first - MIN(canvas->span.first, FADE_FRAMES);
        span.end = MIN(canvas->span.end + FADE_FRAMES, frames);
        TRY(splice(&t, NULL, span.first * d->vae.frame_samples, err));
    }
    sample_sink sink = {.take = take_tile, .user = &t};
    TRY(vocoder_decode(&d->vae, span, sink, job->order->progress, err));
    return d->splices ? splice(&t, NULL, t.end - t.next, err) : KEEL_OK;
}

keel_status ace_decode(ace_decoder *d, const music_job *job, keel_error *err) {
    TRY(music_load(job, d->vae.run, err));
    for (size_t i = 0; i < job->take_count; i++) TRY(decode_take(d, job, &job->takes[i], err));
    runner_unload(d->vae.run);
    return KEEL_OK;
}
