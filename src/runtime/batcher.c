/* The queue is in order of arrival. A request starts only if all the tokens of all that run will
 * fit, and only the latest are ever put back to wait, so the oldest that runs always moves on. */
#include "runtime/batcher.h"

#include "base/alloc.h"
#include "base/random.h"
#include "os/clock.h"
#include "runtime/drafter.h"

enum { LEAST_SPACING = 8 * PAGE_TOKENS };

typedef struct {
    request_id id;
    generation_request asked; /* its prompt is the start of `tokens` */
    token_id *tokens;         /* with room for the whole reply */
    size_t count, capacity;
    draft_record drafts;
    size_t cached_tokens;
    double start_time;
    bool has_started, is_running;
    size_t sequence; /* while it runs */
    size_t share;    /* of the step that is being filled */
    /* The number of the step in flight that will give its logits, or zero. */
    uint64_t awaits;
} queued_request;

/* A step in flight. Its requests may end meanwhile, or be put back to wait. */
typedef struct {
    step_sizes sizes;
    double start_time;
    struct {
        request_id request;
        size_t count, outputs;
    } chunks[MAX_SEQUENCES];
} started_step;

struct batcher {
    engine *e;
    engine_limits limits;
    request_id last_id;
    queued_request *queue;
    size_t count, capacity;
    size_t running, pace;
    step_sizes last_step;
    started_step steps[MAX_IN_FLIGHT]; /* by their numbers */
    uint64_t started;                  /* the number of the newest */
    bool sequence_used[MAX_SEQUENCES];
    engine_chunk chunks[MAX_SEQUENCES];
    queued_request *stepping[MAX_SEQUENCES];       /* for each chunk, in the queue's order */
    token_event events[MAX_SEQUENCES + MAX_DRAFT]; /* at most one for each row of logits */
    drafter drafts;
    rng random; /* for a fixed acceptance */
};

keel_status batcher_create(engine *e, batcher **created, keel_error *err) {
    batcher *b = *created = NEW(batcher);
    if (!b) return FAIL_MEMORY(err, "the batcher");
    b->e = e;
    b->limits = *engine_describe(e);
    b->limits.outputs = MIN(b->limits.outputs, COUNT_OF(b->events));
    b->pace = b->limits.batch;
    drafter_init(&b->drafts, e);
    for (size_t i = 0; i < b->limits.sequences; i++) engine_clear(e, i);
    return KEEL_OK;
}

void batcher_free(batcher *b) {
    if (!b) return;
    while (b->count) batcher_cancel(b, b->queue[0].id);
    engine_abandon(b->e);
    mem_free(b->queue);
    mem_free(b);
}

keel_status batcher_submit(batcher *b, const generation_request *request, request_id *id,
                           keel_error *err) {
    size_t count = request->prompt_count;
    TRY(engine_check_spans(b->e, request->prompt, count, request->spans, err));
    if (request->max_tokens == 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for at least one token",
                    "the request is for no tokens");
    /* The last token is picked and never run, so it needs no place in the context. */
    size_t reply = MIN(request->max_tokens, b->limits.context + 1 - count);
    token_id *tokens = NEW_ARRAY(token_id, count + reply);
    draft_record drafts = {0};
    if (!tokens || !drafter_open(&b->drafts, &drafts, count, count + reply) ||
        !RESERVE(b->queue, b->capacity, b->count + 1)) {
        drafter_close(&drafts);
        mem_free(tokens);
        return FAIL_MEMORY(err, "a request");
    }
    memcpy(tokens, request->prompt, count * sizeof *tokens);
    sampler_forget(request->chooser);
    if (request->matcher) grammar_matcher_reset(request->matcher);
    for (size_t i = 0; i < count; i++)
        if (tokens[i] >= 0) sampler_accept(request->chooser, tokens[i]);
    *id = ++b->last_id;
    queued_request *r = &b->queue[b->count++];
    *r = (queued_request){.id = *id, .asked = *request, .tokens = tokens, .count = count};
    r->asked.prompt = tokens;
    r->drafts = drafts;
    r->capacity = count + reply;
    r->cached_tokens = count;
    return KEEL_OK;
}

static void give_up_sequence(batcher *b, queued_request *r) {
    if (!r->is_running) return;
    r->is_running = false;
    r->awaits = 0;
    engine_set_scope(b->e, r->sequence, 0);
    b->sequence_used[r->sequence] = false;
    b->running--;
}

static queued_request *find_request(const batcher *b, request_id id) {
    for (queued_request *r = b->queue; r < b->queue + b->count; r++)
        if (r->id == id) return r;
    return NULL;
}

