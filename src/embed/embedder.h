/* The inside of an embedder, for the files of this folder. */
#pragma once

#include "embed/embed.h"
#include "model/embedding.h"
#include "os/thread.h"
#include "runtime/runner.h"

enum { MAX_BATCH_TEXTS = 128 };

typedef struct {
    const token_id *ids;
    size_t count, query_count;
    float *result;
} batch_text;

typedef struct {
    batch_text texts[MAX_BATCH_TEXTS];
    size_t count, tokens;
} text_batch;

struct embedder {
    const model *m;
    const tokenizer *vocab;
    embedder_info info;
    size_t batch_tokens;

    /* For the one thread that is running a batch. */
    runner *run;
    embedding_pass pass;
    text_batch batch;
    int32_t *indices; /* room for any one of the graph's inputs */
    float *rows, *pooled;

    monitor *lock; /* over the rest */
    struct embed_job *jobs;
    bool is_running;
    keel_error halt;
    embedder_figures figures;
};

/* Computes e->batch. */
keel_status embedder_compute(embedder *e, keel_error *err);
