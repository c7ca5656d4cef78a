#include "server/report.h"

#include "os/clock.h"
#include "server/http/respond.h"
#include "server/mixed_text.h"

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

json_t *progress_json(const completion *c, prompt_progress p) {
    return json_pack("{sIsIsIsI}", "total", (json_int_t)c->prompt->count, "cache",
                     (json_int_t)p.cached, "processed", (json_int_t)p.done, "time_ms",
                     (json_int_t)((clock_seconds() - p.start_time) * 1e3));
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
