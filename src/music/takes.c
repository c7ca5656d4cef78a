/* A job's takes: their seeds, their requests and their files. */
#include "music/takes.h"

#include <strings.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/tree.h"
#include "text/json_values.h"

enum { MOST_REQUEST_BYTES = 16 * MIB };

/* Formats */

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

/* With its dot. It is the path's end if there is none. */
static const char *extension_of(const char *path) {
    const char *dot = strrchr(base_name(path), '.');
    return dot ? dot : path + strlen(path);
}

static audio_format format_of_name(const char *path) {
    const char *extension = extension_of(path);
    return strcasecmp(extension, ".mp3") == 0   ? AUDIO_MP3
           : strcasecmp(extension, ".wav") == 0 ? AUDIO_WAV16
                                                : AUDIO_UNSET;
}

/* The output's extension has the last word, so that a file always is what its name says. */
static keel_status settle_format(const music_order *order, audio_settings *settings,
                                 keel_error *err) {
    audio_format *format = &settings->format;
    audio_format asked = order->format != AUDIO_UNSET ? order->format : *format;
    *format = asked != AUDIO_UNSET ? asked : AUDIO_MP3;
    if (!order->output) return KEEL_OK;
    audio_format named = format_of_name(order->output);
    if (named == AUDIO_UNSET)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give -o a name that ends in .wav or .mp3",
                    "the name %s does not tell the format", order->output);
    bool agrees = asked != AUDIO_UNSET && (asked == AUDIO_MP3) == (named == AUDIO_MP3);
    *format = agrees ? asked : named;
    settings->may_deepen = !agrees && named == AUDIO_WAV16;
    if (agrees || asked == AUDIO_UNSET) return KEEL_OK;
    if (order->format != AUDIO_UNSET)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "change one of them",
                    "--format %s does not suit the name %s", audio_format_name(asked),
                    order->output);
    log_line(LOG_WARNING, "the request's output_format is %s, but %s will be %s, as its name says",
             audio_format_name(asked), order->output, audio_format_name(named));
    return KEEL_OK;
}

static keel_status read_settings(music_job *job, audio_settings *settings, keel_error *err) {
    const music_order *order = job->order;
    *settings = read_audio_fields(&job->request);
    TRY(fields_check(&job->request, err));
    if (music_makes_audio(job)) return settle_format(order, settings, err);
    if (!order->output || format_of_name(order->output) == AUDIO_UNSET) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT,
                "give -o a name that ends in .json, or leave out --codes-only and --describe",
                "this run writes JSON, which does not suit the name %s", order->output);
}

/* Names */

static bool is_input(const music_order *order, const char *path) {
    for (const char *const *input = order->inputs; input && *input; input++)
        if (file_is_same(*input, path)) return true;
    return false;
}

static void append_stem(strbuf *name, const char *path) {
    strbuf_append(name, path, (size_t)(extension_of(path) - path));
}

/* acestep.cpp's two programs each add a digit to the request's name, even for a single take.
 * minimaxmusic.cpp adds both to the output's, if there are several. */
static keel_status name_take(const music_job *job, music_take *take, bool lm_runs,
                             audio_format format, keel_error *err) {
    const music_order *order = job->order;
    bool is_audio = music_makes_audio(job);
    if (!order->output && !is_audio) return KEEL_OK;
    bool after_request = !order->output && order->request_path &&
                         (job->system->is_two_programs || order->is_one_of_several);
    bool is_numbered = after_request || job->take_count > 1;
    strbuf name = {0};
    append_stem(&name, order->output ? order->output : after_request ? order->request_path : "out");
    if (is_numbered && (lm_runs || !after_request)) strbuf_printf(&name, "%zu", take->song);
    if (is_numbered && is_audio) strbuf_printf(&name, "%zu", take->variation);
    strbuf_puts(&name, order->output         ? extension_of(order->output)
                       : format == AUDIO_MP3 ? ".mp3"
                                             : ".wav");
    take->path = name.data;
    if (name.failed) return FAIL_MEMORY(err, "a path");
    if (!is_input(order, take->path)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_IO, "give -o another path",
                "the output would overwrite the input %s", take->path);
}

/* Whether the file is the request that an earlier run saved beside audio of this name. */
static keel_status is_record_of(const char *path, const char *audio_name, bool *is,
                                keel_error *err) {
    file_facts facts;
    /* A pipe has no size, and reading it would wait. */
    if (!file_examine(path, &facts) || !facts.size) return KEEL_OK;
    strbuf text = {0};
    json_t *record = NULL;
    keel_status status = file_read(path, MOST_REQUEST_BYTES, &text, err);
    if (status == KEEL_OK) status = music_parse_json(path, strbuf_slice(&text), &record, err);
    *is = json_string_is(json_object_get(record, AUDIO_FILE_FIELD), audio_name);
    json_decref(record);
    strbuf_free(&text);
    return status == KEEL_ERROR_MEMORY ? status : KEEL_OK;
}

/* song.json, or else song.1.json and so on: the user did not name this file, so it takes the place
 * of no other, unless that goes with the audio that is being replaced. */
static keel_status name_record(const music_order *order, music_take *take, keel_error *err) {
    strbuf name = {0};
    keel_status status = KEEL_OK;
    bool is_usable = false;
    for (size_t number = 0; status == KEEL_OK && !is_usable; number++) {
        strbuf_truncate(&name, 0);
        append_stem(&name, take->path);
        if (number) strbuf_printf(&name, ".%zu", number);
        strbuf_puts(&name, ".json");
        if (name.failed)
            status = FAIL_MEMORY(err, "a path");
        else if (!file_exists(name.data))
            is_usable = true;
        else if (order->force && !is_input(order, name.data))
            status = is_record_of(name.data, base_name(take->path), &is_usable, err);
    }
    take->request_path = name.data;
    return status;
}

