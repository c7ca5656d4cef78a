/* What an architecture writes a layer with: the blocks of nn/layers.h, given the layer's sizes, its
 * cache, and the tensors that its table calls `name`. Any projection may have a bias. */
#pragma once

#include "model/tensor_table.h"
#include "nn/layers.h"

/* A forward pass, while it is built. */
typedef struct {
    network *net;
    builder *b;
    const model_config *config;
    const layer_config *layer; /* the one that is being built */

    /* The rest is for forward.c and decoder.c. */
    const forward_shape *shape;
    forward_inputs in;
    value_id rope_tables[MAX_LAYERS];
    kv_store *stores; /* by layer */
} decoder;

/* What the model's file calls the tensors of a row in its table. */
const char *decoder_stem(decoder *d, const char *name);

/* An RMS norm of each run of columns that is as long as its gain: the whole row, or a head. */
value_id decoder_norm(decoder *d, const char *name, value_id x);

value_id decoder_linear(decoder *d, const char *name, value_id x);

typedef struct {
    value_id q, k, v;
} qkv;

/* attn_q, attn_k and attn_v. A layer that reads an earlier one's cache has only the queries. */
qkv decoder_qkv(decoder *d, value_id x);

/* Rotates the queries and the keys. */
qkv decoder_rope(decoder *d, qkv heads, rope_pairing pairing);

/* Once the last layer has filled its cache, only tokens whose logits are wanted still matter. There
 * this gives their rows of x, and in other layers, x. */
value_id decoder_wanted_rows(decoder *d, value_id x);

/* Puts the keys and values in the layer's cache, unless it reads an earlier layer's, and attends.
 * The result has the wanted rows, and `residual` is cut to match. */
value_id decoder_attention(decoder *d, qkv heads, value_id *residual);

/* Likewise puts x in the layer's cache, and convolves each column over the last few tokens. */
value_id decoder_short_conv(decoder *d, const char *name, value_id x, value_id *residual);

/* ffn_gate, ffn_up and ffn_down, with the architecture's activation. */
value_id decoder_ffn(decoder *d, value_id x);

/* The same with ffn_gate_exps and so on, as the router ffn_gate_inp chooses. */
value_id decoder_experts(decoder *d, value_id x);
