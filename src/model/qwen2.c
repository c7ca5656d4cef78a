/* Qwen2 and Qwen2.5. */
#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, QKV_BIAS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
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
    {0},
};

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Qwen2ForCausalLM", .model_type = "qwen2",
     .sizes = {.vocabulary = 151936, .width = 4096, .ffn_width = 22016, .layers = 32, .heads = 32,
               .kv_heads = 32, .context = 32768, .window = 4096},
     .rope_base = 1e4, .biases = QKV_BIAS, .settings = settings, .windows = ASKED_WINDOWS},
    {0},
};
/* clang-format on */

static bool is_70b(const model_sizes *sizes) {
    return sizes->layers == 80;
}

const architecture qwen2_architecture = {
    .name = "qwen2",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .layer = layer,
    .classes = classes,
    .is_70b = is_70b,
};
