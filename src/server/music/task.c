#include "server/music/task.h"

#include <stdio.h>

#include "base/alloc.h"
#include "os/file.h"
#include "os/private_file.h"
#include "server/music/takes.h"
#include "text/fields.h"
#include "text/json_values.h"

#define JSON_TYPE "application/json"
#define LATENTS_TYPE "application/octet-stream"

keel_status task_create(const workspace *w, uint32_t client, slice key, task **created,
                        keel_error *err) {
    task *t = *created = NEW(task);
    if (!t) return FAIL_MEMORY(err, "the job");
    t->id = fresh_id();
    t->client = client;
    t->folder = format_path("%s/%s", w->work.text, t->id.text);
    t->takes = workspace_takes(w, key);
    keel_status status = private_folder_make(t->folder.text, err);
    if (status != KEEL_OK) hide_folder(w->root, err);
    return status;
}

static bool is_own_file(const task *t, const char *path) {
    return slice_starts_with(slice_of(path), slice_of(t->folder.text));
}

bool task_reads(const task *t, const char *path) {
    for (size_t i = 0; i < INPUTS; i++)
        if (strcmp(t->inputs[i].text, path) == 0) return true;
    return false;
}

void task_retire(task *t, bool has_result) {
    if (!has_result) discard_files_in(t->folder.text);
    for (size_t i = 0; i < INPUTS; i++)
        if (is_own_file(t, t->inputs[i].text)) file_discard(t->inputs[i].text);
    json_decref(t->requests);
    t->requests = NULL;
}

void task_free(task *t) {
    if (!t) return;
    discard_with_files(t->folder.text);
    json_decref(t->requests);
    json_decref(t->facts);
    json_decref(t->kept);
    mem_free(t);
}

path_text task_result(const task *t) {
    return format_path("%s/result", t->folder.text);
}

void task_explain(const task *t, keel_error *err) {
    hide_folder(t->folder.text, err);
    hide_folder(t->takes.text, err);
}

/* One request */

/* Start from {0}, and close it even after a failure. */
typedef struct {
    music_order order;
    path_text output;
    file_map latents[2];
    music_job *job;
} opened_request;

static keel_status open_sound(const task *t, task_input audio, task_input latents, file_map *map,
                              music_sound *sound, keel_error *err) {
    if (*t->inputs[audio].text) sound->path = t->inputs[audio].text;
    if (!*t->inputs[latents].text) return KEEL_OK;
    sound->path = t->inputs[latents].text;
    TRY(file_map_open(sound->path, map, err));
    sound->latents = (slice){(const char *)map->data, map->size};
    return KEEL_OK;
}

/* A take that is kept may be repainted, which MP3 would wear down. */
static const char *extension_for(const task *t, const json_t *request) {
    const json_t *format = json_object_get(request, "output_format");
    bool is_mp3 =
        json_string_length(format) ? json_string_is(format, "mp3") : t->kind != TASK_TAKES;
    return is_mp3 ? "mp3" : "wav";
}

static keel_status open_request(const task *t, const task_setting *setting, json_t *request,
                                opened_request *r, keel_error *err) {
    static const music_goal goals[] = {
        [TASK_LM] = MUSIC_CODES,      [TASK_SYNTH] = MUSIC_SONG,
        [TASK_TAKES] = MUSIC_SONG,    [TASK_ENCODE] = MUSIC_ENCODE,
        [TASK_DECODE] = MUSIC_DECODE, [TASK_UNDERSTAND] = MUSIC_DESCRIBE};
    music_order *order = &r->order;
    *order = setting->order;
    order->request = request;
    order->goal = goals[t->kind];
    order->no_lm = t->kind == TASK_SYNTH && !setting->has_one_route;
    order->force = true;
    r->output = format_path("%s/song.%s", t->folder.text, extension_for(t, request));
    if (order->goal == MUSIC_SONG || order->goal == MUSIC_DECODE) order->output = r->output.text;
    TRY(open_sound(t, SOURCE_AUDIO, SOURCE_LATENTS, &r->latents[0], &order->source, err));
    TRY(open_sound(t, REFERENCE_AUDIO, REFERENCE_LATENTS, &r->latents[1], &order->reference, err));
    return music_open(order, &r->job, err);
}

static void close_request(opened_request *r) {
    music_close(r->job);
    for (size_t i = 0; i < COUNT_OF(r->latents); i++) file_map_close(&r->latents[i]);
}

keel_status task_check(const task *t, const task_setting *setting, keel_error *err) {
    for (size_t i = 0; i < json_array_size(t->requests); i++) {
        opened_request r = {0};
        keel_status status = open_request(t, setting, json_array_get(t->requests, i), &r, err);
        close_request(&r);
        TRY(status);
    }
    return KEEL_OK;
}

/* The result, in acestep.cpp's or minimaxmusic.cpp's form */

typedef struct {
    task *t;
    const task_setting *setting;
    private_file file;
    id_text boundary; /* made after the request, so none of its text can end a part */
    bool has_parts;
} result;

static keel_status put_text(result *out, const char *text, keel_error *err) {
    return private_file_write(&out->file, text, strlen(text), err);
}

