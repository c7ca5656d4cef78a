/* The routes that list, give, rename, delete and upload takes. */
#include "server/http/guard.h"
#include "server/music/recordings.h"
#include "server/music/submission.h"
#include "server/music/takes.h"
#include "server/routes.h"

keel_status route_music_takes(call *c, keel_error *err) {
    json_t *list;
    TRY(takes_list(takes_of_caller(c).text, &list, err));
    respond_json(c->x, 200, list);
    return KEEL_OK;
}

/* The record lasts until the route returns. */
static keel_status find_take(call *c, const char *id, take *t, keel_error *err) {
    TRY(take_read(takes_of_caller(c).text, id, t, err));
    if (t->record) return call_keep(c, t->record) ? KEEL_OK : FAIL_MEMORY(err, "the take");
    error_set(err, KEEL_ERROR_ARGUMENT, "choose one from /takes", "there is no such take");
    respond_error(c->x, 404, err, NULL);
    return KEEL_ERROR_ARGUMENT;
}

static keel_status respond_with_file(call *c, const char *path, keel_error *err) {
    file_map bytes;
    TRY(file_map_open(path, &bytes, err));
    http_respond_with_map(c->x, take_media_type(take_format(path)), bytes);
    return KEEL_OK;
}

static void release(void *t) {
    task_free(t);
}

static keel_status respond_with_mp3(call *c, const take *found, keel_error *err) {
    studio *in = c->site->studio;
    task *t; /* for its folder */
    uint32_t client = http_caller(c->x);
    keel_status status = task_create(&in->space, client, key_of_client(in->keys, client), &t, err);
    http_on_close(c->x, release, t);
    TRY(status);
    path_text path = format_path("%s/take.mp3", t->folder.text);
    monitor_enter(in->converting);
    status = recording_to_mp3(found->audio_path.text, path.text, err);
    monitor_leave(in->converting);
    if (status != KEEL_OK) task_explain(t, err);
    TRY(status);
    return respond_with_file(c, path.text, err);
}

/* ID, ID/audio or ID/mp3. */
keel_status route_music_take(call *c, keel_error *err) {
    const char *part = strchr(c->operand, '/');
    bool wants_mp3 = part && strcmp(part, "/mp3") == 0;
    slice id = slice_of(c->operand);
    if (wants_mp3 || (part && strcmp(part, "/audio") == 0)) id.size -= strlen(part);
    take t;
    TRY(find_take(c, format_path("%.*s", SLICE_SHOWN(id)).text, &t, err));
    if (part && !file_exists(t.audio_path.text)) {
        refuse(c->x, 404, NULL, "put it back beside its record, or delete the take",
               "the take's file %s is missing", base_name(t.audio_path.text));
        return KEEL_OK;
    }
    if (wants_mp3 && strcmp(t.format, "mp3") != 0) return respond_with_mp3(c, &t, err);
    if (part) return respond_with_file(c, t.audio_path.text, err);
    respond_json(c->x, 200, json_incref(t.record));
    return KEEL_OK;
}

static keel_status delete_take(call *c, const take *t, keel_error *err) {
    if (!jobs_need_file(c->site->studio->jobs, t->audio_path.text)) return take_remove(t, err);
    error_set(err, KEEL_ERROR_ARGUMENT, "wait for that job to end, or cancel it",
              "a job needs this take as its source or its reference");
    respond_error(c->x, 409, err, NULL);
    return KEEL_ERROR_ARGUMENT;
}

static keel_status change_take(call *c, keel_error *err) {
    take t;
    TRY(find_take(c, c->operand, &t, err));
    if (strcmp(http_method(c->x), "DELETE") == 0) return delete_take(c, &t, err);
    slice title = field_text(&c->fields, "title");
    bool is_starred =
        field_flag(&c->fields, "starred", json_is_true(json_object_get(t.record, "starred")));
    if (title.size > MAX_TITLE)
        return FAIL(err, KEEL_ERROR_LIMIT, "shorten it", "the title has more than %d bytes",
                    MAX_TITLE);
    TRY(fields_check(&c->fields, err));
    if ((title.data && json_object_set_new(t.record, "title", json_text(title)) != 0) ||
        json_object_set_new(t.record, "starred", json_boolean(is_starred)) != 0)
        return FAIL_MEMORY(err, "the take");
    return take_write(&t, err);
}

keel_status route_music_change(call *c, keel_error *err) {
    monitor_enter(c->site->studio->editing);
    keel_status status = change_take(c, err);
    monitor_leave(c->site->studio->editing);
    if (status == KEEL_OK)
        respond_json(c->x, 200, json_pack("{sb}", "success", true));
    else
        hide_folder(takes_of_caller(c).text, err);
    return status;
}

static keel_status keep_upload(const submission *s, id_text *id, keel_error *err) {
    const char *path = s->t->inputs[SOURCE_AUDIO].text, *name = strbuf_string(&s->file_name);
    if (!s->files[SOURCE_AUDIO].offset)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "send the file as the part 'audio' of a form",
                    "there is no audio");
    double seconds;
    const char *format;
    TRY(recording_measure(path, &seconds, &format, err));
    const char *dot = strrchr(name, '.');
    slice title = {name, dot ? (size_t)(dot - name) : strlen(name)};
    return take_add(s->t->takes.text, path, format,
                    json_pack("{sf so}", "seconds", seconds, "title", take_title(title)), id, err);
}

keel_status route_music_upload(call *c, keel_error *err) {
    submission *s;
    id_text id;
    TRY(submission_read(c, 1, &s, err));
    keel_status status = keep_upload(s, &id, err);
    if (status == KEEL_OK)
        respond_json(c->x, 200, json_pack("{ss}", "id", id.text));
    else
        task_explain(s->t, err);
    return status;
}
