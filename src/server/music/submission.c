#include "server/music/submission.h"

#include "base/alloc.h"
#include "os/handle.h"
#include "server/http/guard.h"
#include "server/music/takes.h"

static const char *const part_names[INPUTS] = {[SOURCE_AUDIO] = "audio",
                                               [SOURCE_LATENTS] = "src_latents",
                                               [REFERENCE_AUDIO] = "ref_audio",
                                               [REFERENCE_LATENTS] = "ref_latents"};

path_text takes_of_caller(const call *c) {
    const studio *s = c->site->studio;
    return workspace_takes(&s->space, key_of_client(s->keys, http_caller(c->x)));
}

/* As the body arrives */

static keel_status check_offset(const form_piece *piece, uint64_t so_far, keel_error *err) {
    if (piece->offset == so_far) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "send it once", "the form has the part '%s' twice",
                piece->name);
}

static keel_status add_to_request(submission *s, const form_piece *piece, keel_error *err) {
    TRY(check_offset(piece, s->request.size, err));
    if (s->request.size + piece->data.size > HTTP_MAX_BODY)
        return FAIL(err, KEEL_ERROR_LIMIT, "send less",
                    "the part 'request' is past the limit of %d MiB", HTTP_MAX_BODY >> 20);
    strbuf_append(&s->request, piece->data.data, piece->data.size);
    return s->request.failed ? FAIL_MEMORY(err, "the request") : KEEL_OK;
}

static keel_status add_to_file(submission *s, task_input input, const form_piece *piece,
                               keel_error *err) {
    path_text *path = &s->t->inputs[input];
    if (!*path->text) {
        *path = format_path("%s/%s", s->t->folder.text, part_names[input]);
        TRY(private_file_create(path->text, &s->files[input], err));
        if (input == SOURCE_AUDIO && piece->file_name) strbuf_puts(&s->file_name, piece->file_name);
    }
    TRY(check_offset(piece, s->files[input].offset, err));
    return private_file_write(&s->files[input], piece->data.data, piece->data.size, err);
}

static keel_status add_piece(submission *s, const form_piece *piece, keel_error *err) {
    if (strcmp(piece->name, "request") == 0) return add_to_request(s, piece, err);
    for (task_input input = 0; input < INPUTS; input++)
        if (strcmp(piece->name, part_names[input]) == 0) return add_to_file(s, input, piece, err);
    return FAIL(err, KEEL_ERROR_ARGUMENT,
                "name it request, audio, src_latents, ref_audio or ref_latents",
                "the form has the unknown part '%.100s'", piece->name);
}

static void take_piece(void *self, const form_piece *piece) {
    submission *s = self;
    keel_error err;
    if (s->failure.status != KEEL_OK || add_piece(s, piece, &err) == KEEL_OK) return;
    task_explain(s->t, &err);
    s->failure = err;
}

static void close_files(submission *s) {
    for (size_t i = 0; i < INPUTS; i++) private_file_close(&s->files[i]);
}

static void release(void *self) {
    submission *s = self;
    close_files(s);
    task_free(s->t);
    strbuf_free(&s->request);
    strbuf_free(&s->file_name);
    mem_free(s);
}

static keel_status begin(const studio *in, exchange *x, keel_error *err) {
    submission *s = NEW(submission);
    if (!s) return FAIL_MEMORY(err, "the request");
    for (size_t i = 0; i < INPUTS; i++) s->files[i].handle = NO_HANDLE;
    http_on_close(x, release, s);
    uint32_t client = http_caller(x);
    TRY(task_create(&in->space, client, key_of_client(in->keys, client), &s->t, err));
    return http_accept_form(x, take_piece, s, err);
}

void submission_begin(const studio *s, exchange *x) {
    keel_error err;
    if (begin(s, x, &err) != KEEL_OK) respond_error(x, status_for(&err), &err, NULL);
}

/* Once it is in */

/* The result of /understand may be sent back whole: its first part is the request. */
static slice first_part(slice text) {
    if (!slice_starts_with(text, slice_of("--"))) return text;
    const char *end = text.data + text.size, *start = memmem(text.data, text.size, "\r\n\r\n", 4);
    const char *stop = start ? memmem(start + 4, (size_t)(end - start - 4), "\r\n--", 4) : NULL;
    return stop ? (slice){start + 4, (size_t)(stop - start - 4)} : text;
}

keel_status read_requests(task *t, slice text, size_t most, keel_error *err) {
    json_t *value;
    TRY(fields_parse(text, &value, err));
    json_decref(t->requests);
    t->requests = json_is_array(value) ? value : with_item(json_array(), value);
    if (!t->requests) return FAIL_MEMORY(err, "the request");
    size_t count = json_array_size(t->requests);
    if (!count || count > most)
        return FAIL(err, KEEL_ERROR_LIMIT, "send each job at least one, and no more than that",
                    "there are %zu requests, and the limit is %zu", count, most);
    for (size_t i = 0; i < count; i++)
        if (!json_is_object(json_array_get(t->requests, i)))
            return FAIL(err, KEEL_ERROR_FORMAT, "put its fields between { and }",
                        "the request is not a JSON object");
    return KEEL_OK;
}

/* `name` is that of a parameter of the query, which may give a take in place of an upload. */
static keel_status use_take(call *c, task *t, const char *name, task_input input, keel_error *err) {
    const char *id = http_query(c->x, name);
    if (!id) return KEEL_OK;
    if (*t->inputs[input].text)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "both the query's %s and the part '%s' are given", name, part_names[input]);
    take found;
    TRY(take_read(t->takes.text, id, &found, err));
    if (!found.record)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "choose one from /takes",
                    "the query's %s is not a take that the server has", name);
    json_decref(found.record);
    t->inputs[input] = found.audio_path;
    return KEEL_OK;
}

keel_status submission_read(call *c, size_t most, submission **read, keel_error *err) {
    submission *s = *read = http_form_user(c->x);
    c->cause_for_log = "its request or its audio has a fault";
    bool is_form = http_has_form(c->x);
    TRY(http_end_form(c->x, err));
    close_files(s);
    if (s->failure.status != KEEL_OK) return (*err = s->failure).status;
    for (size_t i = 0; i < INPUTS; i++)
        if (*s->t->inputs[i].text && !s->files[i].offset)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "put a file in it, or leave it out",
                        "the part '%s' is empty", part_names[i]);
    slice text = is_form ? first_part(strbuf_slice(&s->request)) : http_body(c->x);
    TRY(read_requests(s->t, text.size ? text : slice_of("{}"), most, err));
    TRY(use_take(c, s->t, "source", SOURCE_AUDIO, err));
    return use_take(c, s->t, "reference", REFERENCE_AUDIO, err);
}
