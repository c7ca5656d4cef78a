#include "server/generation.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "server/mixed_text.h"
#include "server/respond.h"

static void generation_free(void *self) {
    generation *g = self;
    job_close(g->job);
    for (candidate *c = g->candidates; c && c < g->candidates + g->count; c++) {
        completion_free(&c->answer);
        sampler_free(c->chooser);
        grammar_matcher_free(c->matcher);
        reply_parser_free(c->parser);
    }
    for (size_t i = 0; i < g->prompt_count; i++) token_list_free(&g->prompts[i]);
    mem_free(g->candidates);
    mem_free(g->requests);
    pick_list_free(&g->picks);
    reply_plan_free(g->plan);
    grammar_free(g->rules);
    settings_free(&g->settings);
    json_decref(g->body);
    mem_free(g);
}

keel_status generation_create(call *c, const dialect *d, generation **created, keel_error *err) {
    generation *g = *created = NEW(generation);
    if (!g) return FAIL_MEMORY(err, "the request");
    http_on_close(c->x, generation_free, g);
    g->service = c->service;
    g->dialect = d;
    g->body = json_incref(c->fields.body);
    g->created = time(NULL);
    g->x = c->x;
    g->prompt_count = 1;
    snprintf(g->id, sizeof g->id, "%s%016" PRIx64, d->id_prefix, fresh_bits());
    keel_status status = settings_read(&g->settings, &c->fields, c->service->served.vocab, err);
    if (status != KEEL_OK) c->cause_for_log = NULL;
    return status;
}

/* An array with an id of its own in it is one prompt. */
static bool is_list_of_prompts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_number(json_array_get(value, i))) return false;
    return json_array_size(value) > 0;
}

keel_status generation_read_prompts(generation *g, call *c, keel_error *err) {
    const json_t *value = field_value(&c->fields, "prompt");
    bool is_list = is_list_of_prompts(value);
    if (is_list && json_array_size(value) > MAX_CHOICES)
        return FAIL(err, KEEL_ERROR_LIMIT, "send them in several requests",
                    "the field 'prompt' has more than %d prompts", MAX_CHOICES);
    if (is_list) g->prompt_count = json_array_size(value);
    encode_options options = {.add_special = true, .parse_control = true, .bound = &c->bound};
    for (size_t i = 0; i < g->prompt_count; i++) {
        TRY(encode_mixed(g->service->served.vocab, "prompt",
                         is_list ? json_array_get(value, i) : value, options, &g->prompts[i], err));
        if (g->prompts[i].count > c->bound.context) break; /* generation_run refuses them all */
    }
    return KEEL_OK;
}

/* Setting out */

static keel_status compile_structure(generation *g, keel_error *err) {
    const generation_settings *s = &g->settings;
    if (g->plan) return KEEL_OK;
    if (s->json) return grammar_from_schema(s->schema, &g->rules, err);
    return s->gbnf.size ? grammar_compile(s->gbnf, g->service->served.vocab, &g->rules, err)
                        : KEEL_OK;
}

static keel_status prepare_candidate(generation *g, size_t index, keel_error *err) {
    const served_model *served = &g->service->served;
    const tokenizer_info *vocab = tokenizer_describe(served->vocab);
    const generation_settings *s = &g->settings;
    const token_list *prompt = &g->prompts[index / s->choices];
    candidate *c = &g->candidates[index];
    *c = (candidate){.index = index,
                     .answer = {.settings = s, .prompt = prompt, .vocab = served->vocab}};
    TRY(engine_check_prompt(served->engine, prompt->ids, prompt->count, err));

    sampler_options sampling = s->sampling;
    sampling.seed += index % s->choices;
    TRY(sampler_create(&sampling, engine_describe(served->engine)->vocab_size, &c->chooser, err));
    matcher_options matching = {0};
    const grammar *rules = g->plan ? reply_plan_grammar(g->plan, &matching) : g->rules;
    if (rules) TRY(grammar_matcher_create(rules, g->service->pieces, matching, &c->matcher, err));
    if (g->plan) TRY(reply_parser_create(g->plan, fresh_bits(), &c->parser, err));

    g->requests[index] = (generation_request){
        .prompt = prompt->ids,
        .prompt_count = prompt->count,
        .chooser = c->chooser,
        .max_tokens = s->max_tokens < 0 ? SIZE_MAX : (size_t)MAX(s->max_tokens, 1),
        .end_tokens = vocab->end_tokens,
        .end_token_count = vocab->end_token_count,
        .matcher = c->matcher,
        .no_reuse = !s->cache_prompt,
        .cache_scope = http_client(g->x)};
    return KEEL_OK;
}