void batcher_cancel(batcher *b, request_id id) {
    queued_request *r = find_request(b, id);
    if (!r) return;
    give_up_sequence(b, r);
    drafter_close(&r->drafts);
    mem_free(r->tokens);
    memmove(r, r + 1, (--b->count - (size_t)(r - b->queue)) * sizeof *r);
}

size_t batcher_pending(const batcher *b) {
    return b->count;
}

size_t batcher_running(const batcher *b) {
    return b->running;
}

bool batcher_is_running(const batcher *b, request_id id) {
    const queued_request *r = find_request(b, id);
    return r && r->is_running;
}

prompt_progress batcher_progress(const batcher *b, request_id id) {
    const queued_request *r = find_request(b, id);
    if (!r || !r->is_running) return (prompt_progress){0};
    size_t done = MIN(engine_length(b->e, r->sequence), r->asked.prompt_count);
    return (prompt_progress){r->cached_tokens, done, r->start_time};
}

void batcher_pace_prompts(batcher *b, size_t tokens) {
    b->pace = tokens;
}

step_sizes batcher_last_step(const batcher *b) {
    return b->last_step;
}

/* Who runs */

/* Zero for a request that waits, or that has them all in flight. */
static size_t tokens_left(const batcher *b, const queued_request *r) {
    return r->is_running && !r->awaits ? r->count - engine_length(b->e, r->sequence) : 0;
}

static size_t pages_needed(const batcher *b) {
    size_t needed = 0;
    for (const queued_request *r = b->queue; r < b->queue + b->count; r++)
        if (r->is_running) needed += engine_pages_needed(b->e, r->sequence, tokens_left(b, r));
    return needed;
}

static bool pages_suffice(const batcher *b) {
    return pages_needed(b) <= engine_free_pages(b->e);
}

/* Whether an earlier request has yet to compute pages that `r` could use after its `reused` tokens.
 * That one is then told where the two part. */
static bool wait_for_shared_start(batcher *b, const queued_request *r, size_t reused) {
    if (r->asked.no_reuse) return false;
    for (const queued_request *other = b->queue; other < r; other++) {
        if (!other->is_running || other->asked.cache_scope != r->asked.cache_scope) continue;
        size_t shared = 0, most = MIN(r->count - 1, other->count);
        while (shared + PAGE_TOKENS <= most &&
               !memcmp(other->tokens + shared, r->tokens + shared, sizeof(token_id[PAGE_TOKENS])))
            shared += PAGE_TOKENS;
        if (shared <= MAX(reused, engine_length(b->e, other->sequence))) continue;
        engine_mark(b->e, other->sequence, shared, SNAPSHOT_PARTING);
        return true;
    }
    return false;
}

/* Marks where a later prompt is likely to part from this one. Chat templates put control tokens
 * between messages. The last one starts the reply's header, which a template may write in another
 * way once the reply is history. */
static void mark_prompt(batcher *b, const queued_request *r, size_t reused) {
    size_t end = r->asked.prompt_count - 1, last_control = 0;
    for (size_t i = reused; r->asked.vocab && i <= end; i++)
        if (tokenizer_kind(r->asked.vocab, r->tokens[i]) == TOKEN_CONTROL)
            engine_mark(b->e, r->sequence, last_control = i, SNAPSHOT_MESSAGE);
    engine_mark(b->e, r->sequence, end - last_control < PAGE_TOKENS ? last_control : end,
                SNAPSHOT_END);
    for (size_t back = LEAST_SPACING; back < end; back *= 2)
        engine_mark(b->e, r->sequence, end - back, SNAPSHOT_SPACING);
}

/* Returns the number of tokens that the cache supplied. */
static size_t take_sequence(batcher *b, queued_request *r) {
    r->sequence = 0;
    while (b->sequence_used[r->sequence]) r->sequence++;
    b->sequence_used[r->sequence] = r->is_running = true;
    b->running++;
    engine_set_scope(b->e, r->sequence, r->asked.cache_scope);
    engine_set_spans(b->e, r->sequence, r->asked.spans);
    if (r->asked.no_reuse && !r->has_started) return 0;
    /* The last token is always run, for its logits. */
    return engine_reuse(b->e, r->sequence, r->tokens, r->count - 1);
}

