#include "server/openai/choices.h"

/* The fields round an array of choices, which it takes over. */
static json_t *openai_envelope(const generation *g, const char *object, json_t *choices) {
    return json_pack("{sssssIsososo}", "id", g->id, "object", object, "created",
                     (json_int_t)g->created, "model", json_text(slice_of(g->service->name)),
                     "system_fingerprint", json_sprintf("keel-%s", keel_version()), "choices",
                     choices);
}

static const char *finish_name(const completion *c) {
    if (completion_hit_limit(c)) return "length";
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

void openai_append_progress(const generation *g, const char *object, json_t *item, json_t *progress,
                            strbuf *out) {
    json_t *chunk = openai_envelope(g, object, with_item(json_array(), item));
    append_event(out, with_field(chunk, "prompt_progress", progress));
}

void openai_close_stream(const generation *g, const char *object, strbuf *out) {
    if (g->settings.include_usage)
        append_event(out, with_usage(g, openai_envelope(g, object, json_array())));
    strbuf_puts(out, "data: [DONE]\n\n");
}
