#include "server/report.h"

#include "server/mixed_text.h"
#include "server/respond.h"

completion_news take_news(completion *c) {
    completion_news news = {.text = slice_of("")};
    for (completion_event event; completion_next(c, &event);) {
        if (event.kind == EVENT_TOKENS) news.tokens = event.tokens;
        if (event.kind == EVENT_TEXT) news.text = event.text;
    }
    return news;
}

static double per(double amount, double unit) {
    return unit > 0 ? amount / unit : 0;
}

/* The first token comes with the prompt, so the speed is that of the rest. */
json_t *timings_json(const completion *c) {
    size_t computed = c->prompt->count - c->cached_tokens;
    double prompt_time = c->first_time - c->start_time, time = c->last_time - c->first_time;
    double steps = (double)MAX(c->count, 1) - 1;
    return json_pack("{sIsIsfsfsfsIsfsfsfsIsI}", "cache_n", (json_int_t)c->cached_tokens,
                     "prompt_n", (json_int_t)computed, "prompt_ms", prompt_time * 1e3,
                     "prompt_per_token_ms", per(prompt_time * 1e3, (double)computed),
                     "prompt_per_second", per((double)computed, prompt_time), "predicted_n",
                     (json_int_t)c->count, "predicted_ms", time * 1e3, "predicted_per_token_ms",
                     per(time * 1e3, steps), "predicted_per_second", per(steps, time), "draft_n",
                     (json_int_t)c->drafts.drafted, "draft_n_accepted",
                     (json_int_t)c->drafts.accepted);
}

static json_t *logprob_json(const tokenizer *vocab, token_logprob entry) {
    slice piece = tokenizer_piece(vocab, entry.token, true);
    return json_pack("{sisososf}", "id", entry.token, "token", json_text(piece), "bytes",
                     bytes_to_json(piece), "logprob", entry.logprob);
}

static json_t *token_logprobs_json(const void *answer, size_t index) {
    const completion *c = answer;
    const token_logprob *entries = completion_logprobs(c, index);
    json_t *top = json_array();
    for (size_t k = 1; k < c->request->logprob_count; k++)
        top = with_item(top, logprob_json(c->vocab, entries[k]));
    return with_field(logprob_json(c->vocab, entries[0]), "top_logprobs", top);
}

json_t *logprobs_json(const completion *c, size_t first, size_t end) {
    return packed_array(token_logprobs_json, c, first, end);
}

/* The fields round an array of choices, which it takes over. */
static json_t *openai_envelope(const generation *g, const char *object, json_t *choices) {
    return json_pack("{sssssIsososo}", "id", g->id, "object", object, "created",
                     (json_int_t)g->created, "model", json_text(slice_of(g->service->served.name)),
                     "system_fingerprint", json_sprintf("keel-%s", keel_version()), "choices",
                     choices);
}

static const char *finish_name(const completion *c) {
    if (c->end == END_MAX_TOKENS || c->end == END_CONTEXT_FULL) return "length";
    return completion_called(c) ? "tool_calls" : "stop";
}

size_t openai_listed_end(const completion *c, token_span tokens) {
    return MIN(tokens.end, c->count - (c->end == END_TOKEN));
}

json_t *openai_choice(const generation *g, const completion *c, token_span tokens, bool is_last) {
    size_t end = openai_listed_end(c, tokens);
    json_t *logprobs =
        g->settings.request.logprob_count && (tokens.first < end || !g->settings.stream)
            ? json_pack("{so}", "content", logprobs_json(c, tokens.first, end))
            : json_null();
    return json_pack("{sisoss?}", "index", (int)c->index, "logprobs", logprobs, "finish_reason",
                     is_last ? finish_name(c) : NULL);
}

/* A prompt counts once, however many answers it has. */
static json_t *with_usage(const generation *g, json_t *response) {
    json_int_t prompt = 0, cached = 0, generated = 0;
    for (size_t i = 0; i < g->count; i++) {
        const completion *c = &g->answers[i];
        generated += (json_int_t)c->count;
        if (i % g->settings.request.choices) continue;
        prompt += (json_int_t)c->prompt->count;
        cached += (json_int_t)c->cached_tokens;
    }
    json_t *usage = json_pack("{sIsIsIs{sI}}", "prompt_tokens", prompt, "completion_tokens",
                              generated, "total_tokens", prompt + generated,
                              "prompt_tokens_details", "cached_tokens", cached);
    return with_field(with_field(response, "usage", usage), "timings",
                      timings_json(&g->answers[0]));
}

json_t *openai_whole(generation *g, const char *object,
                     json_t *(*choice_for)(generation *g, completion *c)) {
    json_t *choices = json_array();
    for (size_t i = 0; i < g->count; i++)
        choices = with_item(choices, choice_for(g, &g->answers[i]));
    return with_usage(g, openai_envelope(g, object, choices));
}

void openai_append_chunk(const generation *g, const char *object, const completion *c, json_t *item,
                         strbuf *out) {
    bool is_last = json_is_string(json_object_get(item, "finish_reason"));
    json_t *chunk = openai_envelope(g, object, with_item(json_array(), item));
    if (is_last || (g->settings.timings_per_token && c->count))
        chunk = with_field(chunk, "timings", timings_json(c));
    /* llama-server's text streams end with the usage, unasked. */
    if (is_last && !g->unended && !c->request->chat.messages && !g->settings.include_usage)
        chunk = with_usage(g, chunk);
    append_event(out, chunk);
}

void openai_close_stream(const generation *g, const char *object, strbuf *out) {
    if (g->settings.include_usage)
        append_event(out, with_usage(g, openai_envelope(g, object, json_array())));
    strbuf_puts(out, "data: [DONE]\n\n");
}