static keel_status put(result *out, const char *type, slice body, keel_error *err) {
    if (!out->has_parts) {
        snprintf(out->t->result_type, sizeof out->t->result_type, "%s", type);
        return private_file_write(&out->file, body.data, body.size, err);
    }
    char head[192];
    snprintf(head, sizeof head, "--%s\r\nContent-Type: %s\r\n%s\r\n", out->boundary.text, type,
             strcmp(type, LATENTS_TYPE) == 0 ? "Content-Disposition: form-data; name=\"latent\"\r\n"
                                             : "");
    TRY(put_text(out, head, err));
    TRY(private_file_write(&out->file, body.data, body.size, err));
    return put_text(out, "\r\n", err);
}

static keel_status end_parts(result *out, keel_error *err) {
    char end[48];
    snprintf(end, sizeof end, "--%s--\r\n", out->boundary.text);
    snprintf(out->t->result_type, sizeof out->t->result_type, "multipart/mixed; boundary=%s",
             out->boundary.text);
    return put_text(out, end, err);
}

/* It takes over `value`. */
static keel_status put_json(result *out, json_t *value, keel_error *err) {
    strbuf text = {0};
    json_append(&text, value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(value);
    keel_status status = text.failed ? FAIL_MEMORY(err, "the result")
                                     : put(out, JSON_TYPE, strbuf_slice(&text), err);
    strbuf_free(&text);
    return status;
}

static keel_status put_audio(result *out, const music_take *made, keel_error *err) {
    file_map map;
    TRY(file_map_open(made->path, &map, err));
    keel_status status = put(out, take_media_type(take_format(made->path)),
                             (slice){(const char *)map.data, map.size}, err);
    file_map_close(&map);
    file_discard(made->path);
    return status;
}

static keel_status put_latents(result *out, const music_take *made, keel_error *err) {
    slice bytes = {(const char *)made->latents, made->latent_count * sizeof *made->latents};
    return put(out, LATENTS_TYPE, bytes, err);
}

static json_t *requests_of(const music_job *job) {
    json_t *all = json_array();
    for (size_t i = 0; i < music_take_count(job); i++)
        all = with_item(all, json_incref(music_take_at(job, i)->request));
    return all;
}

static keel_status put_track(result *out, const music_take *made, keel_error *err) {
    if (out->setting->has_one_route) TRY(put_json(out, json_incref(made->request), err));
    TRY(put_audio(out, made, err));
    if (out->setting->has_one_route || out->t->omits_latents) return KEEL_OK;
    return put_latents(out, made, err);
}

static keel_status keep(task *t, const music_take *made, keel_error *err) {
    json_t *facts = with_fields(
        json_pack("{sf sO}", "seconds", audio_seconds(made->audio), "request", made->request),
        json_incref(t->facts));
    id_text id;
    TRY(take_add(t->takes.text, made->path, take_format(made->path), facts, &id, err));
    t->kept = with_item(t->kept ? t->kept : json_array(), json_string(id.text));
    return t->kept ? KEEL_OK : FAIL_MEMORY(err, "the result");
}

static keel_status deliver(result *out, const music_job *job, keel_error *err) {
    const music_take *first = music_take_at(job, 0);
    switch (out->t->kind) {
    case TASK_LM:
        return put_json(out, requests_of(job), err);
    case TASK_UNDERSTAND:
        TRY(put_json(out, requests_of(job), err));
        return put_latents(out, first, err);
    case TASK_ENCODE:
        return put_latents(out, first, err);
    case TASK_DECODE:
        return put_audio(out, first, err);
    case TASK_SYNTH:
        for (size_t i = 0; i < music_take_count(job); i++)
            TRY(put_track(out, music_take_at(job, i), err));
        return KEEL_OK;
    default:
        for (size_t i = 0; i < music_take_count(job); i++)
            TRY(keep(out->t, music_take_at(job, i), err));
        return put_json(out, json_incref(out->t->kept), err);
    }
}

static keel_status run_request(result *out, json_t *request, keel_error *err) {
    opened_request r = {0};
    keel_status status = open_request(out->t, out->setting, request, &r, err);
    if (status == KEEL_OK) status = music_compose(r.job, out->setting->devices, err);
    if (status == KEEL_OK) status = music_save(r.job, err);
    if (status == KEEL_OK) status = deliver(out, r.job, err);
    close_request(&r);
    return status;
}

keel_status task_run(task *t, const task_setting *setting, keel_error *err) {
    result out = {.t = t,
                  .setting = setting,
                  .boundary = fresh_id(),
                  .has_parts = t->kind == TASK_SYNTH || t->kind == TASK_UNDERSTAND};
    path_text path = task_result(t);
    TRY(private_file_create(path.text, &out.file, err));
    keel_status status = KEEL_OK;
    for (size_t i = 0; status == KEEL_OK && i < json_array_size(t->requests); i++)
        status = run_request(&out, json_array_get(t->requests, i), err);
    if (status == KEEL_OK && out.has_parts) status = end_parts(&out, err);
    private_file_close(&out.file);
    return status;
}
