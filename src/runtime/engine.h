/* A model loaded on its devices, with its KV cache: tokens in, logits out. One thread at a time.
 *
 *     gguf_open, model_open, devices_open, engine_create; then a batcher, or the calls below
 *
 * Sequences are numbered from zero, and start empty. Only engine_create allocates. */
#pragma once

#include "runtime/guess.h"
#include "runtime/memory.h"
#include "runtime/snapshots.h"
#include "runtime/spans.h"

/* Of a pipeline. One step more than its stages may be in flight, to cover the network's delay. */
enum { MAX_STAGES = 16, MAX_IN_FLIGHT = MAX_STAGES + 1 };

/* It borrows the model and the devices. */
typedef struct engine engine;

/* Takes all the memory that it will need, and loads the weights. It logs the context that it chose,
 * and where the layers went. If it chose their number and a GPU then runs out, it warns and tries
 * again with less. */
keel_status engine_create(const model *m, const device_set *devices, const engine_options *options,
                          engine **created, keel_error *err);
void engine_free(engine *e); /* NULL does nothing */

typedef struct {
    size_t context, batch, sequences;
    size_t outputs; /* the most rows of logits from one step */
    size_t draft;   /* the most tokens of one draft */
    size_t vocab_size;
    size_t stages;        /* that work on different steps at once: 1, except in a pipeline */
    bool has_whole_spans; /* no chunk may end inside a span */
} engine_limits;

const engine_limits *engine_describe(const engine *e);

/* The options of its drafts, with only the kinds that it can make. */
const draft_options *engine_drafts(const engine *e);

/* What it takes on each device. */
const memory_choice *engine_memory(const engine *e);

/* Logs the hit rate of its cache of experts since it last did, if that has been used. */
void engine_log_expert_hits(engine *e);

/* What each GPU of the set was given. */
const offload *engine_offload(const engine *e);

/* The error of the step in which a device failed (KEEL_ERROR_DEVICE), or stopped while it was
 * changing a recurrent state; or NULL. Every later step gives it again, since the cache is lost.
 * Any thread may ask, at any time. */
const keel_error *engine_device_failure(const engine *e);

/* Fails if no step can succeed again: after a device failed, or the model's file was written in
 * place (KEEL_ERROR_IO). Any thread may ask, at any time. */
keel_status engine_health(const engine *e, keel_error *err);

/* The next tokens of one sequence. */
typedef struct {
    size_t sequence;
    const token_id *tokens;
    size_t count;
    size_t outputs; /* logits are wanted for this many of the last tokens */
} engine_chunk;

/* Runs chunks of different sequences together, within the limits. A failure leaves every sequence
 * as it was. A NaN or an infinity among the logits is KEEL_ERROR_NUMERIC. With several GPUs, a
 * step that gives no logits may still be under way on return; a later step gives its failure.
 *
 * After a success, call engine_accept before the next run. Until then the sequences keep their
 * lengths and all their pages, and no other sequence can reuse the new tokens. */
keel_status engine_run(engine *e, const engine_chunk *chunks, size_t count, keel_error *err);

/* Keeps the first counts[i] tokens of chunk i of the last run, or all of them if `counts` is NULL.
 * The rest leave no trace in later logits. A sequence that was emptied meanwhile keeps none. A
 * recurrent model keeps all or none of a chunk that is longer than a token and its longest draft.
 */
void engine_accept(engine *e, const size_t *counts);

/* The two halves of engine_run, which keep a pipeline's stages busy. engine_finish and then
 * engine_accept are for the oldest step in flight.
 *
 * `is_sure` promises that all of the step's tokens will be accepted. A pipeline then accepts them
 * at once, so that the sequences' next steps can follow, and empties those sequences if the step
 * fails. Of the steps in flight that are not sure, at most one may have more than a token and its
 * draft for a sequence. */
bool engine_can_start(const engine *e);
keel_status engine_start(engine *e, const engine_chunk *chunks, size_t count, bool is_sure,
                         keel_error *err);
keel_status engine_finish(engine *e, keel_error *err);

/* How many of so many prompt tokens to run in one step: the batch, or fewer in a pipeline. */
size_t engine_prompt_batch(const engine *e, size_t tokens);

/* Steps that are started, and not yet accepted. */
size_t engine_in_flight(const engine *e);

/* Gives up those steps, and keeps none of their tokens that were not accepted at once. */
void engine_abandon(engine *e);

/* Runs, and accepts every token. */
keel_status engine_step(engine *e, const engine_chunk *chunks, size_t count, keel_error *err);

/* The only step that a trunk takes. `embeddings` has a row for each token, through the chunks in
 * order, and the chunks' `tokens` are NULL. */
keel_status engine_step_trunk(engine *e, const engine_chunk *chunks, size_t count,
                              const float *embeddings, keel_error *err);

/* Has the MTP block or the draft model write these drafts, of different sequences. The tokens of
 * each but the last are accepted, and a step has room for all the rest. It replaces the last step's
 * logits. `catch_up_seconds` is the time that a draft model spent on reading prompts. */
keel_status engine_guess(engine *e, guess *guesses, size_t count, double *catch_up_seconds,
                         keel_error *err);

/* Row `row` of the last step's logits, counted through its chunks in order. */
const float *engine_logits(const engine *e, size_t row);

/* Given the logits that follow token `index` of the chunk. It returns false to cancel. */
typedef bool logits_handler(void *user, size_t index, const float *logits);

/* Runs a chunk of any size, in as many steps as it takes. `handler` may be NULL. A chunk that is
 * too long, or has a bad id, is refused whole; any other failure keeps the steps before it. */
keel_status engine_feed(engine *e, const engine_chunk *chunk, logits_handler *handler, void *user,
                        keel_error *err);

/* Refuses a prompt that is empty, is longer than the context, or has an id out of range. */
keel_status engine_check_prompt(const engine *e, const token_id *tokens, size_t count,
                                keel_error *err);

/* The same for a prompt with spans of embeddings, which take an engine with picture_tokens. */
keel_status engine_check_spans(const engine *e, const token_id *tokens, size_t count,
                               span_list spans, keel_error *err);

/* The check of its length alone, for a caller that has no engine yet. */
keel_status engine_check_length(size_t count, size_t context, keel_error *err);

size_t engine_length(const engine *e, size_t sequence);

/* Empties a sequence. Its full pages stay cached until their memory is needed. */
void engine_clear(engine *e, size_t sequence);

/* Empties a sequence, and moves it to a scope of the cache. Scopes share no cached work, so what
 * was run in one cannot be told from another. Sequences start in scope zero. */
void engine_set_scope(engine *e, size_t sequence, uint32_t scope);

/* Gives a sequence the spans of its prompt, which are borrowed until its scope is next set. */
void engine_set_spans(engine *e, size_t sequence, span_list spans);

/* Empties a sequence, then gives it as long a start of `tokens` as the cache holds, in whole pages.
 * Returns its length. No other call reuses cached work. */
size_t engine_reuse(engine *e, size_t sequence, const token_id *tokens, size_t count);

/* Says that a later prompt may share just the first `length` tokens that the sequence will have. A
 * recurrent or windowed model then tries to keep a snapshot there, as it does at each sequence's
 * end and where engine_reuse finds that two prompts part. */
void engine_mark(engine *e, size_t sequence, size_t length, snapshot_reason reason);

/* Pages that no sequence holds, and those that a sequence needs for `count` more tokens. */
size_t engine_free_pages(const engine *e);
size_t engine_pages_needed(const engine *e, size_t sequence, size_t count);