static void start_waiting(batcher *b) {
    for (size_t i = 0; i < b->count && b->running < b->limits.sequences; i++) {
        queued_request *r = &b->queue[i];
        if (r->is_running) continue;
        size_t reused = take_sequence(b, r);
        bool fits = pages_suffice(b), follows = wait_for_shared_start(b, r, reused);
        if (follows || !fits) give_up_sequence(b, r);
        if (follows) continue;
        if (!fits) return;
        mark_prompt(b, r, reused);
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

/* A share that ends inside a span is cut to end before it. If that leaves nothing, it takes all of
 * the span where the batch has room, whatever the pace. */
static void keep_spans_whole(batcher *b, step_sizes *sizes) {
    size_t wanted[MAX_SEQUENCES] = {0};
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        size_t start = r->count - tokens_left(b, r);
        const embedded_span *span = r->share ? span_at(r->asked.spans, start + r->share) : NULL;
        if (!span) continue;
        size_t kept = span->first > start ? span->first - start : 0;
        if (!kept) wanted[r->sequence] = span->first + span->count - start;
        sizes->prompt -= r->share - kept;
        r->share = kept;
    }
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        size_t count = r->is_running ? wanted[r->sequence] : 0;
        if (sizes->generated + sizes->prompt + count > b->limits.batch) continue;
        r->share += count;
        sizes->prompt += count;
    }
}

/* Requests that are past their prompts, those in flight included. */
static size_t count_streams(const batcher *b) {
    size_t count = 0;
    for (const queued_request *r = b->queue; r < b->queue + b->count; r++)
        count += r->awaits ? r->count > r->asked.prompt_count : is_generating(b, r);
    return count;
}

/* The streams go round a pipeline in as many groups as it has stages. */
static step_sizes share_batch(batcher *b, size_t streams) {
    step_sizes sizes = {0};
    size_t group = MIN(ceil_div(streams, b->limits.stages), b->limits.batch);
    size_t oldest_prompt = 0, all_prompts = 0;
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        bool generating = is_generating(b, r);
        r->share = generating && sizes.generated < group;
        sizes.generated += r->share;
        if (generating || !tokens_left(b, r)) continue;
        if (!oldest_prompt) oldest_prompt = tokens_left(b, r);
        all_prompts += r->count - r->cached_tokens;
    }
    size_t room = MIN(b->limits.batch - sizes.generated, engine_prompt_batch(b->e, all_prompts));
    if (streams) room = MIN(room, b->pace);
    sizes.prompt = share_among_prompts(b, room / 2, oldest_prompt);
    sizes.prompt += share_among_prompts(b, room - sizes.prompt, SIZE_MAX);
    if (b->limits.has_whole_spans) keep_spans_whole(b, &sizes);
    return sizes;
}

/* For a step in which every request generates. Drafts take only the tokens, rows of logits and
 * pages that the sure work leaves. None needs more than one page. */
static void add_drafts(batcher *b, step_sizes *sizes) {
    size_t count = sizes->requests, pages = engine_free_pages(b->e) - pages_needed(b);
    guess guesses[MAX_SEQUENCES];
    draft_record *records[MAX_SEQUENCES];
    for (size_t i = 0; i < count; i++) {
        queued_request *r = b->stepping[i];
        /* A token is picked after the draft's last. */
        size_t most = MIN(b->limits.draft, r->capacity - r->count - 1);
        size_t in_page = round_up(r->count, PAGE_TOKENS) - r->count;
        if (!pages)
            most = MIN(most, in_page);
        else if (most > in_page)
            pages--;
        guesses[i] = (guess){r->sequence, r->tokens, r->count, most, 0};
        records[i] = &r->drafts;
    }
    drafter_propose(&b->drafts, guesses, records, count, b->limits.outputs - count);
    for (size_t i = 0; i < count; i++) {
        sizes->generated += guesses[i].length;
        b->chunks[i].count += guesses[i].length;
        b->chunks[i].outputs += guesses[i].length;
    }
}

static step_sizes fill_chunks(batcher *b, size_t streams) {
    step_sizes sizes = share_batch(b, streams);
    for (queued_request *r = b->queue; r < b->queue + b->count; r++) {
        if (!r->share) continue;
        size_t left = tokens_left(b, r);
        b->stepping[sizes.requests] = r;
        b->chunks[sizes.requests++] =
            (engine_chunk){r->sequence, r->tokens + r->count - left, r->share, r->share == left};
    }
    if (b->limits.draft && sizes.requests && !sizes.prompt) add_drafts(b, &sizes);
    return sizes;
}

/* A step more than there are stages would only make the streams' groups smaller, and slower. */
static keel_status start_steps(batcher *b, keel_error *err) {
    size_t streams = count_streams(b);
    while (streams ? engine_in_flight(b->e) < b->limits.stages : engine_can_start(b->e)) {
        step_sizes sizes = fill_chunks(b, streams);
        if (!sizes.requests) break;
        double start_time = clock_seconds();
        bool has_drafts = !sizes.prompt && sizes.generated > sizes.requests;
        TRY(engine_start(b->e, b->chunks, sizes.requests, !has_drafts, err));
        started_step *step = &b->steps[++b->started % MAX_IN_FLIGHT];
        step->sizes = sizes;
        step->start_time = start_time;
        for (size_t i = 0; i < sizes.requests; i++) {
            step->chunks[i].request = b->stepping[i]->id;
            step->chunks[i].count = b->chunks[i].count;
            step->chunks[i].outputs = b->chunks[i].outputs;
            if (b->chunks[i].outputs) b->stepping[i]->awaits = b->started;
        }
    }
    return KEEL_OK;
}

