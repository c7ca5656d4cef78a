/* An engine's figures, its checks of input, and its sequences. */
#include "runtime/engine_parts.h"

const engine_limits *engine_describe(const engine *e) {
    return &e->limits;
}

const draft_options *engine_drafts(const engine *e) {
    return &e->drafts;
}

const memory_choice *engine_memory(const engine *e) {
    return &e->choice;
}

void engine_log_expert_hits(engine *e) {
    if (e->print.on.weights) hot_report(e->print.on.weights->hot);
}

const offload *engine_offload(const engine *e) {
    return &e->choice.layout.share;
}

const keel_error *engine_device_failure(const engine *e) {
    return e->device_failed ? &e->device_failure : NULL;
}

keel_status engine_health(const engine *e, keel_error *err) {
    if (e->device_failed) return (*err = e->device_failure).status;
    return gguf_check_unchanged(model_file(e->m), err);
}

/* Checks */

keel_status engine_check_length(size_t count, size_t context, keel_error *err) {
    if (count <= context) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_LIMIT, "shorten it, or raise the context with -c",
                "the prompt has %zu tokens, but the context holds %zu", count, context);
}

static keel_status check_tokens(const engine *e, size_t before, const token_id *tokens,
                                size_t count, span_list spans, keel_error *err) {
    if (count == 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give at least one token", "the prompt is empty");
    size_t total;
    if (!checked_add(before, count, &total)) total = SIZE_MAX;
    TRY(engine_check_length(total, e->limits.context, err));
    for (size_t i = 0; i < count && !e->embeddings; i++)
        if ((size_t)tokens[i] >= e->limits.vocab_size && !span_at(spans, before + i))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "use ids from this model's own tokenizer",
                        "token id %d is not in the vocabulary, which runs from 0 to %zu", tokens[i],
                        e->limits.vocab_size - 1);
    return KEEL_OK;
}

keel_status engine_check_prompt(const engine *e, const token_id *tokens, size_t count,
                                keel_error *err) {
    return check_tokens(e, 0, tokens, count, (span_list){0}, err);
}

keel_status engine_check_spans(const engine *e, const token_id *tokens, size_t count,
                               span_list spans, keel_error *err) {
    for (size_t i = 0; i < spans.count; i++)
        if (spans.items[i].count > e->print.shape.picture_tokens)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "the engine was not made for a picture of %zu tokens",
                        spans.items[i].count);
    return check_tokens(e, 0, tokens, count, spans, err);
}

keel_status engine_check_chunk(const engine *e, const engine_chunk *chunk, keel_error *err) {
    if (chunk->sequence >= e->limits.sequences)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "create the engine with more sequences",
                    "there is no sequence %zu: the engine has %zu", chunk->sequence,
                    e->limits.sequences);
    if (chunk->outputs > chunk->count)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for at most one row of logits for each token",
                    "%zu rows of logits were asked of %zu tokens", chunk->outputs, chunk->count);
    size_t before = engine_length(e, chunk->sequence);
    span_list spans = e->spans[chunk->sequence];
    const embedded_span *cut = span_at(spans, before + chunk->count);
    if (e->limits.has_whole_spans && cut && cut->first < before + chunk->count)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT, "a step ends inside a picture");
    return check_tokens(e, before, chunk->tokens, chunk->count, spans, err);
}

keel_status engine_check_step(const engine *e, const engine_chunk *chunks, size_t count,
                              keel_error *err) {
    bool seen[MAX_SEQUENCES] = {0};
    size_t tokens = 0, outputs = 0, pages = 0;
    for (const engine_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        TRY(engine_check_chunk(e, chunk, err));
        if (seen[chunk->sequence])
            return FAIL(err, KEEL_ERROR_ARGUMENT, "join them into one chunk",
                        "sequence %zu has two chunks in one step", chunk->sequence);
        if (e->kv.sequences[chunk->sequence].reserved)
            return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                        "sequence %zu has a step that is not accepted", chunk->sequence);
        seen[chunk->sequence] = true;
        tokens += chunk->count;
        outputs += chunk->outputs;
        pages += engine_pages_needed(e, chunk->sequence, chunk->count);
    }
    if (tokens > e->limits.batch || outputs > e->limits.outputs)
        return FAIL(err, KEEL_ERROR_LIMIT, "split it into smaller steps",
                    "a step has %zu tokens and %zu rows of logits, and the limits are %zu and %zu",
                    tokens, outputs, e->limits.batch, e->limits.outputs);
    if (pages > engine_free_pages(e))
        return FAIL(err, KEEL_ERROR_LIMIT, "clear a sequence, or raise the context with -c",
                    "the sequences together are longer than the context of %zu tokens",
                    e->limits.context);
    return KEEL_OK;
}

/* Sequences */

size_t engine_length(const engine *e, size_t sequence) {
    return e->kv.sequences[sequence].length;
}

void engine_clear(engine *e, size_t sequence) {
    engine_drain_gpus(e, &(keel_error){0}); /* the next step gives any failure */
    kv_clear(&e->kv, sequence);
    if (e->drafts.kinds & DRAFT_MTP) mtp_forget(&e->mtp, sequence);
    if (e->draft_engine) engine_clear(e->draft_engine, sequence);
}

void engine_set_scope(engine *e, size_t sequence, uint32_t scope) {
    engine_clear(e, sequence);
    kv_set_scope(&e->kv, sequence, scope);
    if (e->draft_engine) engine_set_scope(e->draft_engine, sequence, scope);
    e->spans[sequence] = (span_list){0};
}

void engine_set_spans(engine *e, size_t sequence, span_list spans) {
    e->spans[sequence] = spans;
}

size_t engine_reuse(engine *e, size_t sequence, const token_id *tokens, size_t count) {
    engine_clear(e, sequence);
    count = MIN(count, e->limits.context);
    kv_reuse(&e->kv, sequence, tokens, count);
    if (e->store.restore) e->store.restore(e->store.user, sequence, tokens, count);
    return engine_length(e, sequence);
}

cache_view engine_cache(engine *e) {
    return (cache_view){e->m, &e->kv, &e->print.pass, e->states};
}

void engine_set_store(engine *e, cache_store store) {
    engine_drain_gpus(e, &(keel_error){0});
    e->store = store;
}

void engine_mark(engine *e, size_t sequence, size_t length, snapshot_reason reason) {
    kv_mark(&e->kv, sequence, length, reason);
}

size_t engine_free_pages(const engine *e) {
    return kv_free_pages(&e->kv);
}

size_t engine_pages_needed(const engine *e, size_t sequence, size_t count) {
    return kv_pages_needed(&e->kv, sequence, count);
}
