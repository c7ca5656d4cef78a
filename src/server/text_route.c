/* /v1/completions */
#include "server/json_output.h"
#include "server/report.h"

#define OBJECT "text_completion"

static json_t *text_of(const completion *c, token_id token) {
    return json_text(tokenizer_piece(c->vocab, token, true));
}

static json_t *token_at(const void *answer, size_t index) {
    return text_of(answer, completion_logprobs(answer, index)->token);
}

static json_t *logprob_at(const void *answer, size_t index) {
    return json_real(completion_logprobs(answer, index)->logprob);
}

/* Of tokens that share a text, the likeliest is listed. */
static json_t *top_logprobs_at(const void *answer, size_t index) {
    const completion *c = answer;
    const token_logprob *entries = completion_logprobs(c, index);
    json_t *by_text = json_object();
    for (size_t k = 1; k < c->request->logprob_count; k++) {
        json_t *text = text_of(c, entries[k].token);
        const char *key = json_string_value(text); /* NULL fails the object */
        if (!json_object_get(by_text, key))
            by_text = with_field(by_text, key, json_real(entries[k].logprob));
        json_decref(text);
    }
    return by_text;
}

static json_t *offset_at(const void *answer, size_t index) {
    const completion *c = answer;
    return json_integer((json_int_t)c->tokens[index].text_start);
}

/* llama-server gives the chat route's form here. OpenAI's own goes beside it. */
static bool add_openai_logprobs(json_t *logprobs, const completion *c, completion_news news) {
    size_t first = news.tokens.first, end = openai_listed_end(c, news.tokens);
    json_t *more = json_pack("{sosososo}", "tokens", packed_array(token_at, c, first, end),
                             "token_logprobs", packed_array(logprob_at, c, first, end),
                             "top_logprobs", packed_array(top_logprobs_at, c, first, end),
                             "text_offset", packed_array(offset_at, c, first, end));
    return json_object_update_new(logprobs, more) == 0;
}

static json_t *next_choice(generation *g, completion *c) {
    completion_news news = take_news(c);
    json_t *item = openai_choice(g, c, news.tokens, c->end != END_NOT_YET);
    json_t *logprobs = json_object_get(item, "logprobs");
    bool is_whole = !json_is_object(logprobs) || add_openai_logprobs(logprobs, c, news);
    return with_field(item, "text", is_whole ? json_text(news.text) : NULL);
}

static json_t *whole(generation *g) {
    return openai_whole(g, OBJECT, next_choice);
}

static void advance(generation *g, completion *c, strbuf *out) {
    if (c->end != END_NOT_YET || completion_has_text(c))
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
        g->settings.request.logprob_count = 1;
    else if (logprobs && !json_is_false(logprobs))
        g->settings.request.logprob_count =
            (size_t)field_integer(f, "logprobs", 0, MAX_TOP_TOKENS, 0) + 1;
    TRY(generation_read_prompts(g, c, err));
    return generation_run(g, c, err);
}
