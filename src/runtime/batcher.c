/* Requests start in order, each once the prompts before it are all in the batch, and only the
 * latest are ever put back to wait. So the queue is always those generating, then at most one that
 * is in its prompt, then those waiting, and one pass over it fills a step. */
#include "runtime/batcher.h"

#include "base/alloc.h"

typedef struct {
    request_id id;
    generation_request asked; /* its prompt is the start of `tokens` */
    token_id *tokens;         /* with room for the whole reply */
    size_t count;
    size_t cached_tokens;
    size_t sequence; /* while it runs */
} queued_request;

struct batcher {
    engine *e;
    engine_limits limits;
    request_id last_id;
    queued_request *queue;
    size_t count, capacity;
    size_t running; /* so many at the front of the queue have a sequence */
    bool sequence_used[MAX_SEQUENCES];
    engine_chunk chunks[MAX_SEQUENCES]; /* chunk i is of request i */
    token_event events[MAX_SEQUENCES];
};

keel_status batcher_create(engine *e, batcher **created, keel_error *err) {
    batcher *b = *created = NEW(batcher);
    if (!b) return FAIL_MEMORY(err, "the batcher");
    b->e = e;
    b->limits = *engine_describe(e);
    for (size_t i = 0; i < b->limits.sequences; i++) engine_clear(e, i);
    return KEEL_OK;
}

void batcher_free(batcher *b) {
    if (!b) return;
    while (b->count) batcher_cancel(b, b->queue[0].id);
    mem_free(b->queue);
    mem_free(b);
}

keel_status batcher_submit(batcher *b, const generation_request *request, request_id *id,
                           keel_error *err) {
    size_t count = request->prompt_count;
    TRY(engine_check_prompt(b->e, request->prompt, count, err));
    if (request->max_tokens == 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for at least one token",
                    "the request is for no tokens");
    /* The last token is picked and never run, so it needs no place in the context. */
    size_t reply = MIN(request->max_tokens, b->limits.context + 1 - count);
    token_id *tokens = NEW_ARRAY(token_id, count + reply);
    if (!tokens || !RESERVE(b->queue, b->capacity, b->count + 1)) {
        mem_free(tokens);
        return FAIL_MEMORY(err, "a request");
    }
    memcpy(tokens, request->prompt, count * sizeof *tokens);
    sampler_forget(request->chooser);
    for (size_t i = 0; i < count; i++) sampler_accept(request->chooser, tokens[i]);
    *id = ++b->last_id;
    queued_request *r = &b->queue[b->count++];
    *r = (queued_request){.id = *id, .asked = *request, .tokens = tokens, .count = count};
    r->asked.prompt = tokens;
    r->cached_tokens = count;
    return KEEL_OK;
}

static void give_up_sequence(batcher *b, const queued_request *r) {
    engine_clear(b->e, r->sequence);
    b->sequence_used[r->sequence] = false;
    b->running--;
}

void batcher_cancel(batcher *b, request_id id) {
    for (size_t i = 0; i < b->count; i++) {
        queued_request *r = &b->queue[i];
        if (r->id != id) continue;
        if (i < b->running) give_up_sequence(b, r);
        mem_free(r->tokens);
        memmove(r, r + 1, (--b->count - i) * sizeof *r);
        return;
    }
}

size_t batcher_pending(const batcher *b) {
    return b->count;
}

/* Starts the first waiting request, if all its tokens fit beside `promised` pages. */
static bool start_next(batcher *b, size_t promised) {
    if (b->running == b->limits.sequences) return false;
    queued_request *r = &b->queue[b->running++];
    r->sequence = 0;
    while (b->sequence_used[r->sequence]) r->sequence++;
    b->sequence_used[r->sequence] = true;
    /* The last token is always run, for its logits. */
    size_t reused = engine_reuse(b->e, r->sequence, r->tokens, r->count - 1);
    size_t needed = engine_pages_needed(b->e, r->sequence, r->count - reused);
    if (promised + needed > engine_free_pages(b->e)) {
        give_up_sequence(b, r);
        return false;
    }
    r->cached_tokens = MIN(r->cached_tokens, reused);
    return true;
}

/* Puts the latest requests back to wait until `pages` are free. False if request `index` went. */
static bool make_room(batcher *b, size_t index, size_t pages) {
    while (pages > engine_free_pages(b->e) && index < b->running)
        give_up_sequence(b, &b->queue[b->running - 1]);
    return index < b->running;
}

static size_t fill_chunks(batcher *b) {
    size_t room = b->limits.batch, promised = 0, i = 0;
    for (; i < b->count && room > 0; i++) {
        if (i == b->running && !start_next(b, promised)) break;
        const queued_request *r = &b->queue[i];
        size_t done = engine_length(b->e, r->sequence), count = MIN(r->count - done, room);
        promised += engine_pages_needed(b->e, r->sequence, count);
        if (!make_room(b, i, promised)) break;
        b->chunks[i] =
            (engine_chunk){r->sequence, r->tokens + done, count, done + count == r->count};
        room -= count;
    }
    return i;
}

static finish_reason finish_of(const batcher *b, const queued_request *r) {
    for (size_t i = 0; i < r->asked.end_token_count; i++)
        if (r->tokens[r->count - 1] == r->asked.end_tokens[i]) return FINISH_END_TOKEN;
    if (r->count - r->asked.prompt_count == r->asked.max_tokens) return FINISH_MAX_TOKENS;
    return r->count > b->limits.context ? FINISH_CONTEXT_FULL : FINISH_NOT_YET;
}

static keel_status pick_tokens(batcher *b, size_t count, keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        const queued_request *r = &b->queue[i];
        token_event *event = &b->events[i];
        *event = (token_event){
            .request = r->id, .logits = engine_logits(b->e, i), .cached_tokens = r->cached_tokens};
        keel_status status = sampler_sample(r->asked.chooser, event->logits, &event->token, err);
        if (status == KEEL_OK) continue;
        /* The engine has run these tokens, and the next step must run them again for logits. */
        while (b->running) give_up_sequence(b, &b->queue[b->running - 1]);
        return status;
    }
    return KEEL_OK;
}

keel_status batcher_step(batcher *b, const token_event **events, size_t *count, keel_error *err) {
    *events = b->events;
    *count = 0;
    size_t chunks = fill_chunks(b);
    if (chunks == 0) return KEEL_OK;
    TRY(engine_step(b->e, b->chunks, chunks, err));
    size_t picked = chunks - 1 + b->chunks[chunks - 1].outputs; /* only the last can be cut short */
    TRY(pick_tokens(b, picked, err));
    for (size_t i = picked; i-- > 0;) {
        queued_request *r = &b->queue[i];
        token_event *event = &b->events[i];
        r->tokens[r->count++] = event->token;
        sampler_accept(r->asked.chooser, event->token);
        event->finish = finish_of(b, r);
        if (event->finish != FINISH_NOT_YET) batcher_cancel(b, r->id);
    }
    *count = picked;
    return KEEL_OK;
}
