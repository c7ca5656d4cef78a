/* What GLM took from DeepSeek V3: leading dense layers, experts behind a biased router with a
 * shared one beside them, and an MTP layer. */
#pragma once

#include "model/checkpoint.h"

/* clang-format off */
#define DEEPSEEK_FFN_TENSORS                                                                        \
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},                                          \
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},                                              \
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},                                          \
    {LAYER, "ffn_gate_inp", "mlp.gate", {EXPERTS, WIDTH}, 0},                                       \
    {LAYER, "exp_probs_b.bias", "mlp.gate.e_score_correction_bias", {EXPERTS},                      \
     WHOLE_NAME | OPTIONAL},                                                                        \
    {LAYER, "ffn_gate_exps", "mlp.experts.*.gate_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_FIRST}, \
    {LAYER, "ffn_up_exps", "mlp.experts.*.up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},    \
    {LAYER, "ffn_down_exps", "mlp.experts.*.down_proj", {EXPERTS, WIDTH, EXPERT_FFN}, 0},           \
    {LAYER, "ffn_gate_shexp", "mlp.shared_experts.gate_proj", {SHARED_FFN, WIDTH}, 0},              \
    {LAYER, "ffn_up_shexp", "mlp.shared_experts.up_proj", {SHARED_FFN, WIDTH}, 0},                  \
    {LAYER, "ffn_down_shexp", "mlp.shared_experts.down_proj", {WIDTH, SHARED_FFN}, 0}

#define DEEPSEEK_MTP_TENSORS                                                            \
    {MTP, "nextn.eh_proj", "eh_proj", {WIDTH, TWO_WIDTHS}, 0},                          \
    {MTP, "nextn.enorm", "enorm", {WIDTH}, 0},                                          \
    {MTP, "nextn.hnorm", "hnorm", {WIDTH}, 0},                                          \
    {MTP, "nextn.embed_tokens", "embed_tokens", {VOCABULARY, WIDTH}, OPTIONAL},         \
    {MTP, "nextn.shared_head_norm", "shared_head.norm", {WIDTH}, OPTIONAL},             \
    {MTP, "nextn.shared_head_head", "shared_head.head", {VOCABULARY, WIDTH}, OPTIONAL}

/* The arguments are a class's defaults. */
#define DEEPSEEK_SETTINGS(epsilon, width, dense, scale, groups, groups_used)            \
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", (epsilon), REAL_SETTING, 0},   \
    {"moe_intermediate_size", "expert_feed_forward_length", (width), COUNT_SETTING, 0}, \
    {"first_k_dense_replace", "leading_dense_block_count", (dense), SIZE_SETTING, 0},   \
    {"n_shared_experts", "expert_shared_count", 1, SIZE_SETTING, 0},                    \
    {"routed_scaling_factor", "expert_weights_scale", (scale), REAL_SETTING, 0},        \
    {"norm_topk_prob", "expert_weights_norm", true, FLAG_SETTING, 0},                   \
    {"n_group", "expert_group_count", (groups), COUNT_SETTING, 0},                      \
    {"topk_group", "expert_group_used_count", (groups_used), COUNT_SETTING, 0}
/* clang-format on */

static inline void deepseek_read_checkpoint(settings_reader *reader, const json_t *json,
                                            checkpoint_model *stated) {
    checkpoint_set_count(reader, stated, "expert_gating_func", GATING_SIGMOID);
    uint32_t count = setting_count(reader, json, "num_mtp_layers", 0, 1);
    stated->mtp_layers = setting_count(reader, json, "num_nextn_predict_layers", 0, count);
}
