/* The graph that embeds or scores a batch of whole texts. It keeps nothing from run to run, so all
 * layers share one store of keys and values. */
#pragma once

#include "model/model.h"
#include "nn/network.h"

#define TOKEN_TYPES_KEY "tokenizer.ggml.token_type_count"

typedef struct {
    size_t tokens, texts; /* the most in one run */
    size_t longest;       /* text */
    pooling_kind pooling;
    tensor_type cache_type;
} embedding_shape;

/* One run takes tokens to hidden states. The caller pools those, and if there is a head, gives
 * them to a second run. Each run sets the other's symbols to zero. */
typedef struct {
    symbol_id token_symbol, output_symbol, pooled_symbol;
    forward_inputs inputs; /* it uses POOL_FULL's pages, and no rope_positions of their own */
    size_t table_pages;
    value_id token_types; /* I32 [T, 1]; NO_VALUE if the model has none */
    bool keeps_all_rows;  /* or else `hidden` has only those of inputs.output_rows */
    value_id hidden;
    value_id pooled, result; /* the head's input and output, or NO_VALUE */
    size_t size;             /* of a row of `result`, or else of `hidden` */
} embedding_pass;

/* Builds on an empty network of the model's file, which holds any error. */
void embedding_build(const model *m, const embedding_shape *shape, network *net,
                     embedding_pass *pass);
