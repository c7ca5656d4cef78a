/* Requests, and the batcher's tokens as events with text. */
#include "api/boundary.h"
#include "api/context.h"
#include "base/alloc.h"
#include "text/sampler_keys.h"
#include "text/utf8.h"

struct stream {
    stream *next;
    request_id id;
    sampler *chooser;
    grammar *rules;
    grammar_matcher *matcher;
    utf8_stream characters;
    bool starts_message;
};

static void stream_free(stream *s) {
    grammar_matcher_free(s->matcher);
    grammar_free(s->rules);
    sampler_free(s->chooser);
    mem_free(s);
}

keel_status keel_request_default_sampling(const keel_model *m, keel_request *request,
                                          keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(m, err);
    REQUIRE(request, err);
    keel_request checked;
    TRY(COPY_SIZED(keel_request, &checked, request, json_schema, err));
    sampler_options own;
    TRY(sampler_defaults_of(m->file, NULL, &own, err));
    /* In a request, zero is the default and never a value. */
    request->temperature = own.temperature;
    request->top_k = own.top_p == 0 ? 1 : (uint32_t)MAX(own.top_k, 0);
    request->top_p = own.top_p;
    request->min_p = own.min_p;
    request->repeat_penalty = own.repeat_last_n ? own.repeat_penalty : 1;
    request->repeat_last_n = own.repeat_last_n < 0 ? SIZE_MAX : (size_t)own.repeat_last_n;
    return KEEL_OK;
}

static keel_status make_sampler(const keel_model *m, const keel_request *request, sampler **chooser,
                                keel_error *err) {
    size_t last_n = request->repeat_last_n;
    sampler_options wanted = {.temperature = request->temperature,
                              .top_k = (int32_t)MIN(request->top_k, INT32_MAX),
                              .top_p = request->top_p == 0 ? 1 : request->top_p,
                              .min_p = request->min_p,
                              .repeat_last_n = last_n > MAX_CONTEXT ? -1
                                               : last_n             ? (int32_t)last_n
                                                        : sampler_defaults().repeat_last_n,
                              .repeat_penalty =
                                  request->repeat_penalty == 0 ? 1 : request->repeat_penalty,
                              .frequency_penalty = request->frequency_penalty,
                              .presence_penalty = request->presence_penalty,
                              .seed = request->seed};
    wanted.banned = tokenizer_banned(m->vocab, request->ignore_end, &wanted.banned_count);
    return sampler_create(&wanted, m->info.vocab_size, chooser, err);
}

static keel_status compile_schema(const char *text, grammar **rules, keel_error *err) {
    json_t *schema;
    TRY(parse_json(text, "the schema", &schema, err));
    keel_status status = grammar_from_schema(schema, rules, err);
    json_decref(schema);
    return status;
}

static keel_status make_matcher(keel_context *c, const keel_request *request, stream *s,
                                keel_error *err) {
    const tokenizer *vocab = c->source->vocab;
    if (request->grammar && request->json_schema)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give only one",
                    "the request has both a grammar and a schema");
    if (request->grammar) TRY(grammar_compile(slice_of(request->grammar), vocab, &s->rules, err));
    if (request->json_schema) TRY(compile_schema(request->json_schema, &s->rules, err));
    if (!s->rules) return KEEL_OK;
    if (!c->pieces) TRY(piece_index_create(vocab, &c->pieces, err));
    return grammar_matcher_create(s->rules, c->pieces, (matcher_options){0}, &s->matcher, err);
}

static keel_status start_stream(keel_context *c, const keel_request *request, stream *s,
                                keel_error *err) {
    TRY(make_sampler(c->source, request, &s->chooser, err));
    TRY(make_matcher(c, request, s, err));
    /* Under a grammar the space is part of the match. */
    s->starts_message = request->is_message && !s->matcher;
    const tokenizer_info *vocab = tokenizer_describe(c->source->vocab);
    generation_request wanted = {.prompt = request->prompt,
                                 .prompt_count = request->prompt_count,
                                 .chooser = s->chooser,
                                 .max_tokens = request->max_tokens ? request->max_tokens : SIZE_MAX,
                                 .end_tokens = vocab->end_tokens,
                                 .end_token_count = vocab->end_token_count,
                                 .matcher = s->matcher};
    context_forget_scored(c);
    return batcher_submit(c->queue, &wanted, &s->id, err);
}

keel_status keel_submit(keel_context *context, const keel_request *request, uint64_t *id,
                        keel_error *err) {
    ALLOW_NO_ERROR(err);
    if (id) *id = 0;
    REQUIRE(context, err);
    REQUIRE(request, err);
    keel_request own;
    TRY(COPY_SIZED(keel_request, &own, request, json_schema, err));
    if (own.prompt_count) REQUIRE(own.prompt, err);
    stream *s = NEW(stream);
    if (!s) return FAIL_MEMORY(err, "a request");
    keel_status status = start_stream(context, &own, s, err);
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
    stream_free(s);
}

void keel_cancel(keel_context *context, uint64_t id) {
    if (!context) return;
    stream **link = link_to(context, id);
    if (*link) end_stream(context, link);
}

void context_end_streams(keel_context *context) {
    while (context->streams) end_stream(context, &context->streams);
}

/* What is held back at the end is the start of a character that was cut off: it is dropped. */
static keel_status write_text(keel_context *c, stream *s, const token_event *picked) {
    keel_error *err = &c->event_error;
    if (picked->finish == FINISH_GRAMMAR_FAILED) return grammar_matcher_status(s->matcher, err);
    if (picked->finish == FINISH_END_TOKEN) return KEEL_OK;
    const tokenizer *vocab = c->source->vocab;
    slice piece =
        (s->starts_message ? tokenizer_first_piece : tokenizer_piece)(vocab, picked->token, false);
    s->starts_message = false;
    utf8_stream_push(&s->characters, piece, &c->event_text);
    if (!c->event_text.failed) return KEEL_OK;
    strbuf_free(&c->event_text);
    return FAIL_MEMORY(err, "the answer");
}

static void fill_event(keel_context *c, stream *s, const token_event *picked) {
    static const keel_finish reasons[] = {[FINISH_NOT_YET] = KEEL_FINISH_NOT_YET,
                                          [FINISH_END_TOKEN] = KEEL_FINISH_END_TOKEN,
                                          [FINISH_MAX_TOKENS] = KEEL_FINISH_MAX_TOKENS,
                                          [FINISH_CONTEXT_FULL] = KEEL_FINISH_CONTEXT_FULL,
                                          [FINISH_GRAMMAR_FAILED] = KEEL_FINISH_FAILED};
    strbuf_truncate(&c->event_text, 0);
    bool failed = write_text(c, s, picked) != KEEL_OK;
    c->event = (keel_event){.request = s->id,
                            .token = failed ? NO_TOKEN : picked->token,
                            .finish = failed ? KEEL_FINISH_FAILED : reasons[picked->finish],
                            .text = strbuf_string(&c->event_text),
                            .text_size = c->event_text.size,
                            .logits = picked->logits,
                            .error = failed ? &c->event_error : NULL};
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
