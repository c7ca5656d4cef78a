/* Embeds texts, or scores how well documents answer a query.
 *
 *     embedder_open; embedder_place; embedder_load; (embedder_add_..., embedder_run)...
 *
 * Once it is loaded, any number of threads may use an embedder, and the inputs of all of them are
 * packed into the same batches. */
#pragma once

#include "model/model.h"
#include "runtime/memory.h"
#include "text/tokenizer.h"

typedef struct embedder embedder;

/* Start from {0}. */
typedef struct {
    bool has_pooling; /* in place of the model's own */
    pooling_kind pooling;
    size_t longest; /* input, in tokens, if that is less than the model allows */
    size_t batch;   /* tokens that are packed together; a longer input runs alone */
} embed_options;

typedef struct {
    pooling_kind pooling;
    size_t size;    /* numbers in an embedding; a reranker gives one, the score */
    size_t longest; /* input, in tokens */
    /* Once it is placed. */
    memory_choice memory;
    const device *on; /* the GPU that has some of it, or else the CPU */
} embedder_info;

/* It borrows the model and the vocabulary, and reads no weights. */
keel_status embedder_open(const model *m, const tokenizer *vocab, embed_options options,
                          embedder **opened, keel_error *err);
void embedder_close(embedder *e); /* NULL does nothing */

const embedder_info *embedder_describe(const embedder *e);

/* Takes no memory, and fails with KEEL_ERROR_MEMORY if there is too little. Of `wanted` it reads
 * `offload` and `set_aside`. It borrows the devices, until it is placed again. */
keel_status embedder_place(embedder *e, const device_set *devices, const engine_options *wanted,
                           keel_error *err);
keel_status embedder_load(embedder *e, progress_handler progress, keel_error *err);

/* As memory_choose, for a model that embeds. */
keel_status embedder_plan(const model *m, const device_set *devices, const engine_options *wanted,
                          memory_choice *choice, keel_error *err);

/* Inputs */

typedef struct {
    size_t first, count; /* in the list's tokens */
    size_t query_count;  /* of a pair's tokens, those before the document; else all */
} embed_input;

/* Start from {0}. */
typedef struct {
    bool truncates; /* an input that is too long loses its end, and is no error */
    token_list tokens;
    embed_input *items;
    size_t count, capacity;
    size_t refused_length; /* in tokens, of an input that was too long */
} embed_inputs;

void embed_inputs_clear(embed_inputs *inputs);
void embed_inputs_free(embed_inputs *inputs);

/* Each adds one input, or fails and adds nothing. One that is too long is KEEL_ERROR_LIMIT, and the
 * message gives both lengths, but the caller says which input it was. Tokens are taken as they are.
 */
keel_status embedder_add_text(const embedder *e, embed_inputs *inputs, slice text, keel_error *err);
keel_status embedder_add_tokens(const embedder *e, embed_inputs *inputs, const token_id *ids,
                                size_t count, keel_error *err);
keel_status embedder_add_pair(const embedder *e, embed_inputs *inputs, slice query, slice document,
                              keel_error *err);

/* Running */

/* One for each input, or with POOLING_NONE, for each token. */
size_t embedder_result_rows(const embedder *e, const embed_inputs *inputs);

/* Asked between batches. */
typedef struct {
    bool (*is_cancelled)(void *user); /* or NULL */
    void *user;
} cancel_check;

/* Writes rows of `size` numbers, which are not normalized. */
keel_status embedder_run(embedder *e, const embed_inputs *inputs, cancel_check cancel,
                         float *results, keel_error *err);

/* Runs that are under way, and all later ones, fail with `reason`. So does a lost device. */
void embedder_halt(embedder *e, const keel_error *reason);
keel_status embedder_health(embedder *e, keel_error *err);

typedef struct {
    uint64_t batches, inputs, tokens;
    double seconds;
    size_t runs; /* under way */
} embedder_figures;

embedder_figures embedder_measure(embedder *e);

/* The numbers are llama.cpp's. Any higher p gives that p-norm a value of 1. */
enum { NORMALIZE_NOT = -1, NORMALIZE_TO_INT16 = 0, NORMALIZE_EUCLIDEAN = 2, MAX_NORM = 64 };

void embedding_normalize(float *vector, size_t size, int norm);

/* Appends the numbers as JSON has them, with commas between. */
void embedding_append(strbuf *out, const float *vector, size_t size);
