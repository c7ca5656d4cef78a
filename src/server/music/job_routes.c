/* The routes that start jobs and follow them: acestep.cpp's, and POST /takes. */
#include "server/music/submission.h"
#include "server/music/takes.h"
#include "server/routes.h"

/* A title that is left out is the start of the caption, which the language model may replace. */
static keel_status note_facts(call *c, task *t, keel_error *err) {
    json_t *request = json_array_get(t->requests, 0);
    slice title = slice_of_json(json_object_get(request, "title"));
    if (!title.size) title = slice_of_json(json_object_get(request, "caption"));
    t->facts =
        json_pack("{so ss*}", "title", take_title(title), "source", http_query(c->x, "source"));
    json_object_del(request, "title");
    return t->facts ? KEEL_OK : FAIL_MEMORY(err, "the request");
}

static keel_status check_task(studio *in, const task *t, keel_error *err) {
    task_setting setting = in->setting;
    setting.order.quiet = true;
    monitor_enter(in->checking);
    keel_status status = task_check(t, &setting, err);
    monitor_leave(in->checking);
    if (status != KEEL_OK) task_explain(t, err);
    return status;
}

static keel_status refuse_if_full(call *c, keel_status status, keel_error *err) {
    if (status == KEEL_ERROR_LIMIT) respond_error(c->x, 429, err, NULL);
    return status;
}

static keel_status add_job(call *c, submission *s, task_kind kind, keel_error *err) {
    studio *in = c->site->studio;
    s->t->kind = kind;
    TRY(refuse_if_full(c, jobs_check_room(in->jobs, err), err));
    TRY(note_facts(c, s->t, err));
    keel_status status = check_task(in, s->t, err);
    /* To try again would not bring a file that the request names. */
    if (status == KEEL_ERROR_IO) respond_error(c->x, 400, err, "a file that it needs is missing");
    TRY(status);
    TRY(refuse_if_full(c, jobs_add(in->jobs, s->t, err), err));
    s->t = NULL;
    return KEEL_OK;
}

static keel_status enqueue(call *c, submission *s, task_kind kind, keel_error *err) {
    id_text id = s->t->id;
    TRY(add_job(c, s, kind, err));
    respond_json(c->x, 200, json_pack("{ss}", "id", id.text));
    return KEEL_OK;
}

static keel_status respond_with_result(call *c, const char *id, keel_error *err) {
    job_result result = {0};
    TRY(jobs_result(c->site->studio->jobs, http_caller(c->x), id, &result, err));
    if (*result.type)
        http_respond_with_map(c->x, result.type, result.bytes);
    else
        refuse(c->x, 404, NULL, "ask once its status is done", "the job has no result");
    return KEEL_OK;
}

static keel_status submit(call *c, task_kind kind, keel_error *err) {
    submission *s;
    TRY(submission_read(c, 1, &s, err));
    return enqueue(c, s, kind, err);
}

keel_status route_music_lm(call *c, keel_error *err) {
    return submit(c, TASK_LM, err);
}

static keel_status await_job(call *c, const char *id, keel_error *err) {
    return jobs_await(c->site->studio->jobs, http_caller(c->x), id, http_wakeup(c->x),
                      http_socket(c->x), err);
}

/* For a client that does not poll: it passes on the response of /lm, and waits for the audio. */
static keel_status synthesize_job(call *c, submission *s, const char *lm_id, keel_error *err) {
    job_queue *jobs = c->site->studio->jobs;
    job_result written = {0};
    TRY(await_job(c, lm_id, err));
    TRY(jobs_result(jobs, http_caller(c->x), lm_id, &written, err));
    keel_status status = read_requests(
        s->t, (slice){(const char *)written.bytes.data, written.bytes.size}, MAX_REQUESTS, err);
    file_map_close(&written.bytes);
    TRY(status);
    id_text id = s->t->id;
    s->t->omits_latents = true;
    TRY(add_job(c, s, TASK_SYNTH, err));
    status = await_job(c, id.text, err);
    if (status == KEEL_OK) return respond_with_result(c, id.text, err);
    json_t *state = NULL;
    jobs_act(jobs, http_caller(c->x), id.text, JOB_CANCEL, &state);
    json_decref(state);
    return status;
}

keel_status route_music_synth(call *c, keel_error *err) {
    submission *s;
    TRY(submission_read(c, MAX_REQUESTS, &s, err));
    const json_t *first = json_array_get(s->t->requests, 0);
    const char *id = json_string_value(json_object_get(first, "id"));
    if (id && json_object_size(first) == 1) return synthesize_job(c, s, id, err);
    return enqueue(c, s, TASK_SYNTH, err);
}

keel_status route_music_understand(call *c, keel_error *err) {
    return submit(c, TASK_UNDERSTAND, err);
}

keel_status route_music_make(call *c, keel_error *err) {
    return submit(c, TASK_TAKES, err);
}

keel_status route_music_vae(call *c, keel_error *err) {
    submission *s;
    TRY(submission_read(c, 1, &s, err));
    bool has_audio = *s->t->inputs[SOURCE_AUDIO].text;
    if (has_audio == (*s->t->inputs[SOURCE_LATENTS].text != '\0'))
        return FAIL(
            err, KEEL_ERROR_ARGUMENT, "send the part 'audio' to encode, or 'src_latents' to decode",
            "the form has %s", has_audio ? "both audio and latents" : "neither audio nor latents");
    return enqueue(c, s, has_audio ? TASK_ENCODE : TASK_DECODE, err);
}

/* Following */

static bool query_is_set(const call *c, const char *name) {
    const char *value = http_query(c->x, name);
    return value && has_word("1 true", slice_of(value));
}

keel_status route_music_job(call *c, keel_error *err) {
    const char *id = http_query(c->x, "id"), *method = http_method(c->x);
    if (!id) return FAIL(err, KEEL_ERROR_ARGUMENT, "add ?id=ID to the address", "no job is named");
    job_action action = strcmp(method, "DELETE") == 0                              ? JOB_FORGET
                        : strcmp(method, "POST") == 0 && query_is_set(c, "cancel") ? JOB_CANCEL
                                                                                   : JOB_LOOK;
    json_t *state;
    if (!jobs_act(c->site->studio->jobs, http_caller(c->x), id, action, &state)) {
        refuse(c->x, 404, NULL, "submit it again", "there is no such job");
    } else if (query_is_set(c, "result")) {
        json_decref(state);
        return respond_with_result(c, id, err);
    } else {
        respond_json(c->x, 200, state);
    }
    return KEEL_OK;
}

keel_status route_music_jobs(call *c, keel_error *err) {
    (void)err;
    respond_json(c->x, 200,
                 json_pack("{so}", "jobs", jobs_list(c->site->studio->jobs, http_caller(c->x))));
    return KEEL_OK;
}
