#include "music/music.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "music/folder.h"
#include "os/clock.h"
#include "os/file.h"
#include "text/json_values.h"

/* One seed is enough to repeat a song, so the language model's follows the other. */
static keel_status read_seeds(music_job *job, keel_error *err) {
    int64_t seed = field_integer(&job->request, "seed", -1, INT64_MAX, -1);
    int64_t lm_seed = field_integer(&job->request, "lm_seed", -1, INT64_MAX, -1);
    TRY(fields_check(&job->request, err));
    job->seed = seed < 0 ? fresh_bits() % UINT32_MAX : (uint64_t)seed;
    job->lm_seed = lm_seed < 0 ? job->seed : (uint64_t)lm_seed;
    TRY(music_set_field(job, "seed", json_integer((json_int_t)job->seed), err));
    return music_set_field(job, "lm_seed", json_integer((json_int_t)job->lm_seed), err);
}

static audio_format field_format(fields *f) {
    slice name = field_text(f, "output_format");
    for (audio_format format = AUDIO_UNSET; format <= AUDIO_WAV32; format++)
        if (slice_is(name, audio_format_name(format))) return format;
    field_refuse(f, "output_format", "mp3, wav16, wav24 or wav32");
    return AUDIO_UNSET;
}

static audio_settings read_audio_fields(fields *f) {
    audio_settings settings = {.format = field_format(f)};
    const json_t *bitrate = field_value(f, "mp3_bitrate");
    if (bitrate && !is_mp3_bitrate(json_number_value(bitrate)))
        field_refuse(f, "mp3_bitrate",
                     "32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256 or 320");
    settings.mp3_bitrate = (int)field_integer(f, "mp3_bitrate", 32, 320, 128);
    settings.peak_clip = (int)field_integer(f, "peak_clip", 0, MAX_PEAK_CLIP, 10);
    return settings;
}

static audio_format format_of_name(const char *path) {
    const char *dot = strrchr(path, '.');
    return !dot                           ? AUDIO_UNSET
           : strcasecmp(dot, ".mp3") == 0 ? AUDIO_MP3
           : strcasecmp(dot, ".wav") == 0 ? AUDIO_WAV16
                                          : AUDIO_UNSET;
}

/* The output's extension has the last word, so that a file always is what its name says. */
static keel_status settle_format(const music_order *order, audio_format *format, keel_error *err) {
    audio_format named = format_of_name(order->output);
    if (named == AUDIO_UNSET)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give -o a name that ends in .wav or .mp3",
                    "the name %s does not tell the format", order->output);
    audio_format asked = order->format != AUDIO_UNSET ? order->format : *format;
    bool agrees = asked != AUDIO_UNSET && (asked == AUDIO_MP3) == (named == AUDIO_MP3);
    *format = agrees ? asked : named;
    if (agrees || asked == AUDIO_UNSET) return KEEL_OK;
    if (order->format != AUDIO_UNSET)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "change one of them",
                    "--format %s does not suit the name %s", audio_format_name(asked),
                    order->output);
    log_line(LOG_WARNING, "the request's output_format is %s, but %s will be %s, as its name says",
             audio_format_name(asked), order->output, audio_format_name(named));
    return KEEL_OK;
}

static keel_status open_request_output(music_job *job, keel_error *err) {
    const music_order *order = job->order;
    if (order->format != AUDIO_UNSET)
        TRY(music_set_field(job, "output_format", json_string(audio_format_name(order->format)),
                            err));
    if (!order->output) return KEEL_OK;
    if (format_of_name(order->output) != AUDIO_UNSET)
        return FAIL(err, KEEL_ERROR_ARGUMENT,
                    "give -o a name that ends in .json, or leave out --codes-only",
                    "--codes-only writes JSON, which does not suit the name %s", order->output);
    return output_file_check(order->output, order->force, err);
}

static keel_status open_output(music_job *job, keel_error *err) {
    const music_order *order = job->order;
    audio_settings settings = read_audio_fields(&job->request);
    TRY(fields_check(&job->request, err));
    if (order->codes_only) return open_request_output(job, err);
    TRY(settle_format(order, &settings.format, err));
    return audio_create(order->output, order->force, settings, &job->audio, err);
}

static keel_status prepare(music_job *job, keel_error *err) {
    fields *f = &job->request;
    TRY(fields_take(f, json_incref(job->order->request), NULL, err));
    field_not_built(f, "lm_batch_size", "1", "batches of songs");
    field_not_built(f, "synth_batch_size", "1", "batches of songs");
    TRY(read_seeds(job, err));
    TRY(folder_open(job, err));
    if (job->order->no_lm && !job->system->lm_is_optional)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "leave out --no-lm",
                    "%s cannot make a song without its language model", job->system->name);
    TRY(open_output(job, err));
    TRY(job->system->open(job, err));
    TRY(fields_check(f, err));
    const char *name;
    json_t *value;
    json_object_foreach(f->unread, name, value) {
        log_line(LOG_WARNING, "%s has no field '%.100s', so it is ignored", job->system->name,
                 name);
    }
    if (job->lm_seed == job->seed)
        log_line(LOG_INFO, "%s, seed %" PRIu64, job->system->name, job->seed);
    else
        log_line(LOG_INFO, "%s, seed %" PRIu64 ", lm_seed %" PRIu64, job->system->name, job->seed,
                 job->lm_seed);
    return KEEL_OK;
}

keel_status music_open(const music_order *order, music_job **job, keel_error *err) {
    music_job *made = NEW(music_job);
    if (!made) return FAIL_MEMORY(err, "the request");
    made->order = order;
    keel_status status = prepare(made, err);
    if (status == KEEL_OK)
        *job = made;
    else
        music_close(made);
    return status;
}

void music_close(music_job *job) {
    if (!job) return;
    if (job->song) job->system->close(job->song);
    for (size_t i = 0; i < MAX_PARTS; i++) gguf_close(job->files[i]);
    audio_free(job->audio);
    folder_close(job->folder);
    fields_close(&job->request);
    mem_free(job);
}

keel_status music_compose(music_job *job, const device_set *devices, keel_error *err) {
    job->devices = devices;
    TRY(job->system->plan(job, err));
    return job->system->compose(job, err);
}

keel_status music_request_text(const music_job *job, strbuf *text, keel_error *err) {
    json_append(text, job->request.body, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    strbuf_putc(text, '\n');
    return text->failed ? FAIL_MEMORY(err, "the request") : KEEL_OK;
}

keel_status music_save(music_job *job, keel_error *err) {
    for (size_t i = 0; i < MAX_PARTS; i++)
        if (job->files[i]) TRY(gguf_check_unchanged(job->files[i], err));
    if (job->audio) return audio_save(job->audio, job->order->loading, err);
    strbuf text = {0};
    keel_status status = music_request_text(job, &text, err);
    if (status == KEEL_OK)
        status = output_file_write(job->order->output, job->order->force,
                                   &(slice){text.data, text.size}, 1, err);
    strbuf_free(&text);
    return status;
}

double music_seconds(const music_job *job) {
    return job->audio ? audio_seconds(job->audio) : 0;
}