static keel_status prepare(generation *g, call *c, keel_error *err) {
    const served_model *served = &g->service->served;
    const engine_limits *limits = engine_describe(served->engine);
    size_t most = MIN(MAX_CHOICES, limits->sequences + served->queue_limit);
    g->count = g->unended = g->prompt_count * g->settings.choices;
    if (g->count > most)
        return FAIL(err, KEEL_ERROR_LIMIT, "lower 'n', or send fewer prompts",
                    "the request asks for %zu answers, and the limit is %zu", g->count, most);
    if (g->settings.logprob_count > limits->vocab_size)
        g->settings.logprob_count = limits->vocab_size + 1;
    c->cause_for_log = "the grammar or schema cannot be used";
    TRY(compile_structure(g, err));
    c->cause_for_log = NULL;
    g->candidates = NEW_ARRAY(candidate, g->count);
    g->requests = NEW_ARRAY(generation_request, g->count);
    if (!g->candidates || !g->requests) return FAIL_MEMORY(err, "the request");
    for (size_t i = 0; i < g->count; i++) TRY(prepare_candidate(g, i, err));
    return KEEL_OK;
}

/* Receiving */

static slice find_piece(const generation *g, const candidate *c, const pick *picked) {
    const served_model *served = &g->service->served;
    if (served->show_control) return tokenizer_piece(served->vocab, picked->token, true);
    if (picked->finish == FINISH_END_TOKEN) return slice_of("");
    slice piece = g->plan ? reply_piece(g->service->format, picked->token)
                          : tokenizer_piece(served->vocab, picked->token, false);
    bool is_first = piece.size && !c->answer.count && g->starts_message;
    return is_first ? tokenizer_first_piece(served->vocab, picked->token, true) : piece;
}

static void log_end(const completion *c) {
    log_line(LOG_INFO, "prompt: %zu tokens (%zu cached) in %.2f s; answer: %zu in %.2f s%s",
             c->prompt->count, c->cached_tokens, c->first_time - c->start_time, c->count,
             c->last_time - c->first_time,
             c->end == END_CONTEXT_FULL ? ", cut short by the context (see -c)" : "");
}

/* Waits for tokens and takes them in, appending events to `out` if there is one. It leaves no
 * picks if the client has gone. */
static keel_status receive(generation *g, strbuf *out, keel_error *err) {
    TRY(job_wait(g->job, http_socket(g->x), &g->picks, err));
    for (size_t i = 0; i < g->picks.count; i++) {
        const pick *picked = &g->picks.items[i];
        candidate *c = &g->candidates[picked->request];
        if (c->answer.end != END_NOT_YET) continue;
        slice piece = find_piece(g, c, picked);
        if (!completion_add(&c->answer, picked, g->picks.logprobs + i * g->settings.logprob_count,
                            piece))
            return FAIL_MEMORY(err, "the answer");
        if (c->answer.end != END_NOT_YET) {
            job_drop(g->job, c->index);
            g->unended--;
            log_end(&c->answer);
        }
        if (out) g->dialect->advance(g, c, out);
    }
    return KEEL_OK;
}

static stream_state next_events(void *self, strbuf *out) {
    generation *g = self;
    if (!g->is_open) {
        g->is_open = true;
        if (g->dialect->open) g->dialect->open(g, out);
        return STREAM_MORE;
    }
    keel_error err;
    if (receive(g, out, &err) != KEEL_OK) {
        http_log_refusal(g->x, status_for(&err), err.cause);
        append_event(out, error_json(status_for(&err), &err));
        return STREAM_END;
    }
    if (!g->picks.count) return STREAM_BROKEN;
    if (g->unended) return STREAM_MORE;
    if (g->dialect->close) g->dialect->close(g, out);
    return STREAM_END;
}

static keel_status respond_whole(generation *g, exchange *x, keel_error *err) {
    while (g->unended) {
        TRY(receive(g, NULL, err));
        if (!g->picks.count) return KEEL_OK;
    }
    respond_json(x, 200, g->dialect->whole(g));
    return KEEL_OK;
}

keel_status generation_run(generation *g, call *c, keel_error *err) {
    c->cause_for_log = NULL;
    TRY(fields_finish(&c->fields, err));
    size_t longest = 0;
    for (size_t i = 0; i < g->prompt_count; i++) longest = MAX(longest, g->prompts[i].count);
    if (longest > c->bound.context) {
        refuse_long_prompt(c->x, longest, true, c->bound.context);
        return KEEL_OK;
    }
    TRY(prepare(g, c, err));
    job_order order = {g->requests, g->count, g->settings.logprob_count, http_wakeup(c->x)};
    keel_status status = worker_submit(g->service->worker, order, &g->job, err);
    if (status == KEEL_ERROR_LIMIT) {
        respond_error(c->x, 429, err, NULL);
        return KEEL_OK;
    }
    TRY(status);
    if (!g->settings.stream) return respond_whole(g, c->x, err);
    http_respond_with_events(c->x, next_events, g);
    return KEEL_OK;
}