/* Opening */

static keel_status write_request(const music_job *job, music_take *take, keel_error *err) {
    const music_order *order = job->order;
    json_t *request = json_copy(job->request.body);
    json_object_del(request, "lm_batch_size");
    json_object_del(request, AUDIO_FILE_FIELD);
    json_object_del(request, VERSION_FIELD);
    json_object_del(request, NO_LM_FIELD);
    if (order->goal == MUSIC_SONG) json_object_del(request, "synth_batch_size");
    request = with_field(request, "seed", json_integer((json_int_t)take->seed));
    request = with_field(request, "lm_seed", json_integer((json_int_t)take->lm_seed));
    if (order->format != AUDIO_UNSET)
        request =
            with_field(request, "output_format", json_string(audio_format_name(order->format)));
    take->request = request;
    return request ? KEEL_OK : FAIL_MEMORY(err, "the request");
}

static uint64_t seed_after(uint64_t seed, size_t count) {
    return (seed + count) & INT64_MAX;
}

keel_status music_add_takes(music_job *job, bool lm_runs, keel_error *err) {
    const music_order *order = job->order;
    size_t songs = (size_t)field_integer(&job->request, "lm_batch_size", 0, MAX_SONGS, 1);
    size_t variations =
        (size_t)field_integer(&job->request, "synth_batch_size", 0, MAX_VARIATIONS, 1);
    audio_settings settings;
    TRY(read_settings(job, &settings, err));
    bool composes = order->goal == MUSIC_SONG || order->goal == MUSIC_CODES;
    job->song_count = lm_runs && composes ? MAX(songs, 1) : 1;
    job->variations = order->goal == MUSIC_SONG ? MAX(variations, 1) : 1;
    job->takes = NEW_ARRAY(music_take, job->song_count * job->variations);
    if (!job->takes) return FAIL_MEMORY(err, "the takes");
    job->take_count = job->song_count * job->variations;
    for (size_t i = 0; i < job->take_count; i++) {
        music_take *take = &job->takes[i];
        take->song = i / job->variations;
        take->variation = i % job->variations;
        take->seed = seed_after(job->first_seed,
                                take->variation + (job->system->is_two_programs ? take->song : 0));
        take->lm_seed = seed_after(job->first_lm_seed, take->song);
        TRY(write_request(job, take, err));
        TRY(name_take(job, take, lm_runs, settings.format, err));
        if (music_makes_audio(job))
            TRY(audio_create(take->path, order->force, settings, &take->audio, err));
        else if (take->path)
            TRY(output_file_check(take->path, order->force, err));
    }
    return KEEL_OK;
}

void takes_free(music_job *job) {
    for (size_t i = 0; i < job->take_count; i++) {
        music_take *take = &job->takes[i];
        audio_free(take->audio);
        json_decref(take->request);
        mem_free(take->path);
        mem_free(take->request_path);
        mem_free(take->latents);
    }
    mem_free(job->takes);
}

size_t music_take_count(const music_job *job) {
    return job->take_count;
}

const music_take *music_take_at(const music_job *job, size_t index) {
    return &job->takes[index];
}

keel_status music_expect_audio(const music_job *job, uint32_t sample_rate, size_t most_frames,
                               keel_error *err) {
    for (size_t i = 0; i < job->take_count; i++)
        TRY(audio_expect(job->takes[i].audio, sample_rate, most_frames, job->take_count, err));
    return KEEL_OK;
}

/* Saving */

static keel_status append_json(strbuf *text, const json_t *value, keel_error *err) {
    if (value) json_append(text, value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    strbuf_putc(text, '\n');
    return !value || text->failed ? FAIL_MEMORY(err, "the request") : KEEL_OK;
}

keel_status music_request_text(const music_job *job, strbuf *text, keel_error *err) {
    if (job->take_count == 1) return append_json(text, job->takes->request, err);
    json_t *all = json_array();
    for (size_t i = 0; i < job->take_count; i++) json_array_append(all, job->takes[i].request);
    keel_status status =
        append_json(text, json_array_size(all) == job->take_count ? all : NULL, err);
    json_decref(all);
    return status;
}

static keel_status save_json(const char *path, bool force, const json_t *value, keel_error *err) {
    strbuf text = {0};
    keel_status status = append_json(&text, value, err);
    if (status == KEEL_OK)
        status = output_file_write(path, force, &(slice){text.data, text.size}, 1, err);
    strbuf_free(&text);
    return status;
}

static keel_status save_record(const music_order *order, music_take *take, keel_error *err) {
    TRY(name_record(order, take, err));
    json_t *record = with_field(json_copy(take->request), AUDIO_FILE_FIELD,
                                json_text(slice_of(base_name(take->path))));
    record = with_field(record, VERSION_FIELD, json_integer(REQUEST_VERSION));
    keel_status status = save_json(take->request_path, order->force, record, err);
    json_decref(record);
    return status;
}

keel_status take_save(const music_order *order, music_take *take, keel_error *err) {
    if (take->audio) TRY(audio_save(take->audio, order->loading, err));
    if (order->goal == MUSIC_SONG) return save_record(order, take, err);
    if (take->audio || !take->path) return KEEL_OK;
    if (order->goal != MUSIC_ENCODE) return save_json(take->path, order->force, take->request, err);
    slice latents = {(const char *)take->latents, take->latent_count * sizeof(float)};
    return output_file_write(take->path, order->force, &latents, 1, err);
}
