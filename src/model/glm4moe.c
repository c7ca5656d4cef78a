/* GLM-4.5 to 4.7: plain attention that rotates part of each head, and DeepSeek's experts. */
#include "model/architectures.h"
#include "model/deepseek.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, QKV_BIAS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, OPTIONAL},
    {LAYER, "attn_k_norm", "self_attn.k_norm", {HEAD}, OPTIONAL},
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, 0},
    DEEPSEEK_FFN_TENSORS,
    DEEPSEEK_MTP_TENSORS,
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config->router.is_sigmoid = true;
    config->router.is_normalized = false;
    config_read_mixture(keys, config, true);
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    if (decoder_has(d, "attn_q_norm")) {
        heads.q = decoder_norm(d, "attn_q_norm", heads.q);
        heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    }
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "post_attention_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    DEEPSEEK_SETTINGS(1e-5, 1408, 1, 1, 1, 1),
    {0},
};

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    deepseek_read_checkpoint(reader, json, stated);
    if (setting_flag(reader, json, "attention_bias", false)) stated->biases = QKV_BIAS;
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Glm4MoeForCausalLM", .model_type = "glm4_moe",
     .sizes = {.vocabulary = 151552, .width = 4096, .ffn_width = 10944, .layers = 46, .heads = 96,
               .kv_heads = 8, .context = 131072, .experts = 128, .experts_used = 8},
     .rope_base = 1e4, .rotated_share = 0.5, .settings = settings, .read = read_checkpoint},
    {0},
};
/* clang-format on */

const architecture glm4moe_architecture = {
    .name = "glm4moe",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .rotation = ROTATES_PART,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};
