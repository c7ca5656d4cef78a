#include "server/generation.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "server/http/respond.h"
#include "server/mixed_text.h"

static void generation_free(void *self) {
    generation *g = self;
    job_close(g->job);
    for (size_t i = 0; g->answers && i < g->count; i++) completion_close(&g->answers[i]);
    mem_free(g->answers);
    mem_free(g->work);
    if (g->state && g->dialect->free_state) g->dialect->free_state(g->state);
    mem_free(g->state);
    blocks_free(&g->blocks);
    pick_list_free(&g->picks);
    completion_plan_close(&g->plan);
    for (size_t i = 0; i < COUNT_OF(g->prompts); i++) token_list_free(&g->prompts[i]);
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
    g->arrival_time = c->arrival_time;
    g->ready_time = clock_seconds();
    g->x = c->x;
    if (d->state_size && !(g->state = mem_alloc(1, d->state_size)))
        return FAIL_MEMORY(err, "the request");
    g->settings.request = (completion_request){.prompts = g->prompts,
                                               .prompt_count = 1,
                                               .show_control = c->service->served.show_control,
                                               .cache_scope = http_caller(c->x)};
    snprintf(g->id, sizeof g->id, "%s%016" PRIx64, d->id_prefix, fresh_bits());
    keel_status status = settings_read(&g->settings, &c->fields, c->service->served.vocab, err);
    if (d->blocks && g->settings.request.choices > 1)
        field_refuse(&c->fields, "n", "it only on /v1/chat/completions and /v1/completions");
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
    completion_request *r = &g->settings.request;
    if (is_list) r->prompt_count = json_array_size(value);
    encode_options options = {.add_special = true, .parse_control = true, .bound = &c->bound};
    for (size_t i = 0; i < r->prompt_count; i++) {
        TRY(encode_mixed(g->service->served.vocab, "prompt",
                         is_list ? json_array_get(value, i) : value, options, &g->prompts[i], err));
        if (g->prompts[i].count > c->bound.context) break; /* generation_run refuses them all */
    }
    return KEEL_OK;
}

keel_status generation_read_infill(generation *g, call *c, keel_error *err) {
    const service *v = g->service;
    infill_request wanted = {&v->infill, v->served.vocab, v->served.suffix_first, &c->bound};
    return infill_plain_prompt(&wanted, &c->fields, g->prompts, err);
}

/* Setting out */

static keel_status plan_prompt(generation *g, keel_error *err) {
    return completion_plan_prompt(&g->plan, &g->service->generator, &g->settings.request, err);
}

static keel_status plan_form(generation *g, call *c, const char *cause_for_log, keel_error *err) {
    c->cause_for_log = cause_for_log;
    TRY(completion_plan_form(&g->plan, err));
    c->cause_for_log = NULL;
    return KEEL_OK;
}

keel_status generation_plan_chat(generation *g, call *c, keel_error *err) {
    /* With --special, the answer is shown just as it was written. */
    g->settings.request.is_message = !g->settings.request.show_control;
    TRY(plan_prompt(g, err));
    return plan_form(g, c, "the tools, grammar or schema cannot be used", err);
}

static keel_status prepare(generation *g, call *c, keel_error *err) {
    const served_model *served = &g->service->served;
    const engine_limits *limits = engine_describe(served->engine);
    completion_request *r = &g->settings.request;
    size_t most = MIN(MAX_CHOICES, limits->sequences + served->queue_limit);
    g->count = g->unended = g->plan.prompt_count * r->choices;
    if (g->count > most)
        return FAIL(err, KEEL_ERROR_LIMIT, "lower 'n', or send fewer prompts",
                    "the request asks for %zu answers, and the limit is %zu", g->count, most);
    r->logprob_count = MIN(r->logprob_count, limits->vocab_size + 1);
    if (!r->chat.messages) TRY(plan_form(g, c, "the grammar or schema cannot be used", err));
    g->answers = NEW_ARRAY(completion, g->count);
    g->work = NEW_ARRAY(generation_request, g->count);
    if (!g->answers || !g->work) return FAIL_MEMORY(err, "the request");
    for (size_t i = 0; i < g->count; i++)
        TRY(completion_open(&g->answers[i], &g->plan, i, served->engine, &g->work[i], err));
    return KEEL_OK;
}

/* Receiving */

static void log_end(const generation *g, const completion *c) {
    log_line(LOG_INFO, "%s: prompt: %zu tokens (%zu cached) in %.2f s; answer: %zu in %.2f s%s",
             g->service->name, c->prompt->count, c->cached_tokens, c->first_time - c->start_time,
             c->count, c->last_time - c->first_time,
             c->end == END_CONTEXT_FULL ? ", cut short by the context (see -c)" : "");
}

/* Waits for tokens and takes them in, appending events to `out` if there is one. It leaves the
 * picks empty if the client has gone. */
static keel_status receive(generation *g, strbuf *out, keel_error *err) {
    TRY(job_wait(g->job, http_socket(g->x), &g->picks, err));
    const dialect *d = g->dialect;
    g->out = out;
    if (g->picks.has_progress)
        d->progress(g, &g->answers[g->picks.progress_request], g->picks.progress, out);
    for (size_t i = 0; i < g->picks.count; i++) {
        completion *c = &g->answers[g->picks.items[i].request];
        if (c->end != END_NOT_YET) continue;
        const token_logprob *logprobs = g->picks.logprobs + i * c->request->logprob_count;
        TRY(completion_add(c, g->picks.items[i], logprobs, err));
        if (c->end != END_NOT_YET) {
            job_drop(g->job, c->index);
            g->unended--;
            log_end(g, c);
        }
        if (d->blocks)
            blocks_advance(&g->blocks, c, out ? d->blocks : &(block_handlers){0}, g);
        else if (out)
            d->advance(g, c, out);
    }
    return g->blocks.failed ? FAIL_MEMORY(err, "the answer") : KEEL_OK;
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
        if (g->dialect->fail)
            g->dialect->fail(g, &err, out);
        else
            append_event(out, error_json(g->x, status_for(&err), &err));
        return STREAM_END;
    }
    if (pick_list_is_empty(&g->picks)) return STREAM_BROKEN;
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
    if (!g->settings.request.chat.messages) TRY(plan_prompt(g, err));
    size_t longest = 0;
    for (size_t i = 0; i < g->plan.prompt_count; i++)
        longest = MAX(longest, g->plan.prompts[i].count);
    if (longest > c->bound.context) {
        refuse_long_prompt(c->x, longest, true, c->bound.context);
        return KEEL_OK;
    }
    TRY(prepare(g, c, err));
    job_order order = {g->work, g->count, g->settings.request.logprob_count,
                       .news = http_wakeup(c->x)};
    order.reports_progress =
        g->settings.stream && g->settings.reports_progress && g->dialect->progress;
    keel_status status = worker_submit(g->service->worker, order, &g->job, err);
    if (status == KEEL_ERROR_LIMIT) {
        respond_error(c->x, 429, err, NULL);
        return KEEL_OK;
    }
    TRY(status);
    if (!g->settings.stream) return respond_whole(g, c->x, err);
    const char *type = g->dialect->stream_type;
    http_respond_with_stream(c->x, type ? type : EVENT_STREAM, next_events, g);
    return KEEL_OK;
}
