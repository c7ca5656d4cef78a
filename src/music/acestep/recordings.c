#include "music/acestep/recordings.h"

#include <math.h>

#include "base/alloc.h"
#include "music/acestep/brief.h"

/* The authors take the timbre from a recording's start, from a third of the way in, and its end. */
enum { TIMBRE_PIECES = 3, PIECE_FRAMES = ACE_TIMBRE_FRAMES / TIMBRE_PIECES };

static keel_status check_latents(const ace_recordings *r, slice bytes, const char *role,
                                 keel_error *err) {
    size_t frame_bytes = r->encoder.channels * sizeof(float);
    size_t most = (size_t)ACE_MAX_SECONDS * r->sample_rate / r->encoder.frame_samples;
    if (bytes.size > most * frame_bytes)
        return FAIL(err, KEEL_ERROR_LIMIT, "cut them shorter",
                    "the latents of %s have more than %zu frames", role, most);
    bool is_valid = bytes.size && bytes.size % frame_bytes == 0;
    for (size_t at = 0; is_valid && at < bytes.size; at += sizeof(float)) {
        float value;
        memcpy(&value, bytes.data + at, sizeof value);
        is_valid = isfinite(value);
    }
    if (is_valid) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "give the audio in their place",
                "the latents of %s are not whole frames of %zu finite floats", role,
                r->encoder.channels);
}

static keel_status open_recording(const ace_recordings *r, const music_sound *given,
                                  const char *role, ace_recording *opened, keel_error *err) {
    if (given->latents.data) {
        TRY(check_latents(r, given->latents, role, err));
        opened->latents = given->latents.data;
        opened->samples =
            given->latents.size / sizeof(float) / r->encoder.channels * r->encoder.frame_samples;
        return KEEL_OK;
    }
    sound_order order = {.name = given->path ? given->path : role,
                         .bytes = given->bytes,
                         .rate = r->sample_rate,
                         .most_seconds = ACE_MAX_SECONDS};
    TRY(sound_open(order, &opened->sound, err));
    opened->samples = sound_frames(opened->sound);
    return KEEL_OK;
}

keel_status ace_recordings_open(ace_recordings *r, const ace_listening *asked, keel_error *err) {
    if (!asked->source && !asked->reference) return KEEL_OK;
    vae_encoder *encoder = &r->encoder;
    TRY(ace_read_sample_rate(asked->vae, &r->sample_rate, err));
    TRY(vae_encoder_create(asked->vae, 0, encoder, err));
    if (asked->transformer) {
        TRY(ace_config_read(asked->transformer, &r->config, err));
        TRY(ace_task_check_model(asked->task, &r->config, err));
        TRY(ace_check_vae(&r->config, asked->vae, encoder->channels, encoder->frame_samples, err));
    }
    if (asked->reference)
        TRY(open_recording(r, asked->reference, "the reference", &r->reference, err));
    if (!asked->source) return KEEL_OK;
    TRY(open_recording(r, asked->source, "the source", &r->source, err));
    TRY(ace_task_canvas(asked->task, r->source.samples, r->sample_rate, encoder->frame_samples,
                        &r->canvas, err));
    if (!asked->wants_codes) return KEEL_OK;
    r->code_count = ceil_div(r->canvas.frames, r->config.frames_per_code);
    return ace_quantizer_create(&r->config, &r->quantizer, err);
}

void ace_recordings_close(ace_recordings *r) {
    sound_close(r->source.sound);
    sound_close(r->reference.sound);
    runner_free(r->encoder.run);
    runner_free(r->quantizer.run);
    mem_free(r->latents);
    mem_free(r->timbre);
    mem_free(r->codes);
}

/* Silence fills up the last code. */
static size_t source_frames(const ace_recordings *r) {
    return MAX(r->canvas.frames, r->code_count * r->config.frames_per_code);
}

size_t ace_recordings_floats(const ace_recordings *r) {
    return (source_frames(r) + ACE_TIMBRE_FRAMES) * r->encoder.channels + r->code_count;
}

static bool runs_encoder(const ace_recordings *r) {
    return r->source.sound || r->reference.sound;
}

static size_t timbre_sample_floats(const ace_recordings *r) {
    return r->reference.sound ? ACE_TIMBRE_FRAMES * r->encoder.frame_samples * AUDIO_CHANNELS : 0;
}

keel_status ace_recordings_plan(ace_recordings *r, const music_job *job, keel_error *err) {
    size_t held = ace_recordings_floats(r);
    if (runs_encoder(r))
        TRY(ace_plan_stage(job, "VAE encoder", r->encoder.run,
                           held + timbre_sample_floats(r) + vae_encoder_host_floats(&r->encoder),
                           err));
    if (!r->quantizer.run) return KEEL_OK;
    return ace_plan_stage(job, "audio tokenizer", r->quantizer.run, held, err);
}

/* The source */

