/* /v1/chat/completions */
#include "server/chat_prompt.h"
#include "server/report.h"
#include "text/json_values.h"

#define CHUNK "chat.completion.chunk"

static bool parse_news(candidate *c, completion_news news) {
    keel_error err;
    return reply_parser_push(c->parser, news.text, &err) == KEEL_OK &&
           (c->answer.end == END_NOT_YET ||
            reply_parser_finish(c->parser, c->answer.end == END_TOKEN, &err) == KEEL_OK);
}

/* Only a call's first delta has its id and name. */
static json_t *call_json(const reply_delta *delta) {
    json_t *arguments = json_text(delta->text);
    if (!delta->id) return json_pack("{s{so}}", "function", "arguments", arguments);
    return json_pack("{sssss{ssso}}", "id", delta->id, "type", "function", "function", "name",
                     delta->name, "arguments", arguments);
}

static const char *text_key(const reply_delta *delta) {
    return delta->part == REPLY_REASONING ? "reasoning_content" : "content";
}

static json_t *whole_choice(generation *g, candidate *c) {
    completion_news news = completion_take(&c->answer);
    if (!parse_news(c, news)) return NULL;
    json_t *message = json_pack("{sssn}", "role", "assistant", "content"), *calls = json_array();
    for (reply_delta delta; reply_parser_next(c->parser, &delta);) {
        if (delta.part == REPLY_CALL)
            calls = with_item(calls, call_json(&delta));
        else
            message = with_field(message, text_key(&delta), json_text(delta.text));
    }
    if (!calls || json_array_size(calls))
        message = with_field(message, "tool_calls", json_incref(calls));
    else if (json_is_null(json_object_get(message, "content")))
        message = with_field(message, "content", json_string(""));
    json_decref(calls);
    return with_field(openai_choice(g, c, news, true), "message", message);
}

static json_t *whole(generation *g) {
    return openai_whole(g, "chat.completion", whole_choice);
}

static void append_delta(generation *g, const candidate *c, completion_news news, json_t *delta,
                         bool is_last, strbuf *out) {
    json_t *item = with_field(openai_choice(g, c, news, is_last), "delta", delta);
    openai_append_chunk(g, CHUNK, c, item, out);
}

static void open_stream(generation *g, strbuf *out) {
    for (size_t i = 0; i < g->count; i++)
        append_delta(g, &g->candidates[i], (completion_news){0},
                     json_pack("{sssn}", "role", "assistant", "content"), false, out);
}

static json_t *delta_json(const reply_delta *delta) {
    if (delta->part != REPLY_CALL)
        return json_pack("{so}", text_key(delta), json_text(delta->text));
    return json_pack("{s[o]}", "tool_calls",
                     with_field(call_json(delta), "index", json_integer((json_int_t)delta->index)));
}

static void advance(generation *g, candidate *c, strbuf *out) {
    completion_news news = completion_take(&c->answer);
    if (!parse_news(c, news)) out->failed = true;
    /* The probabilities go with the first event. */
    for (reply_delta delta; reply_parser_next(c->parser, &delta); news = (completion_news){0})
        append_delta(g, c, news, delta_json(&delta), false, out);
    bool is_last = c->answer.end != END_NOT_YET;
    if (is_last || (g->settings.logprob_count && news.first_token < news.end_token))
        append_delta(g, c, news, json_object(), is_last, out);
}

static void close_stream(generation *g, strbuf *out) {
    openai_close_stream(g, CHUNK, out);
}

static void read_logprobs(generation_settings *s, fields *f) {
    int64_t top_count = field_integer(f, "top_logprobs", 0, MAX_TOP_TOKENS, 0);
    if (field_flag(f, "logprobs", false))
        s->logprob_count = (size_t)top_count + 1;
    else if (top_count)
        field_refuse(f, "top_logprobs", "it only with \"logprobs\": true");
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
    static const dialect chat = {"chatcmpl-", whole, open_stream, advance, close_stream};
    fields *f = &c->fields;
    generation *g;
    TRY(generation_create(c, &chat, &g, err));
    generation_settings *s = &g->settings;
    read_logprobs(s, f);
    reply_request request = {.tools = field_value(f, "tools"),
                             .tool_choice = field_value(f, "tool_choice"),
                             .single_call = !field_flag(f, "parallel_tool_calls", true),
                             .json = s->json,
                             .schema = s->schema,
                             .gbnf = s->gbnf,
                             .inline_reasoning = wants_inline_reasoning(f)};
    keel_status status = chat_prompt_tokens(c, g->prompts, &request.start, err);
    g->starts_message = !request.start.is_prefilled && !s->gbnf.size;
    if (status == KEEL_OK) {
        c->cause_for_log = "the tools, grammar or schema cannot be used";
        status = reply_plan_create(c->service->format, &request, &g->plan, err);
    }
    strbuf_free(&request.start.written);
    return status == KEEL_OK ? generation_run(g, c, err) : status;
}
