/* Gemma 3, for text. Each block has a norm after it too, and most layers have a window. */
#include <float.h>
#include <math.h>

#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, PLUS_ONE},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, PLUS_ONE | QUERY_GAIN},
    {LAYER, "attn_k_norm", "self_attn.k_norm", {HEAD}, PLUS_ONE},
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "ffn_norm", "pre_feedforward_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "post_ffw_norm", "post_feedforward_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

enum { DEFAULT_PERIOD = 6, LAYERS_OF_27B = 62 };

static void configure(key_reader *keys, model_config *config) {
    const model_info *info = &config->info;
    config->embedding_scale = sqrtf((float)info->width);
    /* No key holds query_pre_attn_scalar, which is the head size in all but this one model. */
    if (info->layers == LAYERS_OF_27B)
        config->attention_scale = 1 / sqrtf((float)info->width / (float)info->heads);
    config->logit_cap = key_float_or(keys, "final_logit_softcapping", 0, FLT_MAX, 0);
    config->window_period = DEFAULT_PERIOD;
    config->rope[WINDOW_ROPE] = (rope_config){
        .base = DEFAULT_ROPE_BASE, .stretch = 1, .magnitude = config->rope[FULL_ROPE].magnitude};
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    h = decoder_norm(d, "post_attention_norm", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = decoder_ffn(d, h);
    h = decoder_norm(d, "post_ffw_norm", h);
    return build_add(d->b, h, x);
}

const architecture gemma3_architecture = {
    .name = "gemma3",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .layer = layer,
};
