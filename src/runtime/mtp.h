/* Drafts from a model's multi-token prediction block. The engine calls this. */
#pragma once

#include "runtime/step_inputs.h"

typedef struct {
    const forward_pass *pass;
    mtp_info info;
    /* Rows of hidden states. */
    float *of_step;  /* the model's, for each token of the last step */
    float *of_last;  /* for each sequence's last token; zeros if that came from the cache */
    float *of_draft; /* the block's, for each sequence's last guess */
    float *given;    /* what the block is about to read */
} mtp_driver;

/* The host memory that mtp_init takes. */
uint64_t mtp_host_bytes(const model_info *info, const forward_shape *shape);

/* False if out of memory. Free it either way. */
bool mtp_init(mtp_driver *d, const model_info *info, const blueprint *print);
void mtp_free(mtp_driver *d);

/* After the model has run the staged tokens: keeps their hidden states, and lets the block fill its
 * own cache. It changes what is staged. */
keel_status mtp_follow(mtp_driver *d, step_inputs *in, const kv_cache *kv,
                       const engine_chunk *chunks, size_t count, executable *exe, keel_error *err);

/* Row `row` of the last step is now the sequence's last token. */
void mtp_accept(mtp_driver *d, size_t sequence, size_t row);
void mtp_forget(mtp_driver *d, size_t sequence);

/* Adds a token to each guess that wants one, and whose pages are reserved. `logits` has room for a
 * row for each. */
keel_status mtp_round(mtp_driver *d, step_inputs *in, const kv_cache *kv, guess *guesses,
                      size_t count, float least_probability, executable *exe, float *logits,
                      keel_error *err);
