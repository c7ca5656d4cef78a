#include "generate/completion.h"

#include "base/alloc.h"
#include "os/clock.h"
#include "text/utf8.h"

keel_status completion_open(completion *c, const completion_plan *plan, size_t index,
                            const engine *e, generation_request *work, keel_error *err) {
    const completion_request *r = plan->request;
    *c = (completion){.index = index,
                      .request = r,
                      .prompt = &plan->prompts[index / r->choices],
                      .vocab = plan->model->vocab,
                      .plan = plan};
    TRY(engine_check_spans(e, c->prompt->ids, c->prompt->count, plan->pictures.spans, err));
    sampler_options sampling = r->sampling;
    sampling.seed += index % r->choices;
    sampling.banned = tokenizer_banned(c->vocab, r->ignore_end, &sampling.banned_count);
    sampling.tok = c->vocab;
    if (r->limits_reasoning && r->chat.messages)
        sampling.budget = reply_budget(r->chat.template, plan->start.think, r->reasoning_tokens,
                                       r->reasoning_end);
    TRY(sampler_create(&sampling, engine_describe(e)->vocab_size, &c->chooser, err));
    if (plan->rules)
        TRY(grammar_matcher_create(plan->rules, plan->model->pieces, plan->matching, &c->matcher,
                                   err));
    if (plan->reply) TRY(reply_parser_create(plan->reply, fresh_bits(), &c->parser, err));

    const tokenizer_info *vocab = tokenizer_describe(c->vocab);
    /* A request for no tokens is run for one, so that its prompt is cached. */
    size_t most = r->max_tokens < 0 ? SIZE_MAX : (size_t)MAX(r->max_tokens, 1);
    *work = (generation_request){.prompt = c->prompt->ids,
                                 .prompt_count = c->prompt->count,
                                 .spans = plan->pictures.spans,
                                 .chooser = c->chooser,
                                 .max_tokens = most,
                                 .end_tokens = vocab->end_tokens,
                                 .end_token_count = vocab->end_token_count,
                                 .matcher = c->matcher,
                                 .vocab = c->vocab,
                                 .no_reuse = r->no_reuse,
                                 .cache_scope = r->cache_scope};
    return KEEL_OK;
}

void completion_close(completion *c) {
    reply_parser_free(c->parser);
    grammar_matcher_free(c->matcher);
    sampler_free(c->chooser);
    strbuf_free(&c->text);
    mem_free(c->tokens);
    mem_free(c->logprobs);
}

/* Tokens in */

pick pick_of(const token_event *event) {
    return (pick){.token = event->token,
                  .finish = event->finish,
                  .cached_tokens = event->cached_tokens,
                  .drafts = event->drafts,
                  .start_time = event->start_time,
                  .time = clock_seconds()};
}

static slice find_piece(const completion *c, pick picked) {
    bool shown = c->request->show_control;
    if (picked.finish == FINISH_END_TOKEN && !shown) return slice_of("");
    slice piece = c->parser && !shown ? reply_piece(c->plan->format, picked.token)
                                      : tokenizer_piece(c->vocab, picked.token, shown);
    bool is_first = piece.size && !c->count && c->plan->drops_first_space;
    return is_first ? tokenizer_first_piece(c->vocab, picked.token, true) : piece;
}

/* Cuts the text at the stop string that starts first, if there is one. */
static void cut_at_stop(completion *c) {
    const char *open = strbuf_string(&c->text) + c->settled_text, *first = NULL;
    for (size_t i = 0; i < c->request->stop_count; i++) {
        slice stop = c->request->stops[i];
        const char *found = memmem(open, c->text.size - c->settled_text, stop.data, stop.size);
        if (!found || (first && first <= found)) continue;
        first = found;
        c->stop = stop;
    }
    if (!first) return;
    strbuf_truncate(&c->text, (size_t)(first - c->text.data));
    c->end = END_STOP_STRING;
}

/* A control token has no text, but a client may name it as a stop string, as editors do. */
static void stop_at_control(completion *c, token_id token) {
    slice spelling = tokenizer_piece(c->vocab, token, true);
    for (size_t i = 0; i < c->request->stop_count; i++) {
        if (!slice_equal(c->request->stops[i], spelling)) continue;
        c->stop = c->request->stops[i];
        c->end = END_STOP_STRING;
    }
}

/* As in llama-server, a line that is cut keeps its blanks, and an empty line counts. */
static void cut_at_line(completion *c, size_t from) {
    const completion_request *r = c->request;
    bool is_late = r->most_seconds > 0 && c->last_time - c->first_time > r->most_seconds;
    for (size_t at = from; at < c->text.size; at++) {
        char byte = c->text.data[at];
        if (c->indent_left && byte != ' ' && byte != '\t') {
            strbuf_truncate(&c->text, at);
            c->end = END_MAX_TOKENS;
            return;
        }
        c->indent_left = byte == '\n' ? r->least_indent : MAX(c->indent_left, 1) - 1;
        if (byte == '\n' && is_late && c->end == END_NOT_YET) c->end = END_MAX_TOKENS;
    }
}

