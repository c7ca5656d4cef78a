/* Qwen3, with experts in every layer. */
#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, 0},
    {LAYER, "attn_k_norm", "self_attn.k_norm", {HEAD}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate_inp", "mlp.gate", {EXPERTS, WIDTH}, 0},
    {LAYER, "ffn_gate_exps", "mlp.experts.*.gate_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_FIRST},
    {LAYER, "ffn_up_exps", "mlp.experts.*.up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},
    {LAYER, "ffn_down_exps", "mlp.experts.*.down_proj", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config_read_experts(keys, config, true);
    uint32_t width = key_uint_or(keys, "expert_feed_forward_length", 1, MAX_WIDTH, 0);
    /* Without that key, feed_forward_length is the width of all the experts that a token uses. */
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++)
        each->expert_width = width ? width : each->expert_width / each->experts_used;
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = decoder_experts(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"moe_intermediate_size", "expert_feed_forward_length", 768, COUNT_SETTING, 0},
    {"norm_topk_prob", NULL, false, MUST_BE_TRUE, 0},
    {"decoder_sparse_step", NULL, 1, MUST_BE_ONE, 0},
    {"mlp_only_layers", NULL, 0, MUST_BE_UNSET, 0},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Qwen3MoeForCausalLM", .model_type = "qwen3_moe",
     .sizes = {.vocabulary = 151936, .width = 2048, .ffn_width = 6144, .layers = 24, .heads = 32,
               .kv_heads = 4, .context = 32768, .window = 4096, .experts = 128, .experts_used = 8},
     .rope_base = 1e4, .settings = settings, .windows = ASKED_WINDOWS},
    {0},
};
/* clang-format on */

const architecture qwen3moe_architecture = {
    .name = "qwen3moe",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};
