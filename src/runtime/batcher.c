/* The queue is in order of arrival. A request starts only if all the tokens of all that run will
 * fit, and only the latest are ever put back to wait, so the oldest that runs always moves on. */
#include "runtime/batcher.h"

#include "base/alloc.h"
#include "os/clock.h"

typedef struct {
    request_id id;
    generation_request asked; /* its prompt is the start of `tokens` */
    token_id *tokens;         /* with room for the whole reply */
    size_t count;
    size_t cached_tokens;
    double start_time;
    bool has_started, is_running;
    size_t sequence; /* while it runs */
    size_t share;    /* of the step that is being filled */
} queued_request;

struct batcher {
    engine *e;
    engine_limits limits;
    request_id last_id;
    queued_request *queue;
    size_t count, capacity;
    size_t running, pace;
    step_sizes last_step;
    bool sequence_used[MAX_SEQUENCES];
    engine_chunk chunks[MAX_SEQUENCES];
    queued_request *picking[MAX_SEQUENCES]; /* for each row of logits, in the queue's order */
    token_event events[MAX_SEQUENCES];
};

keel_status batcher_create(engine *e, batcher **created, keel_error *err) {
    batcher *b = *created = NEW(batcher);
    if (!b) return FAIL_MEMORY(err, "the batcher");
    b->e = e;
    b->limits = *engine_describe(e);
    b->pace = b->limits.batch;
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
    if (request->matcher) grammar_matcher_reset(request->matcher);
    for (size_t i = 0; i < count; i++) sampler_accept(request->chooser, tokens[i]);
    *id = ++b->last_id;
    queued_request *r = &b->queue[b->count++];
    *r = (queued_request){.id = *id, .asked = *request, .tokens = tokens, .count = count};
    r->asked.prompt = tokens;
    r->cached_tokens = count;
    return KEEL_OK;
}

static void give_up_sequence(batcher *b, queued_request *r) {
    if (!r->is_running) return;
    r->is_running = false;
    engine_set_scope(b->e, r->sequence, 0);
    b->sequence_used[r->sequence] = false;
    b->running--;
}

void batcher_cancel(batcher *b, request_id id) {
    for (size_t i = 0; i < b->count; i++) {
        queued_request *r = &b->queue[i];
        if (r->id != id) continue;
        give_up_sequence(b, r);
        mem_free(r->tokens);
        memmove(r, r + 1, (--b->count - i) * sizeof *r);
        return;
    }
}

size_t batcher_pending(const batcher *b) {
    return b->count;
}

size_t batcher_running(const batcher *b) {
    return b->running;
}

bool batcher_is_running(const batcher *b, request_id id) {
    for (size_t i = 0; i < b->count; i++)
        if (b->queue[i].id == id) return b->queue[i].is_running;
    return false;
}

void batcher_pace_prompts(batcher *b, size_t tokens) {
    b->pace = tokens;
}

step_sizes batcher_last_step(const batcher *b) {
    return b->last_step;
}

/* Who runs */

/* Zero for a request that waits. */
static size_t tokens_left(const batcher *b, const queued_request *r) {
    return r->is_running ? r->count - engine_length(b->e, r->sequence) : 0;
}

static bool pages_suffice(const batcher *b) {
    size_t needed = 0;
    for (const queued_request *r = b->queue; r < b->queue + b->count; r++)
        if (r->is_running) needed += engine_pages_needed(b->e, r->sequence, tokens_left(b, r));
    return needed <= engine_free_pages(b->e);
}

/* Whether an earlier request has yet to compute the page that follows `reused` tokens of `r`. */
static bool next_page_is_coming(const batcher *b, const queued_request *r, size_t reused) {
    size_t end = reused + PAGE_TOKENS;
    if (r->asked.no_reuse || end >= r->count) return false;
    for (const queued_request *other = b->queue; other < r; other++)
        if (other->is_running && other->asked.cache_scope == r->asked.cache_scope &&
            other->count >= end && engine_length(b->e, other->sequence) < end &&
            memcmp(other->tokens, r->tokens, end * sizeof *r->tokens) == 0)
            return true;
    return false;
}

/* Returns the number of tokens that the cache supplied. */
static size_t take_sequence(batcher *b, queued_request *r) {
    r->sequence = 0;
    while (b->sequence_used[r->sequence]) r->sequence++;
    b->sequence_used[r->sequence] = r->is_running = true;
    b->running++;
    engine_set_scope(b->e, r->sequence, r->asked.cache_scope);
    if (r->asked.no_reuse && !r->has_started) return 0;
    /* The last token is always run, for its logits. */
    return engine_reuse(b->e, r->sequence, r->tokens, r->count - 1);
}

