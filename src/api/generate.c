/* The queue of requests, and their events. */
#include "api/boundary.h"
#include "api/context.h"
#include "api/request.h"
#include "base/alloc.h"
#include "generate/message.h"
#include "text/json_values.h"

struct stream {
    stream *next;
    request_id id;
    request_parts request;
    completion_plan plan;
    completion answer;
    /* Its events point into these. */
    assistant_message message;
    keel_call_delta *deltas;
    size_t delta_capacity;
    strbuf message_text;
};

static void stream_free(stream *s) {
    if (!s) return;
    strbuf_free(&s->message_text);
    mem_free(s->deltas);
    assistant_message_free(&s->message);
    completion_close(&s->answer);
    completion_plan_close(&s->plan);
    request_parts_close(&s->request);
    mem_free(s);
}

static keel_status start_stream(keel_context *c, const keel_request *request, stream *s,
                                keel_error *err) {
    generation_request work;
    TRY(request_parts_read(&s->request, c->source, request, c->info.context, err));
    TRY(completion_plan_prompt(&s->plan, &c->generator, &s->request.wanted, err));
    TRY(completion_plan_form(&s->plan, err));
    TRY(completion_open(&s->answer, &s->plan, 0, c->e, &work, err));
    context_forget_scored(c);
    return batcher_submit(c->queue, &work, &s->id, err);
}

keel_status keel_submit(keel_context *context, const keel_request *request, uint64_t *id,
                        keel_error *err) {
    ALLOW_NO_ERROR(err);
    if (id) *id = 0;
    REQUIRE(context, err);
    REQUIRE(request, err);
    stream *s = NEW(stream);
    if (!s) return FAIL_MEMORY(err, "a request");
    keel_status status = start_stream(context, request, s, err);
    if (status != KEEL_OK) {
        stream_free(s);
        return status;
    }
    s->next = context->streams;
    context->streams = s;
    if (id) *id = s->id;
    return KEEL_OK;
}

/* The link that leads to it, or else the empty one at the end. */
static stream **link_to(keel_context *c, request_id id) {
    stream **link = &c->streams;
    while (*link && (*link)->id != id) link = &(*link)->next;
    return link;
}

static void end_stream(keel_context *c, stream **link) {
    stream *s = *link;
    batcher_cancel(c->queue, s->id);
    *link = s->next;
    bool is_shown = s->id == c->event.request;
    stream_free(is_shown ? c->ended : s);
    if (is_shown) c->ended = s;
}

void keel_cancel(keel_context *context, uint64_t id) {
    if (!context) return;
    stream **link = link_to(context, id);
    if (*link) end_stream(context, link);
}

void context_end_streams(keel_context *context) {
    while (context->streams) end_stream(context, &context->streams);
    stream_free(context->ended);
}

/* The last `size` bytes, which end in a NUL. */
static const char *tail(const strbuf *text, size_t size) {
    return strbuf_string(text) + text->size - size;
}

/* One token gives at most one event for each call, so no tail moves once it is taken. */
static bool add_delta(stream *s, const completion_event *news, keel_event *event) {
    if (!RESERVE(s->deltas, s->delta_capacity, event->call_count + 1)) return false;
    const gathered_call *call = &s->message.calls[news->call];
    s->deltas[event->call_count++] =
        (keel_call_delta){news->call, strbuf_string(&call->id), strbuf_string(&call->name),
                          tail(&call->arguments, news->text.size)};
    event->calls = s->deltas;
    return true;
}

static bool add_finish(stream *s, keel_event *event) {
    static const keel_finish reasons[] = {[END_TOKEN] = KEEL_FINISH_END_TOKEN,
                                          [END_STOP_STRING] = KEEL_FINISH_STOP_STRING,
                                          [END_MAX_TOKENS] = KEEL_FINISH_MAX_TOKENS,
                                          [END_CONTEXT_FULL] = KEEL_FINISH_CONTEXT_FULL};
    event->finish = completion_called(&s->answer) ? KEEL_FINISH_TOOL_CALLS : reasons[s->answer.end];
    event->stop = s->answer.stop.data;
    if (!s->request.wanted.chat.messages) return true;
    json_t *message = assistant_message_json(&s->message);
    json_append(&s->message_text, message, JSON_COMPACT);
    json_decref(message);
    event->message = s->message_text.data;
    return !s->message_text.failed;
}

static keel_status take_token(stream *s, const token_event *picked, keel_event *event,
                              keel_error *err) {
    TRY(completion_add(&s->answer, pick_of(picked), NULL, err));
    for (completion_event news; completion_next(&s->answer, &news);) {
        assistant_message_add(&s->message, &news);
        if (s->message.failed || (news.kind == EVENT_CALL && !add_delta(s, &news, event)) ||
            (news.kind == EVENT_FINISH && !add_finish(s, event)))
            return FAIL_MEMORY(err, "the answer");
        if (news.kind == EVENT_TEXT) event->text_size = news.text.size;
        if (news.kind == EVENT_REASONING) event->reasoning_size = news.text.size;
    }
    event->text = tail(&s->message.content, event->text_size);
    event->reasoning = tail(&s->message.reasoning, event->reasoning_size);
    event->token = picked->token;
    event->drafted = picked->drafts.drafted;
    event->drafts_accepted = picked->drafts.accepted;
    return KEEL_OK;
}

static void fill_event(keel_context *c, stream *s, const token_event *picked) {
    const keel_event empty = {
        .request = s->id, .token = NO_TOKEN, .text = "", .logits = picked->logits, .reasoning = ""};
    c->event = empty;
    if (take_token(s, picked, &c->event, &c->event_error) == KEEL_OK) return;
    c->event = empty;
    c->event.finish = KEEL_FINISH_FAILED;
    c->event.error = &c->event_error;
}

keel_status keel_next(keel_context *context, const keel_event **event, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(event, err);
    *event = NULL;
    REQUIRE(context, err);
    for (;;) {
        TRY(context_check_interrupt(context, err));
        if (!context->streams) return KEEL_OK;
        if (!context->untaken_count) {
            TRY(batcher_step(context->queue, &context->untaken, &context->untaken_count, err));
            continue;
        }
        const token_event *picked = context->untaken++;
        context->untaken_count--;
        stream **link = link_to(context, picked->request);
        if (!*link) continue;
        fill_event(context, *link, picked);
        if (context->event.finish != KEEL_FINISH_NOT_YET) end_stream(context, link);
        *event = &context->event;
        return KEEL_OK;
    }
}