keel_status ace_read_canvas(const ace_recordings *r, size_t first, size_t count, float *samples,
                            keel_error *err) {
    size_t lead = r->canvas.lead * r->encoder.frame_samples;
    size_t silent = first < lead ? MIN(lead - first, count) : 0;
    memset(samples, 0, silent * AUDIO_CHANNELS * sizeof *samples);
    if (silent == count) return KEEL_OK;
    return sound_read(r->source.sound, first + silent - lead, count - silent,
                      samples + silent * AUDIO_CHANNELS, err);
}

static keel_status read_canvas(void *r, size_t first, size_t count, float *samples,
                               keel_error *err) {
    return ace_read_canvas(r, first, count, samples, err);
}

static keel_status hear_source(ace_recordings *r, const music_job *job, keel_error *err) {
    size_t channels = r->encoder.channels, filled = r->canvas.frames;
    r->latents = NEW_ARRAY(float, source_frames(r) * channels);
    if (!r->latents) return FAIL_MEMORY(err, "the source's latents");
    if (r->source.sound) {
        TRY(vae_encode(&r->encoder, (sample_source){.read = read_canvas, .user = r}, filled,
                       r->latents, job->order->progress, err));
    } else {
        size_t lead = r->canvas.lead, own = r->source.samples / r->encoder.frame_samples;
        TRY(ace_fill_silence(&r->config, 0, lead, r->latents, err));
        memcpy(r->latents + lead * channels, r->source.latents, own * channels * sizeof(float));
        filled = lead + own;
    }
    return ace_fill_silence(&r->config, 0, source_frames(r) - filled,
                            r->latents + filled * channels, err);
}

static keel_status find_codes(ace_recordings *r, const music_job *job, keel_error *err) {
    r->codes = NEW_ARRAY(int32_t, r->code_count);
    if (!r->codes) return FAIL_MEMORY(err, "the audio codes");
    TRY(music_load(job, r->quantizer.run, err));
    TRY(ace_quantize(&r->quantizer, r->latents, r->code_count, r->codes, NULL, job, err));
    runner_unload(r->quantizer.run);
    return KEEL_OK;
}

/* The reference */

/* Gathers the pieces, in rows of samples or of latents. A short recording is looped. */
static keel_status gather_timbre(const ace_recordings *r, float *rows, keel_error *err) {
    const ace_recording *from = &r->reference;
    size_t width = from->sound ? AUDIO_CHANNELS : r->encoder.channels;
    size_t frame_rows = from->sound ? r->encoder.frame_samples : 1;
    size_t own = from->samples / (r->encoder.frame_samples / frame_rows);
    size_t size = PIECE_FRAMES * frame_rows, looped = ceil_div(TIMBRE_PIECES * size, own) * own;
    const size_t starts[TIMBRE_PIECES] = {0, looped / TIMBRE_PIECES, looped - size};
    for (size_t piece = 0; piece < TIMBRE_PIECES; piece++, rows += size * width) {
        for (size_t done = 0, count; done < MIN(size, own); done += count) {
            size_t first = (starts[piece] + done) % own;
            count = MIN(MIN(size, own) - done, own - first);
            if (from->sound)
                TRY(sound_read(from->sound, first, count, rows + done * width, err));
            else
                memcpy(rows + done * width, from->latents + first * width * sizeof *rows,
                       count * width * sizeof *rows);
        }
        for (size_t i = own * width; i < size * width; i++) rows[i] = rows[i - own * width];
    }
    return KEEL_OK;
}

static keel_status read_memory(void *all, size_t first, size_t count, float *samples,
                               keel_error *err) {
    (void)err;
    memcpy(samples, (float *)all + first * AUDIO_CHANNELS, count * AUDIO_CHANNELS * sizeof(float));
    return KEEL_OK;
}

static keel_status hear_reference(ace_recordings *r, const music_job *job, keel_error *err) {
    r->timbre = NEW_ARRAY(float, ACE_TIMBRE_FRAMES * r->encoder.channels);
    if (!r->timbre) return FAIL_MEMORY(err, "the timbre");
    if (!r->reference.sound) return gather_timbre(r, r->timbre, err);
    float *samples = NEW_ARRAY(float, timbre_sample_floats(r));
    keel_status status = samples ? gather_timbre(r, samples, err) : FAIL_MEMORY(err, "the timbre");
    if (status == KEEL_OK)
        status = vae_encode(&r->encoder, (sample_source){.read = read_memory, .user = samples},
                            ACE_TIMBRE_FRAMES, r->timbre, job->order->progress, err);
    mem_free(samples);
    return status;
}

keel_status ace_recordings_hear(ace_recordings *r, const music_job *job, keel_error *err) {
    if (runs_encoder(r)) TRY(music_load(job, r->encoder.run, err));
    if (r->source.samples) TRY(hear_source(r, job, err));
    if (r->reference.samples) TRY(hear_reference(r, job, err));
    if (runs_encoder(r)) runner_unload(r->encoder.run);
    return r->quantizer.run ? find_codes(r, job, err) : KEEL_OK;
}