static void start_waiting(batcher *b) {
    for (size_t i = 0; i < b->count && b->running < b->limits.sequences; i++) {
        queued_request *r = &b->queue[i];
        if (r->is_running) continue;
        size_t reused = take_sequence(b, r);
        bool fits = pages_suffice(b), follows = next_page_is_coming(b, r, reused);
        if (follows || !fits) give_up_sequence(b, r);
        if (follows) continue;
        if (!fits) return;
        if (!r->has_started) r->start_time = clock_seconds();
        r->has_started = true;
        r->cached_tokens = MIN(r->cached_tokens, reused);
    }
}

static void choose_running(batcher *b) {
    for (size_t i = b->count; i-- > 0;)
        if (b->queue[i].is_running && !pages_suffice(b)) give_up_sequence(b, &b->queue[i]);
    start_waiting(b);
}

/* The batch */

static bool is_generating(const batcher *b, const queued_request *r) {
    return r->count > r->asked.prompt_count && tokens_left(b, r) == 1;
}

/* Shares `room` out, in order, among the prompts with fewer than `below` tokens left. Returns how
 * much of it was taken. */
static size_t share_among_prompts(batcher *b, size_t room, size_t below) {
    size_t taken = 0;
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        size_t left = tokens_left(b, r);
        if (left >= below || is_generating(b, r)) continue;
        size_t more = MIN(left - r->share, room - taken);
        r->share += more;
        taken += more;
    }
    return taken;
}

static step_sizes share_batch(batcher *b) {
    step_sizes sizes = {0};
    size_t oldest_prompt = 0;
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        bool generating = is_generating(b, r);
        r->share = generating && sizes.generated < b->limits.batch;
        sizes.generated += r->share;
        if (!generating && !oldest_prompt) oldest_prompt = tokens_left(b, r);
    }
    size_t room = b->limits.batch - sizes.generated;
    if (sizes.generated) room = MIN(room, b->pace);
    sizes.prompt = share_among_prompts(b, room / 2, oldest_prompt);
    sizes.prompt += share_among_prompts(b, room - sizes.prompt, SIZE_MAX);
    return sizes;
}

/* Returns the number of requests that will be given logits. */
static size_t fill_chunks(batcher *b) {
    b->last_step = share_batch(b);
    size_t outputs = 0;
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        if (!r->share) continue;
        size_t left = tokens_left(b, r);
        b->chunks[b->last_step.requests++] =
            (engine_chunk){r->sequence, r->tokens + r->count - left, r->share, r->share == left};
        if (r->share == left) b->picking[outputs++] = r;
    }
    return outputs;
}

/* Tokens */

static finish_reason finish_of(const batcher *b, const queued_request *r) {
    if (r->tokens[r->count - 1] == NO_TOKEN) return FINISH_GRAMMAR_FAILED;
    for (size_t i = 0; i < r->asked.end_token_count; i++)
        if (r->tokens[r->count - 1] == r->asked.end_tokens[i]) return FINISH_END_TOKEN;
    if (r->count - r->asked.prompt_count == r->asked.max_tokens) return FINISH_MAX_TOKENS;
    return r->count > b->limits.context ? FINISH_CONTEXT_FULL : FINISH_NOT_YET;
}

static keel_status pick_tokens(batcher *b, size_t count, keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        const queued_request *r = b->picking[i];
        token_event *event = &b->events[i];
        *event = (token_event){.request = r->id,
                               .logits = engine_logits(b->e, i),
                               .cached_tokens = r->cached_tokens,
                               .start_time = r->start_time};
        keel_status status = sampler_sample_matching(r->asked.chooser, r->asked.matcher,
                                                     event->logits, &event->token, err);
        if (status == KEEL_OK) continue;
        /* One request's grammar must not fail the others. */
        if (status != KEEL_ERROR_NUMERIC) {
            event->token = NO_TOKEN;
            continue;
        }
        /* The engine has run these tokens, and the next step must run them again for logits. */
        for (size_t k = b->count; k-- > 0;) give_up_sequence(b, &b->queue[k]);
        return status;
    }
    return KEEL_OK;
}

keel_status batcher_step(batcher *b, const token_event **events, size_t *count, keel_error *err) {
    *events = b->events;
    *count = 0;
    choose_running(b);
    size_t picked = fill_chunks(b);
    TRY(engine_step(b->e, b->chunks, b->last_step.requests, err));
    TRY(pick_tokens(b, picked, err));
    for (size_t i = picked; i-- > 0;) {
        queued_request *r = b->picking[i];
        token_event *event = &b->events[i];
        r->tokens[r->count++] = event->token;
        sampler_accept(r->asked.chooser, event->token);
        if (r->asked.matcher) grammar_matcher_accept(r->asked.matcher, event->token);
        event->finish = finish_of(b, r);
        if (event->finish != FINISH_NOT_YET) batcher_cancel(b, r->id);
    }
    *count = picked;
    return KEEL_OK;
}
