#include "cli/answer.h"

#include "cli/console.h"
#include "cli/sampling.h"
#include "os/terminal.h"

keel_status answerer_open(answerer *a, const cli_options *options, const loaded_model *loaded,
                          output_form form, keel_error *err) {
    a->loaded = loaded;
    a->model.vocab = loaded->vocab;
    a->model.eyes = loaded->eyes;
    sampling_flags flags = options->sampling;
    sampler_options sampling;
    TRY(choose_sampling(options, loaded->file, &sampling, err));
    TRY(read_bias_flags(options, loaded->vocab, a->biases, err));
    sampling.biases = a->biases;
    sampling.bias_count = flags.biases.count;
    sampling.seed = choose_seed(flags.seed);
    if (sampling.seed != (uint64_t)flags.seed)
        log_line(LOG_DEBUG, "the seed is %llu", (unsigned long long)sampling.seed);
    a->request = (completion_request){
        .choices = 1,
        .handling = REPLY_VERBATIM,
        .form = form,
        .sampling = sampling,
        .limits_reasoning = flags.reasoning_budget >= 0,
        .reasoning_tokens = (size_t)MAX(flags.reasoning_budget, 0),
        .reasoning_end = slice_of(flags.budget_message ? flags.budget_message : ""),
        .ignore_end = flags.ignore_eos,
        .max_tokens = flags.max_tokens,
        .is_message = !options->chat.raw,
        .show_control = flags.show_special};
    TRY(sampler_check(&sampling, err));
    return read_stop_flags(options, &a->request, &a->stops, err);
}

static void forget_question(answerer *a) {
    completion_close(&a->answer);
    completion_plan_close(&a->plan);
    a->answer = (completion){0};
    a->plan = (completion_plan){0};
    a->raw_prompt.count = 0;
    strbuf_truncate(&a->said, 0);
}

void answerer_close(answerer *a) {
    batcher_free(a->batcher);
    forget_question(a);
    generator_close(&a->model);
    token_list_free(&a->raw_prompt);
    strbuf_free(&a->said);
    json_decref(a->stops);
}

keel_status ask_to_continue(answerer *a, slice text, size_t context, size_t *size,
                            keel_error *err) {
    forget_question(a);
    a->bound = (prompt_bound){.context = context};
    encode_options raw = {.add_special = true, .parse_control = true, .bound = &a->bound};
    TRY(tokenizer_encode(a->model.vocab, text, raw, &a->raw_prompt, err));
    a->request.prompts = &a->raw_prompt;
    a->request.prompt_count = 1;
    *size = a->raw_prompt.count;
    return completion_plan_prompt(&a->plan, &a->model, &a->request, err);
}

keel_status ask_to_reply(answerer *a, const conversation *c, size_t context, size_t *size,
                         keel_error *err) {
    forget_question(a);
    a->bound = (prompt_bound){.context = context};
    if (reply_needs_parsing(c->format) && !a->request.show_control)
        a->request.handling = REPLY_PARSED;
    a->request.chat = (chat_prompt){.template = c->format,
                                    .messages = c->messages,
                                    .variables = c->variables,
                                    .bound = &a->bound};
    TRY(completion_plan_prompt(&a->plan, &a->model, &a->request, err));
    *size = a->plan.rendered.count;
    return KEEL_OK;
}

/* Parsed reasoning is shown as other models write it, unless the output is to have a form. */
static keel_status write_news(answerer *a, bool *mid_line, keel_error *err) {
    bool shows_reasoning = !a->request.form.json && !a->request.form.gbnf.data;
    for (completion_event event; completion_next(&a->answer, &event);) {
        if (event.kind != EVENT_TEXT && (event.kind != EVENT_REASONING || !shows_reasoning))
            continue;
        if (a->is_reasoning != (event.kind == EVENT_REASONING))
            out_write(slice_of(a->is_reasoning ? "\n</think>\n\n" : "<think>\n"));
        a->is_reasoning = event.kind == EVENT_REASONING;
        if (!a->is_reasoning) strbuf_append(&a->said, event.text.data, event.text.size);
        *mid_line = event.text.data[event.text.size - 1] != '\n';
        out_write(event.text);
    }
    return a->said.failed ? FAIL_MEMORY(err, "the answer") : out_flush(err);
}

static keel_status generate(answerer *a, bool *mid_line, keel_error *err) {
    completion *c = &a->answer;
    while (c->end == END_NOT_YET && !interrupt_pending()) {
        const token_event *events;
        size_t count;
        TRY(batcher_step(a->batcher, &events, &count, err));
        if (!count)
            progress_count("reading the prompt", engine_length(a->loaded->engine, 0),
                           c->prompt->count, "tokens");
        for (size_t i = 0; i < count; i++) {
            TRY(completion_add(c, pick_of(&events[i]), NULL, err));
            TRY(write_news(a, mid_line, err));
        }
    }
    return KEEL_OK;
}

static void report_end(const completion *c, size_t context) {
    if (c->end == END_CONTEXT_FULL)
        log_line(LOG_WARNING, "the answer is cut short: the context of %zu tokens is full (see -c)",
                 context);
    if ((c->end == END_MAX_TOKENS || c->end == END_STOP_STRING) && completion_breaks_form(c))
        log_line(LOG_WARNING, "the answer is cut short by %s, before its grammar is complete",
                 c->end == END_MAX_TOKENS ? "-n" : "-r");
    if (!c->count) return;
    char cached[48] = "", rate[48] = "", drafts[80] = "";
    if (c->cached_tokens) snprintf(cached, sizeof cached, " (%zu cached)", c->cached_tokens);
    /* The first token comes with the prompt. */
    if (c->count > 1)
        snprintf(rate, sizeof rate, ", %.1f a second",
                 (double)(c->count - 1) / (c->last_time - c->first_time));
    if (c->drafts.drafted)
        snprintf(drafts, sizeof drafts, "; drafts: %zu of %zu tokens accepted", c->drafts.accepted,
                 c->drafts.drafted);
    log_line(LOG_INFO, "prompt: %zu tokens%s, %.1f a second; answer: %zu token%s%s%s",
             c->prompt->count, cached,
             (double)(c->prompt->count - c->cached_tokens) / (c->first_time - c->start_time),
             c->count, c->count == 1 ? "" : "s", rate, drafts);
}

keel_status stream_answer(answerer *a, keel_error *err) {
    engine *e = a->loaded->engine;
    generation_request work;
    TRY(completion_plan_form(&a->plan, err));
    TRY(completion_open(&a->answer, &a->plan, 0, e, &work, err));
    a->request.sampling.seed++; /* or a chat's turns would all draw the same numbers */
    if (a->request.max_tokens == 0) return KEEL_OK;

    request_id id;
    bool mid_line = false;
    a->is_reasoning = false;
    if (!a->batcher) TRY(batcher_create(e, &a->batcher, err));
    TRY(batcher_submit(a->batcher, &work, &id, err));
    keel_status status = generate(a, &mid_line, err);
    batcher_cancel(a->batcher, id);
    progress_end();
    if (mid_line || (interrupt_pending() && is_terminal(stdout))) out_printf("\n");
    keel_error unreported;
    keel_status flushed = out_flush(status == KEEL_OK ? err : &unreported);
    TRY(status);
    TRY(flushed);
    report_end(&a->answer, engine_describe(e)->context);
    engine_log_expert_hits(e);
    return KEEL_OK;
}
