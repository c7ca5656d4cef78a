#include "cli/answer.h"

#include "cli/console.h"
#include "os/clock.h"
#include "os/terminal.h"
#include "text/utf8.h"

static uint64_t choose_seed(int64_t wanted) {
    /* llama.cpp keeps its seed in 32 bits, where -1 is this. */
    if (wanted >= 0 && wanted != UINT32_MAX) return (uint64_t)wanted;
    uint64_t seed = fresh_bits() % UINT32_MAX;
    log_line(LOG_DEBUG, "the seed is %llu", (unsigned long long)seed);
    return seed;
}

keel_status answerer_open(answerer *a, const cli_options *options, const sampling_flags *sampling,
                          const loaded_model *loaded, keel_error *err) {
    a->options = options;
    a->loaded = loaded;
    sampler_options wanted = {.temperature = (float)sampling->temperature,
                              .top_k = (int32_t)sampling->top_k,
                              .top_p = (float)sampling->top_p,
                              .min_p = (float)sampling->min_p,
                              .repeat_last_n = (int32_t)sampling->repeat_last_n,
                              .repeat_penalty = (float)sampling->repeat_penalty,
                              .frequency_penalty = (float)sampling->frequency_penalty,
                              .presence_penalty = (float)sampling->presence_penalty,
                              .seed = choose_seed(sampling->seed)};
    wanted.banned = tokenizer_banned(loaded->vocab, sampling->ignore_eos, &wanted.banned_count);
    TRY(sampler_create(&wanted, engine_describe(loaded->engine)->vocab_size, &a->chooser, err));
    return batcher_create(loaded->engine, &a->batcher, err);
}

void answerer_close(answerer *a) {
    batcher_free(a->batcher);
    sampler_free(a->chooser);
    token_list_free(&a->answer);
}

typedef struct {
    utf8_stream characters;
    strbuf whole;
    bool mid_line;
    size_t picked, cached;
    finish_reason finish;
    double start_time, first_time, last_time;
} answer_stream;

static keel_status write_whole_characters(answer_stream *s, keel_error *err) {
    if (s->whole.failed) return FAIL_MEMORY(err, "the answer");
    if (s->whole.size) s->mid_line = s->whole.data[s->whole.size - 1] != '\n';
    out_write(strbuf_slice(&s->whole));
    strbuf_truncate(&s->whole, 0);
    return out_flush(err);
}

static keel_status take_token(answerer *a, answer_stream *s, const token_event *event,
                              keel_error *err) {
    s->last_time = clock_seconds();
    if (s->picked++ == 0) s->first_time = s->last_time;
    s->cached = event->cached_tokens;
    s->finish = event->finish;
    if (s->finish == FINISH_GRAMMAR_FAILED) return grammar_matcher_status(a->matcher, err);
    bool special = a->options->sampling.show_special;
    if (s->finish == FINISH_END_TOKEN && !special) return KEEL_OK;

    slice piece = tokenizer_piece(a->loaded->vocab, event->token, special);
    /* A message, unlike continued text, does not start with SentencePiece's added space. Under
     * a grammar the space is part of the match. */
    if (s->picked == 1 && !a->options->chat.raw && !a->matcher)
        piece = tokenizer_first_piece(a->loaded->vocab, event->token, special);
    if (s->finish != FINISH_END_TOKEN && !token_list_append(&a->answer, &event->token, 1))
        return FAIL_MEMORY(err, "the answer");
    utf8_stream_push(&s->characters, piece, &s->whole);
    return write_whole_characters(s, err);
}

static keel_status generate(answerer *a, size_t prompt_count, answer_stream *s, keel_error *err) {
    while (s->finish == FINISH_NOT_YET && !interrupt_pending()) {
        const token_event *events;
        size_t count;
        TRY(batcher_step(a->batcher, &events, &count, err));
        if (count)
            TRY(take_token(a, s, events, err));
        else
            progress_count("reading the prompt", engine_length(a->loaded->engine, 0), prompt_count,
                           "tokens");
    }
    return KEEL_OK;
}

static void report_speed(const answer_stream *s, size_t prompt_count) {
    char cached[48] = "", rate[48] = "";
    if (s->cached) snprintf(cached, sizeof cached, " (%zu cached)", s->cached);
    /* The first token comes with the prompt. */
    if (s->picked > 1)
        snprintf(rate, sizeof rate, ", %.1f a second",
                 (double)(s->picked - 1) / (s->last_time - s->first_time));
    log_line(LOG_INFO, "prompt: %zu tokens%s, %.1f a second; answer: %zu token%s%s", prompt_count,
             cached, (double)(prompt_count - s->cached) / (s->first_time - s->start_time),
             s->picked, s->picked == 1 ? "" : "s", rate);
}

keel_status stream_answer(answerer *a, const token_list *prompt, keel_error *err) {
    const engine *e = a->loaded->engine;
    const tokenizer_info *vocab = tokenizer_describe(a->loaded->vocab);
    int64_t limit = a->options->sampling.max_tokens;
    a->answer.count = 0;
    if (limit == 0) return engine_check_prompt(e, prompt->ids, prompt->count, err);

    generation_request request = {.prompt = prompt->ids,
                                  .prompt_count = prompt->count,
                                  .chooser = a->chooser,
                                  .matcher = a->matcher,
                                  .max_tokens = limit < 0 ? SIZE_MAX : (size_t)limit,
                                  .end_tokens = vocab->end_tokens,
                                  .end_token_count = vocab->end_token_count};
    answer_stream s = {.start_time = clock_seconds()};
    request_id id;
    TRY(batcher_submit(a->batcher, &request, &id, err));
    keel_status status = generate(a, prompt->count, &s, err);
    batcher_cancel(a->batcher, id);
    progress_end();
    /* What the stream still holds is the start of a character that was cut off: it is dropped. */
    if (s.mid_line || (interrupt_pending() && is_terminal(stdout))) out_printf("\n");
    keel_error unreported;
    keel_status flushed = out_flush(status == KEEL_OK ? err : &unreported);
    strbuf_free(&s.whole);
    TRY(status);
    TRY(flushed);
    if (s.finish == FINISH_CONTEXT_FULL)
        log_line(LOG_WARNING, "the answer is cut short: the context of %zu tokens is full (see -c)",
                 engine_describe(e)->context);
    if (s.finish == FINISH_MAX_TOKENS && a->matcher && !grammar_matcher_is_complete(a->matcher))
        log_line(LOG_WARNING, "the answer is cut short by -n, before its grammar is complete");
    if (s.picked) report_speed(&s, prompt->count);
    return KEEL_OK;
}
