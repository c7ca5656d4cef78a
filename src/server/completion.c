#include "server/completion.h"

#include "base/alloc.h"
#include "text/utf8.h"

/* Cuts the text at the stop string that starts first, if there is one. */
static void cut_at_stop(completion *c) {
    const char *open = strbuf_string(&c->text) + c->settled_text, *first = NULL;
    for (size_t i = 0; i < c->settings->stop_count; i++) {
        slice stop = c->settings->stops[i];
        const char *found = memmem(open, c->text.size - c->settled_text, stop.data, stop.size);
        if (!found || (first && first <= found)) continue;
        first = found;
        c->stop = stop;
    }
    if (!first) return;
    strbuf_truncate(&c->text, (size_t)(first - c->text.data));
    c->end = END_STOP_STRING;
}

static bool may_start_a_stop(const completion *c, size_t at) {
    slice tail = {strbuf_string(&c->text) + at, c->text.size - at};
    for (size_t i = 0; i < c->settings->stop_count; i++)
        if (slice_starts_with(c->settings->stops[i], tail)) return true;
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

bool completion_add(completion *c, const pick *picked, const token_logprob *logprobs, slice piece) {
    if (c->count == 0) {
        c->cached_tokens = picked->cached_tokens;
        c->start_time = picked->start_time;
        c->first_time = picked->time;
    }
    c->last_time = picked->time;
    /* A request for no tokens is run for one, so that its prompt is cached. */
    if (c->settings->max_tokens == 0) {
        c->end = END_MAX_TOKENS;
        return true;
    }
    size_t stride = c->settings->logprob_count;
    if (!RESERVE(c->tokens, c->capacity, c->count + 1) ||
        !RESERVE(c->logprobs, c->logprob_capacity, (c->count + 1) * stride))
        return false;
    memcpy(c->logprobs + c->count * stride, logprobs, stride * sizeof *logprobs);
    c->tokens[c->count++] = (placed_token){picked->token, c->text.size};
    strbuf_append(&c->text, piece.data, piece.size);
    c->end = picked->finish == FINISH_END_TOKEN      ? END_TOKEN
             : picked->finish == FINISH_MAX_TOKENS   ? END_MAX_TOKENS
             : picked->finish == FINISH_CONTEXT_FULL ? END_CONTEXT_FULL
                                                     : END_NOT_YET;
    cut_at_stop(c);
    settle(c);
    return !c->text.failed;
}

completion_news completion_take(completion *c) {
    completion_news news = {
        {strbuf_string(&c->text) + c->sent_text, c->settled_text - c->sent_text},
        c->sent_tokens,
        c->settled_tokens};
    c->sent_text = c->settled_text;
    c->sent_tokens = c->settled_tokens;
    return news;
}

void completion_free(completion *c) {
    strbuf_free(&c->text);
    mem_free(c->tokens);
    mem_free(c->logprobs);
}
