/* /v1/completions */
#include "server/report.h"
#include "text/json_values.h"

#define OBJECT "text_completion"

static json_t *top_by_text(const json_t *top) {
    json_t *by_text = json_object();
    for (size_t i = 0; i < json_array_size(top); i++) {
        const json_t *item = json_array_get(top, i);
        const char *text = json_string_value(json_object_get(item, "token"));
        if (!json_object_get(by_text, text))
            by_text = with_field(by_text, text, json_incref(json_object_get(item, "logprob")));
    }
    return by_text;
}

/* llama-server gives the chat route's form here. OpenAI's own goes beside it. */
static bool add_openai_logprobs(json_t *logprobs, const completion *c, size_t first) {
    const json_t *content = json_object_get(logprobs, "content");
    json_t *tokens = json_array(), *values = json_array(), *tops = json_array();
    json_t *offsets = json_array();
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *item = json_array_get(content, i);
        tokens = with_item(tokens, json_incref(json_object_get(item, "token")));
        values = with_item(values, json_incref(json_object_get(item, "logprob")));
        tops = with_item(tops, top_by_text(json_object_get(item, "top_logprobs")));
        offsets = with_item(offsets, json_integer((json_int_t)c->tokens[first + i].text_start));
    }
    json_t *more = json_pack("{sosososo}", "tokens", tokens, "token_logprobs", values,
                             "top_logprobs", tops, "text_offset", offsets);
    return json_object_update_new(logprobs, more) == 0;
}

static json_t *next_choice(generation *g, candidate *c) {
    completion_news news = completion_take(&c->answer);
    json_t *item = openai_choice(g, c, news, c->answer.end != END_NOT_YET);
    json_t *logprobs = json_object_get(item, "logprobs");
    bool is_whole =
        !json_is_object(logprobs) || add_openai_logprobs(logprobs, &c->answer, news.first_token);
    return with_field(item, "text", is_whole ? json_text(news.text) : NULL);
}

static json_t *whole(generation *g) {
    return openai_whole(g, OBJECT, next_choice);
}

static void advance(generation *g, candidate *c, strbuf *out) {
    if (c->answer.end != END_NOT_YET || c->answer.settled_text > c->answer.sent_text)
        openai_append_chunk(g, OBJECT, c, next_choice(g, c), out);
}

static void close_stream(generation *g, strbuf *out) {
    openai_close_stream(g, OBJECT, out);
}

keel_status route_text_completion(call *c, keel_error *err) {
    static const dialect text = {"cmpl-", whole, NULL, advance, close_stream};
    fields *f = &c->fields;
    generation *g;
    TRY(generation_create(c, &text, &g, err));
    const json_t *logprobs = field_value(f, "logprobs");
    if (json_is_true(logprobs))
        g->settings.logprob_count = 1;
    else if (logprobs && !json_is_false(logprobs))
        g->settings.logprob_count = (size_t)field_integer(f, "logprobs", 0, MAX_TOP_TOKENS, 0) + 1;
    TRY(generation_read_prompts(g, c, err));
    return generation_run(g, c, err);
}
