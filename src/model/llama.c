/* Llama 2 and 3, Mistral and Mixtral. */
#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {ONCE, "rope_freqs", "", {HEAD_PAIRS}, ROPE_DIVISORS},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, PAIRED_ROWS | QKV_BIAS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, PAIRED_ROWS | QKV_BIAS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, OUTPUT_BIAS},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, FFN_BIAS},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, FFN_BIAS},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, FFN_BIAS},
    {LAYER, "ffn_gate_inp", "mlp.gate", {EXPERTS, WIDTH}, 0},
    {LAYER, "ffn_gate_exps", "mlp.experts.*.w1", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_FIRST},
    {LAYER, "ffn_up_exps", "mlp.experts.*.w3", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},
    {LAYER, "ffn_down_exps", "mlp.experts.*.w2", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config_read_experts(keys, config, false);
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads = decoder_rope(d, heads, ROPE_NEIGHBOURS);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

const architecture llama_architecture = {
    .name = "llama",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure,
    .layer = layer,
};
