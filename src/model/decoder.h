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
    value_id carried;          /* the architecture's own, from its `start` to its layers */
    picture_inputs pictures;
    value_id token_types; /* only for an architecture that has them */

    /* The rest is for forward.c and decoder.c. */
    const forward_shape *shape;
    forward_inputs in;
    bool keeps_all_rows; /* no layer narrows to the wanted rows */
    bool shares_stores;  /* nothing is kept for a later run, so a layer may reuse the last one's */
    value_id rope_tables[MAX_LAYERS];
    kv_store *stores; /* by layer */
} decoder;

/* What the model's file calls the tensors of a row in its table. */
const char *decoder_stem(decoder *d, const char *name);

/* An RMS norm of each run of columns that is as long as its gain: the whole row, or a head. */
value_id decoder_norm(decoder *d, const char *name, value_id x);

/* The same with no gain, for runs of `group` columns. */
value_id decoder_plain_norm(decoder *d, value_id x, size_t group);

/* Whether the file has an OPTIONAL row's tensor. */
bool decoder_has(decoder *d, const char *name);

/* All of a row's tensor, as F32 [1, count]. */
value_id decoder_vector(decoder *d, const char *name);

/* The matrix may be a part of a merged tensor. */
value_id decoder_linear(decoder *d, const char *name, value_id x);

/* Up to MAX_MERGED projections of one input, in an order that back ends fuse. */
void decoder_linears(decoder *d, const char *const *names, size_t count, value_id x, value_id *y);

typedef struct {
    value_id q, k, v;
} qkv;

/* attn_q, attn_k and attn_v. A layer that reads an earlier one's cache has only the queries. */
qkv decoder_qkv(decoder *d, value_id x);

/* Rotates the layer's share of each head of x. */
value_id decoder_rotate(decoder *d, value_id x, size_t head_size, rope_pairing pairing);

/* Rotates the queries and the keys. */
qkv decoder_rope(decoder *d, qkv heads, rope_pairing pairing);

/* Once the last cache is filled, only tokens whose logits are wanted still matter. In the layer
 * that fills it this gives their rows of x, and in other layers, x. */
value_id decoder_wanted_rows(decoder *d, value_id x);

/* Of a value with a row for every token, the rows that this layer starts with. */
value_id decoder_live_rows(decoder *d, value_id x);

/* Puts the keys and values in the layer's cache, unless it reads an earlier layer's, and attends.
 * The result has the wanted rows, and `residual` is cut to match. */
value_id decoder_attention(decoder *d, qkv heads, value_id *residual);

/* The same with the sinks or the chosen blocks of `view`, whose other fields it sets. */
value_id decoder_attention_with(decoder *d, qkv heads, attention_view view, value_id *residual);

/* For a block of an architecture's own that keeps pages; and the same for only the wanted rows. */
token_layout decoder_layout(const decoder *d, pool_kind pool);
token_layout decoder_wanted_layout(const decoder *d, token_layout layout);

/* As decoder_attention, puts x in the layer's cache, and convolves each column over the last few
 * tokens. */
value_id decoder_short_conv(decoder *d, const char *name, value_id x, value_id *residual);

/* ffn_gate, ffn_up and ffn_down, with the architecture's activation. If its table has no gate,
 * neither has the FFN. */
value_id decoder_ffn(decoder *d, value_id x);

/* What the router ffn_gate_inp chooses for x, with exp_probs_b.bias if the file has it. */
expert_choice decoder_route(decoder *d, value_id x);

/* As decoder_ffn, with ffn_gate_exps and so on. */
value_id decoder_chosen_experts(decoder *d, value_id x, expert_choice choice);

/* Adds the shared expert of x to `sum`, if the layer has one: ffn_gate_shexp and so on, times the
 * sigmoid of ffn_gate_inp_shexp if the table has that. */
value_id decoder_add_shared_expert(decoder *d, value_id x, value_id sum);

/* Those three together. */
value_id decoder_experts(decoder *d, value_id x);
