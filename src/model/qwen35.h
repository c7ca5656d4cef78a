/* The parts of Qwen3.5 that Qwen3-Next and Qwen3.8-Flash-Next have too. */
#pragma once

#include "model/architectures.h"
#include "model/recurrent.h"

enum { QUERIES_AND_GATES = AFTER_SSM_SIDES, SHARED_GATE, AFTER_QWEN_SIDES };

size_t qwen35_side(const model_config *config, const layer_config *layer, int side);

/* clang-format off */
#define QWEN35_ROWS                                                                              \
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},                                \
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},                               \
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES_AND_GATES, WIDTH}, 0},                        \
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, 0},                                     \
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},                                     \
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},                             \
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, PLUS_ONE},                                \
    {LAYER, "attn_k_norm", "self_attn.k_norm", {HEAD}, PLUS_ONE},                                \
    {LAYER, "ssm_conv1d", "linear_attn.conv1d", {SSM_CHANNELS, SSM_TAPS}, DEPTHWISE},            \
    {LAYER, "ssm_dt.bias", "linear_attn.dt_bias", {SSM_HEADS}, WHOLE_NAME},                      \
    {LAYER, "ssm_a", "linear_attn.A_log", {SSM_HEADS}, WHOLE_NAME},                              \
    {LAYER, "ssm_norm", "linear_attn.norm", {SSM_HEAD}, 0},                                      \
    {LAYER, "ssm_out", "linear_attn.out_proj", {WIDTH, SSM_VALUES}, 0},                          \
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},                                       \
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},                                           \
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},                                       \
    {LAYER, "ffn_gate_inp", "mlp.gate", {EXPERTS, WIDTH}, 0},                                    \
    {LAYER, "ffn_gate_exps", "mlp.experts.*.gate_proj", {EXPERTS, EXPERT_FFN, WIDTH},            \
     FUSED_FIRST},                                                                               \
    {LAYER, "ffn_up_exps", "mlp.experts.*.up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND}, \
    {LAYER, "ffn_down_exps", "mlp.experts.*.down_proj", {EXPERTS, WIDTH, EXPERT_FFN}, 0},        \
    {LAYER, "ffn_gate_inp_shexp", "mlp.shared_expert_gate", {SHARED_GATE, WIDTH}, 0},            \
    {LAYER, "ffn_gate_shexp", "mlp.shared_expert.gate_proj", {SHARED_FFN, WIDTH}, 0},            \
    {LAYER, "ffn_up_shexp", "mlp.shared_expert.up_proj", {SHARED_FFN, WIDTH}, 0},                \
    {LAYER, "ffn_down_shexp", "mlp.shared_expert.down_proj", {WIDTH, SHARED_FFN}, 0}

/* The products that feed the delta rule. Qwen3-Next has others. */
#define QWEN35_DELTA_ROWS                                                                        \
    {LAYER, "attn_qkv", "linear_attn.in_proj_qkv", {SSM_CHANNELS, WIDTH}, 0},                    \
    {LAYER, "attn_gate", "linear_attn.in_proj_z", {SSM_VALUES, WIDTH}, 0},                       \
    {LAYER, "ssm_beta", "linear_attn.in_proj_b", {SSM_HEADS, WIDTH}, 0},                         \
    {LAYER, "ssm_alpha", "linear_attn.in_proj_a", {SSM_HEADS, WIDTH}, 0}

/* The norms of the residual stream, and the MTP block. Flash-Next has others. */
#define QWEN35_STREAM_ROWS                                                                       \
    {ONCE, "output_norm", "norm", {WIDTH}, PLUS_ONE},                                            \
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, PLUS_ONE},                                  \
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, PLUS_ONE},               \
    {MTP, "nextn.eh_proj", "fc", {WIDTH, TWO_WIDTHS}, 0},                                        \
    {MTP, "nextn.enorm", "pre_fc_norm_embedding", {WIDTH}, PLUS_ONE},                            \
    {MTP, "nextn.hnorm", "pre_fc_norm_hidden", {WIDTH}, PLUS_ONE},                               \
    {MTP, "nextn.shared_head_norm", "norm", {WIDTH}, PLUS_ONE | OPTIONAL},                       \
    {MTP, "nextn.embed_tokens", NULL, {VOCABULARY, WIDTH}, OPTIONAL},                            \
    {MTP, "nextn.shared_head_head", NULL, {VOCABULARY, WIDTH}, OPTIONAL}

/* Newer files merge these. */
#define QWEN35_MERGES                                                                            \
    {"attn_qkv_gate", NULL, {"attn_qkv", "attn_gate"}},                                          \
    {"ssm_beta_alpha", NULL, {"ssm_beta", "ssm_alpha"}}
/* clang-format on */

extern const tensor_merge qwen35_merges[];

/* Reads the keys, and which layers are recurrent. */
void qwen35_configure(key_reader *keys, model_config *config);

/* Each block's result has the wanted rows, and `residual` is cut to match. */

value_id qwen35_attention(decoder *d, value_id x, attention_view view, value_id *residual);

typedef struct {
    value_id qkv, gate, beta, alpha;
} delta_inputs;

delta_inputs qwen35_delta_inputs(decoder *d, value_id x);
value_id qwen35_delta(decoder *d, delta_inputs in, activation_kind gating, value_id *residual);

/* The second half of a layer: x plus its FFN or its experts. */
value_id qwen35_add_ffn(decoder *d, value_id x);

/* Conversion */

extern const setting_info qwen35_settings[];

#define QWEN35_SECTIONS ((const uint32_t[]){11, 11, 10})

bool qwen35_is_recurrent(settings_reader *reader, const json_t *json, uint32_t index);

/* For a checkpoint_class, with or without experts. */
void qwen35_read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated);
void qwen35_locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source);
