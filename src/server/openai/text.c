/* /v1/completions */
#include "server/http/json_output.h"
#include "server/mixed_text.h"
#include "server/openai/choices.h"
#include "server/routes.h"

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

typedef struct {
    bool echoes;
    bool has_echoed[MAX_CHOICES];
} text_state;

/* A prompt that came as text goes back just as it came. */
static json_t *echo_of(const generation *g, const completion *c) {
    json_t *given = json_object_get(g->body, "prompt");
    if (json_array_size(given) == g->plan.prompt_count)
        given = json_array_get(given, c->index / c->request->choices);
    return json_is_string(given) ? json_incref(given) : decode_to_json(c->vocab, c->prompt);
}

static json_t *text_json(generation *g, const completion *c, slice text) {
    text_state *s = g->state;
    if (!s->echoes || s->has_echoed[c->index]) return json_text(text);
    s->has_echoed[c->index] = true;
    json_t *prompt = echo_of(g, c);
    strbuf both = {.failed = !prompt};
    if (prompt) strbuf_append(&both, json_string_value(prompt), json_string_length(prompt));
    strbuf_append(&both, text.data, text.size);
    json_t *value = both.failed ? NULL : json_text(strbuf_slice(&both));
    json_decref(prompt);
    strbuf_free(&both);
    return value;
}

static json_t *next_choice(generation *g, completion *c) {
    completion_news news = take_news(c);
    json_t *item = openai_choice(g, c, news.tokens, c->end != END_NOT_YET);
    json_t *logprobs = json_object_get(item, "logprobs");
    bool is_whole = !json_is_object(logprobs) || add_openai_logprobs(logprobs, c, news);
    return with_field(item, "text", is_whole ? text_json(g, c, news.text) : NULL);
}

static json_t *whole(generation *g) {
    return openai_whole(g, OBJECT, next_choice);
}

static void progress(generation *g, const completion *c, prompt_progress p, strbuf *out) {
    json_t *item = with_field(openai_choice(g, c, (token_span){0}, false), "text", json_string(""));
    openai_append_progress(g, OBJECT, item, progress_json(c, p), out);
}

static void advance(generation *g, completion *c, strbuf *out) {
    if (c->end != END_NOT_YET || completion_has_text(c))
        openai_append_chunk(g, OBJECT, c, next_choice(g, c), out);
}

static void close_stream(generation *g, strbuf *out) {
    openai_close_stream(g, OBJECT, out);
}

keel_status route_text_completion(call *c, keel_error *err) {
    static const dialect text = {
        "cmpl-", whole, NULL, progress, advance, close_stream, .state_size = sizeof(text_state)};
    fields *f = &c->fields;
    generation *g;
    TRY(generation_create(c, &text, &g, err));
    const json_t *logprobs = field_value(f, "logprobs");
    if (json_is_true(logprobs))
        g->settings.request.logprob_count = 1;
    else if (logprobs && !json_is_false(logprobs))
        g->settings.request.logprob_count =
            (size_t)field_integer(f, "logprobs", 0, MAX_TOP_TOKENS, 0) + 1;
    text_state *s = g->state;
    s->echoes = field_flag(f, "echo", false);
    if (s->echoes && g->settings.request.logprob_count)
        field_refuse(f, "echo", "it without logprobs: for a text's own, use `keel perplexity`");
    bool fills_in = field_text(f, "suffix").size;
    TRY(fills_in ? generation_read_infill(g, c, err) : generation_read_prompts(g, c, err));
    return generation_run(g, c, err);
}
