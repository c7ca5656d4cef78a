/* The blocks that all networks share. A `stem` names a module within the network's scope, so its
 * tensors are "STEM.weight" and "STEM.bias". Sizes that are not given come from the tensors.
 *
 * Back ends fuse only neighbouring nodes, so the order of a block's statements matters for speed.
 */
#pragma once

#include "nn/experts.h"
#include "nn/rope.h"

/* A convolution of kernel 1 is one too. A bias that is missing, or unexpected, is an error. */
value_id layer_linear(network *net, const char *stem, value_id x);
value_id layer_linear_without_bias(network *net, const char *stem, value_id x);

/* Adds STEM.bias, if the file has it. */
value_id layer_optional_bias(network *net, const char *stem, value_id x);

/* With a bias, for `count` of its outputs: a part of a fused projection. */
value_id layer_linear_part(network *net, const char *stem, value_id x, size_t first, size_t count);

/* Fails if the file has this tensor, of the layer after the last. */
void refuse_extra_layer(network *net, const char *name);

/* Each run of `group` columns on its own. */
value_id layer_rms_norm(network *net, const char *stem, value_id x, size_t group, float epsilon);
/* With `factor` in place of a gain from the file. */
value_id layer_plain_norm(network *net, value_id x, size_t group, float factor, float epsilon);
value_id layer_norm(network *net, const char *stem, value_id x, float epsilon);

/* down(activation(gate x) * up x), or with no gate, down(activation(up x)). */
value_id layer_ffn(network *net, const ffn_matrices *matrices, value_id x,
                   activation_kind activation, bias_rule rule);

/* A gated FFN of STEM.gate_proj, STEM.up_proj and STEM.down_proj, with SiLU and no biases. */
value_id layer_swiglu(network *net, const char *stem, value_id x);

/* The table for build_rope. `name` is given to its frequencies. */
value_id layer_rope_spectrum(network *net, const char *name, value_id positions,
                             const rope_spectrum *spectrum, size_t rotated);

/* The table that rotates the first `rotated` columns of a head, with no scaling. */
value_id layer_rope_table(network *net, value_id positions, size_t rotated, float base);

/* x with some rows replaced, as for a prefix token. `ids` is I32 [T, 1] and picks a row of `table`;
 * `shares` is F32 [T, 2], and holds 1, 0 to keep x's row or 0, 1 to take the table's. */
value_id layer_mix_rows(network *net, value_id x, value_id table, value_id ids, value_id shares);

/* A Conv1d that keeps the length, and a ConvTranspose1d of kernel 2 * stride, with an even stride,
 * that multiplies it. The weight may be STEM.weight_g and STEM.weight_v, or their parametrized
 * names. */
value_id layer_conv(network *net, const char *stem, value_id x, size_t dilation);
value_id layer_conv_without_bias(network *net, const char *stem, value_id x);
value_id layer_conv_transposed(network *net, const char *stem, value_id x);
size_t layer_conv_inputs(network *net, const char *stem); /* of a Conv1d */
size_t layer_conv_kernel(network *net, const char *stem);

/* A Conv1d of kernel 2 * stride, with an even stride, that divides the length. Each of `halves` is
 * I32 [T / stride, stride / 2]; a row of the first and then of the second counts on through x. */
value_id layer_conv_strided(network *net, const char *stem, value_id x, const value_id halves[2]);

/* Attention */

/* The inputs that say where each of some rows stands in which sequence, and in which page. */
typedef struct {
    value_id positions, sequences, slots; /* a row for each token */
    value_id lengths, pages;              /* for each sequence */
    size_t sequence_count, sequence_pages;
    size_t page_count; /* of all sequences together */
} token_layout;

/* Every sequence has pages of its own, for up to `longest` tokens. */
token_layout layout_create(network *net, row_count tokens, size_t sequences, size_t longest);

/* Keys and values for all the sequences of a layout. Layers that keep nothing from one run to the
 * next may share one store, and so its memory; they then all attend on one device. */
typedef struct {
    token_layout layout;
    value_id keys, values;
    size_t heads, head_size;
    size_t latent_size; /* if not zero, the values are so many columns of the keys */
} kv_store;

kv_store kv_store_create(network *net, const token_layout *layout, tensor_type type, size_t heads,
                         size_t head_size);
/* For a store whose layout and sizes are set. */
void kv_store_add_states(network *net, kv_store *store, tensor_type key_type,
                         tensor_type value_type);
void layer_store(network *net, const kv_store *store, value_id keys, value_id values);

typedef struct {
    bool causal;
    size_t window; /* as in attention_settings: 129 sees 128 tokens to each side; zero for all */
    float scale;   /* of the scores; zero for one over the root of the head size */
    /* As in attention_settings; `extra` is the operand of either. */
    bool sinks;
    size_t block_size;
    value_id extra;
} attention_view;

/* `askers` is the queries' layout: for cross attention,
 * another than the store's. */
value_id layer_attend(network *net, value_id queries, const token_layout *askers,
                      const kv_store *store, attention_view view);

/* Stores x in a paged F32 history of its own, which `layout` places. */
kv_store layer_store_history(network *net, const token_layout *layout, value_id x);

/* A causal convolution of each column of a history, for the tokens of `askers`. STEM.weight is
 * [columns, taps], with the newest token's tap last. */
value_id layer_short_conv(network *net, const char *stem, size_t taps, const token_layout *askers,
                          const kv_store *history);

/* Qwen3's blocks, under transformers' names */

typedef struct {
    kv_store store;
    value_id rope_table;
    attention_view view;
    float epsilon;
} qwen_settings;

/* STEM.q_proj, k_proj, v_proj and o_proj, with q_norm and k_norm. */
value_id qwen_attention(network *net, const char *stem, value_id x, const qwen_settings *settings);

/* input_layernorm, self_attn, post_attention_layernorm and mlp, with both residuals. */
value_id qwen_block(network *net, value_id x, const qwen_settings *settings);