/* Tokens */

static finish_reason finish_of(const batcher *b, const queued_request *r) {
    if (r->tokens[r->count - 1] == NO_TOKEN) return FINISH_GRAMMAR_FAILED;
    for (size_t i = 0; i < r->asked.end_token_count; i++)
        if (r->tokens[r->count - 1] == r->asked.end_tokens[i]) return FINISH_END_TOKEN;
    if (r->count - r->asked.prompt_count == r->asked.max_tokens) return FINISH_MAX_TOKENS;
    return r->count > b->limits.context ? FINISH_CONTEXT_FULL : FINISH_NOT_YET;
}

/* The engine has seen that the logits are finite, so only the request's own grammar can fail here,
 * and that must not fail the others. */
static token_event pick_token(const batcher *b, queued_request *r, const float *logits,
                              token_id forced) {
    token_event event = {.request = r->id,
                         .logits = logits,
                         .cached_tokens = r->cached_tokens,
                         .start_time = r->start_time};
    keel_error ignored;
    if (sampler_sample_matching(r->asked.chooser, r->asked.matcher, logits, &event.token,
                                &ignored) != KEEL_OK)
        event.token = NO_TOKEN;
    if (forced != NO_TOKEN) event.token = forced;
    r->tokens[r->count++] = event.token;
    sampler_accept(r->asked.chooser, event.token);
    if (r->asked.matcher) grammar_matcher_accept(r->asked.matcher, event.token);
    event.finish = finish_of(b, r);
    return event;
}

/* Picks from a chunk's rows of logits for as long as its draft is right. Returns how many it used.
 */
static size_t pick_tokens(batcher *b, queued_request *r, size_t first_row, size_t rows,
                          token_event *events) {
    double fixed = b->drafts.options->fixed_acceptance;
    size_t picked = 0;
    for (bool goes_on = true; goes_on && picked < rows; picked++) {
        token_id guessed = picked + 1 < rows ? r->tokens[r->count] : NO_TOKEN;
        bool is_forced = fixed > 0 && rng_unit(&b->random) < fixed;
        token_event *event = &events[picked];
        *event = pick_token(b, r, engine_logits(b->e, first_row + picked),
                            is_forced ? guessed : NO_TOKEN);
        goes_on =
            (fixed > 0 ? is_forced : event->token == guessed) && event->finish == FINISH_NOT_YET;
    }
    if (rows > 1) drafter_note_draft(&b->drafts, &r->drafts, rows - 1, picked - 1);
    for (size_t i = 0; i < picked; i++)
        events[i].drafts = (draft_counts){r->drafts.drafted, r->drafts.accepted - (picked - 1 - i)};
    return picked;
}

static keel_status finish_step(batcher *b, size_t *count, keel_error *err) {
    uint64_t number = b->started + 1 - engine_in_flight(b->e);
    const started_step *step = &b->steps[number % MAX_IN_FLIGHT];
    step_sizes sizes = b->last_step = step->sizes;
    keel_status status = engine_finish(b->e, err);
    if (status == KEEL_OK && b->limits.draft && sizes.generated && !sizes.prompt)
        drafter_note_step(&b->drafts, sizes.generated, clock_seconds() - step->start_time);
    size_t accepted[MAX_SEQUENCES];
    for (size_t i = 0, row = 0; i < sizes.requests; row += step->chunks[i++].outputs) {
        size_t outputs = step->chunks[i].outputs;
        accepted[i] = step->chunks[i].count - outputs;
        queued_request *r = find_request(b, step->chunks[i].request);
        if (!r || r->awaits != number) continue;
        r->awaits = 0;
        if (status != KEEL_OK) continue;
        size_t picked = pick_tokens(b, r, row, outputs, b->events + *count);
        accepted[i] += picked;
        *count += picked;
    }
    if (status == KEEL_OK) engine_accept(b->e, accepted);
    return status;
}

keel_status batcher_step(batcher *b, const token_event **events, size_t *count, keel_error *err) {
    *events = b->events;
    *count = 0;
    b->last_step = (step_sizes){0};
    choose_running(b);
    TRY(start_steps(b, err));
    if (engine_in_flight(b->e)) TRY(finish_step(b, count, err));
    for (size_t i = *count; i-- > 0;)
        if (b->events[i].finish != FINISH_NOT_YET) batcher_cancel(b, b->events[i].request);
    return KEEL_OK;
}
