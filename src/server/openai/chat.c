/* /v1/chat/completions */
#include "generate/message.h"
#include "server/chat_fields.h"
#include "server/openai/choices.h"
#include "server/routes.h"
#include "text/json_values.h"

#define CHUNK "chat.completion.chunk"

static json_t *whole_choice(generation *g, completion *c) {
    assistant_message message = {0};
    token_span tokens = {0};
    for (completion_event event; completion_next(c, &event);) {
        if (event.kind == EVENT_TOKENS) tokens = event.tokens;
        assistant_message_add(&message, &event);
    }
    json_t *value = assistant_message_json(&message);
    assistant_message_free(&message);
    return with_field(openai_choice(g, c, tokens, true), "message", value);
}

static json_t *whole(generation *g) {
    return openai_whole(g, "chat.completion", whole_choice);
}

static void append_delta(generation *g, const completion *c, token_span tokens, json_t *delta,
                         bool is_last, strbuf *out) {
    json_t *item = with_field(openai_choice(g, c, tokens, is_last), "delta", delta);
    openai_append_chunk(g, CHUNK, c, item, out);
}

static void open_stream(generation *g, strbuf *out) {
    for (size_t i = 0; i < g->count; i++)
        append_delta(g, &g->answers[i], (token_span){0},
                     json_pack("{sssn}", "role", "assistant", "content"), false, out);
}

static void progress(generation *g, const completion *c, prompt_progress p, strbuf *out) {
    json_t *item = with_field(openai_choice(g, c, (token_span){0}, false), "delta", json_object());
    openai_append_progress(g, CHUNK, item, progress_json(c, p), out);
}

static json_t *delta_json(const completion_event *event) {
    if (event->kind == EVENT_FINISH) return json_object();
    if (event->kind != EVENT_CALL)
        return json_pack("{so}", event->kind == EVENT_TEXT ? "content" : "reasoning_content",
                         json_text(event->text));
    json_t *part = event->id
                       ? tool_call_json(event->id, event->name, event->text)
                       : json_pack("{s{so}}", "function", "arguments", json_text(event->text));
    return json_pack("{s[o]}", "tool_calls",
                     with_field(part, "index", json_integer((json_int_t)event->call)));
}

static void advance(generation *g, completion *c, strbuf *out) {
    token_span tokens = {0}; /* their probabilities go with the next chunk */
    for (completion_event event; completion_next(c, &event); tokens = event.tokens)
        if (event.kind != EVENT_TOKENS)
            append_delta(g, c, tokens, delta_json(&event), event.kind == EVENT_FINISH, out);
    if (c->request->logprob_count && tokens.first < tokens.end)
        append_delta(g, c, tokens, json_object(), false, out);
}

static void close_stream(generation *g, strbuf *out) {
    openai_close_stream(g, CHUNK, out);
}

static bool wants_inline_reasoning(fields *f) {
    const json_t *format = field_value(f, "reasoning_format");
    bool is_inline = json_string_is(format, "none");
    if (format && !is_inline && !json_string_is(format, "deepseek") &&
        !json_string_is(format, "auto"))
        field_refuse(f, "reasoning_format", "\"auto\", \"deepseek\" or \"none\"");
    return is_inline;
}

keel_status route_chat(call *c, keel_error *err) {
    static const dialect chat = {"chatcmpl-", whole,   open_stream,
                                 progress,    advance, .close = close_stream};
    fields *f = &c->fields;
    generation *g;
    TRY(generation_create(c, &chat, &g, err));
    completion_request *r = &g->settings.request;
    settings_read_logprobs(r, f);
    r->tool_choice = field_value(f, "tool_choice");
    r->single_call = !field_flag(f, "parallel_tool_calls", true);
    r->handling = wants_inline_reasoning(f) ? REPLY_INLINE_REASONING : REPLY_PARSED;
    TRY(read_chat_fields(c, &r->chat, err));
    TRY(generation_plan_chat(g, c, err));
    return generation_run(g, c, err);
}
