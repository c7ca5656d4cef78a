/* Qwen3: Qwen2 without biases, and with each head of the queries and keys normalized. */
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
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Qwen3ForCausalLM", .model_type = "qwen3",
     .sizes = {.vocabulary = 151936, .width = 4096, .ffn_width = 22016, .layers = 32, .heads = 32,
               .kv_heads = 32, .head_size = 128, .context = 32768, .window = 4096},
     .rope_base = 1e4, .settings = settings, .windows = ASKED_WINDOWS},
    {0},
};
/* clang-format on */

const architecture qwen3_architecture = {
    .name = "qwen3",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .layer = layer,
    .classes = classes,
};
