/* /v1/messages and its count_tokens */
#include "server/anthropic/request.h"
#include "server/chat_fields.h"
#include "server/generation.h"
#include "server/routes.h"

/* Claude Code compacts its conversation on these words for a long prompt. */
json_t *anthropic_error(const refusal *r) {
    const char *type = r->status == 413   ? "request_too_large"
                       : r->status == 503 ? "overloaded_error"
                       : r->status >= 500 ? "api_error"
                                          : error_type(r->status);
    json_t *message = r->context
                          ? json_sprintf("prompt is too long: %zu tokens > %zu maximum; %.*s",
                                         r->prompt_tokens, r->context, SLICE_SHOWN(r->message))
                          : json_text(r->message);
    return json_pack("{sss{ssso}}", "type", "error", "error", "type", type, "message", message);
}

/* A stream's block starts empty. A call that a limit cut short has an empty input. */
static json_t *block_json(const block *b, bool is_whole) {
    json_t *text =
        json_text(is_whole && b->kind != EVENT_CALL ? strbuf_slice(&b->text) : slice_of(""));
    if (b->kind == EVENT_TEXT) return json_pack("{ssso}", "type", "text", "text", text);
    if (b->kind == EVENT_REASONING)
        return json_pack("{sssoss}", "type", "thinking", "thinking", text, "signature", "");
    json_decref(text);
    json_t *input = is_whole ? block_arguments_for_response(b) : json_null();
    return json_pack("{sssssoso}", "type", "tool_use", "id", b->id.data, "name",
                     json_text(strbuf_slice(&b->name)), "input",
                     json_is_null(input) ? json_object() : input);
}

/* Tokens from the cache are not among the input_tokens. */
static json_t *usage_json(const completion *c) {
    return json_pack("{sIsisIsI}", "input_tokens",
                     (json_int_t)(c->prompt->count - c->cached_tokens),
                     "cache_creation_input_tokens", 0, "cache_read_input_tokens",
                     (json_int_t)c->cached_tokens, "output_tokens", (json_int_t)c->count);
}

static json_t *stop_json(const completion *c) {
    const char *reason = c->end == END_NOT_YET        ? NULL
                         : c->end == END_MAX_TOKENS   ? "max_tokens"
                         : c->end == END_CONTEXT_FULL ? "model_context_window_exceeded"
                         : completion_called(c)       ? "tool_use"
                         : c->end == END_STOP_STRING  ? "stop_sequence"
                                                      : "end_turn";
    return json_pack("{ss?so}", "stop_reason", reason, "stop_sequence",
                     c->end == END_STOP_STRING ? json_text(c->stop) : json_null());
}

static json_t *message_json(generation *g) {
    json_t *content = json_array();
    for (size_t i = 0; i < g->blocks.count; i++)
        content = with_item(content, block_json(&g->blocks.items[i], true));
    json_t *message = json_pack("{sssssssososo}", "id", g->id, "type", "message", "role",
                                "assistant", "model", json_text(slice_of(g->service->name)),
                                "content", content, "usage", usage_json(g->answers));
    return with_fields(message, stop_json(g->answers));
}

static void open_stream(generation *g, strbuf *out) {
    append_typed_event(out,
                       json_pack("{ssso}", "type", "message_start", "message", message_json(g)));
}

/* Clients give up on a stream that is silent for minutes, as it may be through a long prompt. */
static void ping(generation *g, const completion *c, prompt_progress p, strbuf *out) {
    (void)g, (void)c, (void)p;
    append_typed_event(out, json_pack("{ss}", "type", "ping"));
}

static json_t *block_event(const char *type, const block *b) {
    return json_pack("{sssI}", "type", type, "index", (json_int_t)b->index);
}

static void open_block(void *self, const block *b) {
    const generation *g = self;
    append_typed_event(g->out, with_field(block_event("content_block_start", b), "content_block",
                                          block_json(b, false)));
}

static void grow_block(void *self, const block *b, slice more) {
    static const struct {
        const char *type, *key;
    } deltas[] = {[EVENT_REASONING] = {"thinking_delta", "thinking"},
                  [EVENT_TEXT] = {"text_delta", "text"},
                  [EVENT_CALL] = {"input_json_delta", "partial_json"}};
    const generation *g = self;
    json_t *delta =
        json_pack("{ssso}", "type", deltas[b->kind].type, deltas[b->kind].key, json_text(more));
    append_typed_event(g->out, with_field(block_event("content_block_delta", b), "delta", delta));
}

static void close_block(void *self, const block *b) {
    const generation *g = self;
    append_typed_event(g->out, block_event("content_block_stop", b));
}

static void close_stream(generation *g, strbuf *out) {
    append_typed_event(out, json_pack("{sssoso}", "type", "message_delta", "delta",
                                      stop_json(g->answers), "usage", usage_json(g->answers)));
    append_typed_event(out, json_pack("{ss}", "type", "message_stop"));
}

static void fail_stream(generation *g, const keel_error *err, strbuf *out) {
    append_typed_event(out, error_json(g->x, status_for(err), err));
}

keel_status route_messages(call *c, keel_error *err) {
    static const block_handlers blocks = {open_block, grow_block, close_block};
    static const dialect messages = {"msg_",
                                     message_json,
                                     open_stream,
                                     ping,
                                     .close = close_stream,
                                     .fail = fail_stream,
                                     .blocks = &blocks};
    generation *g;
    TRY(generation_create(c, &messages, &g, err));
    completion_request *r = &g->settings.request;
    g->settings.reports_progress = true;
    settings_read_stops(r, &c->fields, "stop_sequences");
    fields_pass_over(&c->fields, "cache_control context_management inference_geo speed");
    TRY(anthropic_read_chat(c, &r->chat, err));
    TRY(anthropic_read_reply(c, r, err));
    TRY(generation_plan_chat(g, c, err));
    return generation_run(g, c, err);
}

keel_status route_count_tokens(call *c, keel_error *err) {
    chat_prompt chat;
    size_t count;
    TRY(anthropic_read_chat(c, &chat, err));
    TRY(count_chat_tokens(&c->service->generator, &chat, &count, err));
    respond_json(c->x, 200, json_pack("{sI}", "input_tokens", (json_int_t)count));
    return KEEL_OK;
}
