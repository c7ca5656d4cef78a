/* The depth decoder: a small transformer along one frame's codebooks. From the language model's
 * hidden state and the codes so far, it gives the logits of the next code. */
#pragma once

#include "music/minimax/config.h"
#include "runtime/runner.h"

typedef struct {
    runner *run; /* finished: the caller places, loads and unloads it */
    depth_config config;
    size_t sequences; /* of each song: 1, or 2 for guidance */
    size_t most_songs;
    float *state;  /* after a step, the hidden state of each song's first sequence */
    float *logits; /* and a row for each sequence */

    /* The rest is its own. */
    const gguf_tensor *embeddings;
    token_layout layout;
    symbol_id tokens;
    value_id inputs, states;
    struct {
        symbol_id rows;
        value_id picks, logits;
    } heads[MAX_CODEBOOKS];
    float *staging;
} depth_decoder;

/* Start from {0}, and free it even after a failure. */
keel_status depth_create(depth_decoder *d, const gguf_file *file, const depth_config *config,
                         size_t sequences, size_t most_songs, keel_error *err);
void depth_free(depth_decoder *d);

/* The embedding of a code, for `book` from 1. It needs no loading. */
void depth_embed(const depth_decoder *d, size_t book, int32_t code, float *row);

/* Predicts codebook `book` from each song's embedding of the code before it. Book 1 starts a frame,
 * and alone reads `states`, which has the language model's row for each sequence. */
keel_status depth_step(depth_decoder *d, size_t book, size_t songs, const float *states,
                       const float *embeddings, keel_error *err);