static bool may_start_a_stop(const completion *c, size_t at) {
    slice tail = {strbuf_string(&c->text) + at, c->text.size - at};
    for (size_t i = 0; i < c->request->stop_count; i++)
        if (slice_starts_with(c->request->stops[i], tail)) return true;
    return false;
}

/* A character that the end cuts off is never settled. */
static void settle(completion *c) {
    bool has_ended = c->end != END_NOT_YET;
    size_t whole = c->text.size - utf8_unfinished_size(strbuf_slice(&c->text));
    while (c->settled_text < whole && (has_ended || !may_start_a_stop(c, c->settled_text)))
        c->settled_text++;
    if (has_ended && c->end != END_STOP_STRING) c->settled_tokens = c->count;
    while (c->settled_tokens < c->count &&
           c->tokens[c->settled_tokens].text_start < c->settled_text)
        c->settled_tokens++;
}

static bool append_token(completion *c, pick picked, const token_logprob *logprobs) {
    size_t stride = c->request->logprob_count;
    if (!RESERVE(c->tokens, c->capacity, c->count + 1) ||
        !RESERVE(c->logprobs, c->logprob_capacity, (c->count + 1) * stride))
        return false;
    if (stride) memcpy(c->logprobs + c->count * stride, logprobs, stride * sizeof *logprobs);
    slice piece = find_piece(c, picked);
    c->tokens[c->count++] = (placed_token){picked.token, c->text.size};
    strbuf_append(&c->text, piece.data, piece.size);
    c->end = picked.finish == FINISH_END_TOKEN      ? END_TOKEN
             : picked.finish == FINISH_MAX_TOKENS   ? END_MAX_TOKENS
             : picked.finish == FINISH_CONTEXT_FULL ? END_CONTEXT_FULL
                                                    : END_NOT_YET;
    cut_at_line(c, c->tokens[c->count - 1].text_start);
    cut_at_stop(c);
    if (!piece.size && c->end != END_TOKEN) stop_at_control(c, picked.token);
    settle(c);
    return !c->text.failed;
}

static slice take_text(completion *c) {
    slice text = {strbuf_string(&c->text) + c->sent_text, c->settled_text - c->sent_text};
    c->sent_text = c->settled_text;
    return text;
}

keel_status completion_add(completion *c, pick picked, const token_logprob *logprobs,
                           keel_error *err) {
    if (c->end != END_NOT_YET) return KEEL_OK;
    if (picked.finish == FINISH_GRAMMAR_FAILED) return grammar_matcher_status(c->matcher, err);
    if (c->count == 0) {
        c->cached_tokens = picked.cached_tokens;
        c->start_time = picked.start_time;
        c->first_time = picked.time;
    }
    c->last_time = picked.time;
    c->drafts = picked.drafts;
    if (c->request->max_tokens == 0)
        c->end = END_MAX_TOKENS;
    else if (!append_token(c, picked, logprobs))
        return FAIL_MEMORY(err, "the answer");
    if (!c->parser) return KEEL_OK;
    TRY(reply_parser_push(c->parser, take_text(c), err));
    return c->end == END_NOT_YET ? KEEL_OK
                                 : reply_parser_finish(c->parser, c->end == END_TOKEN, err);
}

/* Events out */

bool completion_next(completion *c, completion_event *event) {
    static const event_kind kinds[] = {[REPLY_REASONING] = EVENT_REASONING,
                                       [REPLY_CONTENT] = EVENT_TEXT,
                                       [REPLY_CALL] = EVENT_CALL};
    reply_delta delta;
    if (c->sent_tokens < c->settled_tokens) {
        *event = (completion_event){EVENT_TOKENS, .tokens = {c->sent_tokens, c->settled_tokens}};
        c->sent_tokens = c->settled_tokens;
    } else if (c->parser && reply_parser_next(c->parser, &delta)) {
        *event = (completion_event){kinds[delta.part], .text = delta.text, .call = delta.index,
                                    .id = delta.id, .name = delta.name};
    } else if (completion_has_text(c)) {
        *event = (completion_event){EVENT_TEXT, .text = take_text(c)};
    } else if (c->end != END_NOT_YET && !c->sent_finish) {
        *event = (completion_event){.kind = EVENT_FINISH};
        c->sent_finish = true;
    } else {
        return false;
    }
    return true;
}

bool completion_called(const completion *c) {
    return (c->end == END_TOKEN || c->end == END_STOP_STRING) && c->parser &&
           reply_parser_called(c->parser);
}

bool completion_breaks_form(const completion *c) {
    return c->end != END_TOKEN && c->matcher && !grammar_matcher_is_complete(c->matcher);
}
