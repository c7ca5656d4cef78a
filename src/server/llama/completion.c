/* llama-server's own /completion and /infill */
#include "server/http/respond.h"
#include "server/mixed_text.h"
#include "server/report.h"
#include "server/routes.h"

typedef struct {
    const json_t *selection; /* response_fields */
    bool returns_tokens;
} native_state;

static json_t *news_json(const generation *g, const completion *c, completion_news news,
                         bool is_last) {
    const native_state *s = g->state;
    json_t *tokens = json_array();
    for (size_t i = news.tokens.first; s->returns_tokens && i < news.tokens.end; i++)
        tokens = with_item(tokens, json_integer(c->tokens[i].id));
    json_t *result =
        json_pack("{sisososbsisIsI}", "index", (int)c->index, "content", json_text(news.text),
                  "tokens", tokens, "stop", is_last, "id_slot", -1, "tokens_predicted",
                  (json_int_t)c->count, "tokens_evaluated", (json_int_t)c->prompt->count);
    if (g->settings.request.logprob_count && news.tokens.first < news.tokens.end)
        result = with_field(result, "completion_probabilities",
                            logprobs_json(c, news.tokens.first, news.tokens.end));
    if (is_last || g->settings.timings_per_token)
        result = with_field(result, "timings", timings_json(c));
    return result;
}

/* `path` has slashes between its keys. */
static json_t *value_at(json_t *value, const char *path) {
    for (size_t size;; path += size + 1) {
        size = strcspn(path, "/");
        value = json_object_getn(value, path, size);
        if (!path[size]) return value;
    }
}

static json_t *select_fields(json_t *result, const json_t *paths) {
    if (!result || !json_array_size(paths)) return result;
    json_t *selected = json_object();
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        json_t *value = path ? value_at(result, path) : NULL;
        if (value) selected = with_field(selected, path, json_incref(value));
    }
    json_decref(result);
    return selected;
}

static json_t *final_json(const generation *g, const completion *c, completion_news news) {
    const served_model *served = &g->service->served;
    const char *stop_type = c->end == END_TOKEN         ? "eos"
                            : c->end == END_STOP_STRING ? "word"
                                                        : "limit";
    json_t *result = news_json(g, c, news, true);
    json_t *more = json_pack(
        "{sososo sbsb ssso sI}", "model", json_text(slice_of(g->service->name)),
        "generation_settings", settings_json(&g->settings), "prompt",
        decode_to_json(served->vocab, c->prompt), "has_new_line",
        memchr(strbuf_string(&c->text), '\n', c->text.size) != NULL, "truncated",
        c->end == END_CONTEXT_FULL, "stop_type", stop_type, "stopping_word", json_text(c->stop),
        "tokens_cached", (json_int_t)(c->prompt->count + MAX(c->count, 1) - 1));
    return select_fields(with_fields(result, more), ((const native_state *)g->state)->selection);
}

static json_t *whole_result(generation *g, completion *c) {
    return final_json(g, c, take_news(c));
}

static json_t *whole(generation *g) {
    if (g->count == 1) return whole_result(g, g->answers);
    json_t *results = json_array();
    for (size_t i = 0; i < g->count; i++)
        results = with_item(results, whole_result(g, &g->answers[i]));
    return results;
}

static void advance(generation *g, completion *c, strbuf *out) {
    completion_news news = take_news(c);
    if (news.text.size || news.tokens.first < news.tokens.end)
        append_event(out, news_json(g, c, news, false));
    if (c->end != END_NOT_YET) append_event(out, whole_result(g, c));
}

static void progress(generation *g, const completion *c, prompt_progress p, strbuf *out) {
    json_t *event = news_json(g, c, (completion_news){.text = slice_of("")}, false);
    append_event(out, with_field(event, "prompt_progress", progress_json(c, p)));
}

static keel_status create(call *c, generation **created, keel_error *err) {
    static const dialect native = {"", whole, .progress = progress, .advance = advance,
                                   .state_size = sizeof(native_state)};
    TRY(generation_create(c, &native, created, err));
    generation *g = *created;
    native_state *s = g->state;
    s->selection = field_of_type(&c->fields, "response_fields", JSON_ARRAY);
    s->returns_tokens = field_flag(&c->fields, "return_tokens", false) || g->settings.stream;
    return KEEL_OK;
}

keel_status route_completion(call *c, keel_error *err) {
    generation *g;
    TRY(create(c, &g, err));
    TRY(generation_read_prompts(g, c, err));
    return generation_run(g, c, err);
}

keel_status route_infill(call *c, keel_error *err) {
    const served_model *served = &c->service->served;
    generation *g;
    TRY(create(c, &g, err));
    infill_request wanted = {&c->service->infill, served->vocab, served->suffix_first, &c->bound};
    TRY(infill_prompt(&wanted, &c->fields, g->prompts, err));
    return generation_run(g, c, err);
}
