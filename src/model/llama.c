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

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"vocab_size", "vocab_size", 32000, COUNT_SETTING, 0},
    {0},
};

static const setting_info mixtral_settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-5, REAL_SETTING, 0},
    {"vocab_size", "vocab_size", 32000, COUNT_SETTING, 0},
    {0},
};

static void read_mistral(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    (void)json;
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"rope.dimension_count", GGUF_U32, stated->sizes.head_size});
}

static void read_llama(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    read_mistral(reader, json, stated);
    if (setting_flag(reader, json, "attention_bias", false))
        stated->biases = QKV_BIAS | OUTPUT_BIAS;
    if (setting_flag(reader, json, "mlp_bias", false)) stated->biases |= FFN_BIAS;
}

/* clang-format off */
#define WITH_SIGLIP(class_name, type)                                                           \
    {.name = (class_name), .model_type = (type),                                                \
     .sizes = {.vocabulary = 32000, .width = 4096, .ffn_width = 11008, .layers = 32,            \
               .heads = 32, .context = 2048},                                                   \
     .rope_base = 1e4, .settings = settings, .left_out = {"vision_model.", "connector."},       \
     .read = read_llama}

static const checkpoint_class classes[] = {
    {.name = "LlamaForCausalLM", .model_type = "llama",
     .sizes = {.vocabulary = 32000, .width = 4096, .ffn_width = 11008, .layers = 32, .heads = 32,
               .context = 2048},
     .rope_base = 1e4, .settings = settings, .read = read_llama},
    {.name = "MistralForCausalLM", .model_type = "mistral",
     .sizes = {.vocabulary = 32000, .width = 4096, .ffn_width = 14336, .layers = 32, .heads = 32,
               .kv_heads = 8, .context = 131072, .window = 4096},
     .rope_base = 1e4, .settings = settings, .windows = LISTED_WINDOWS, .read = read_mistral},
    {.name = "MixtralForCausalLM", .model_type = "mixtral",
     .sizes = {.vocabulary = 32000, .width = 4096, .ffn_width = 14336, .layers = 32, .heads = 32,
               .kv_heads = 8, .context = 131072, .experts = 8, .experts_used = 2},
     .rope_base = 1e6, .settings = mixtral_settings, .windows = LISTED_WINDOWS,
     .read = read_mistral},
    WITH_SIGLIP("Idefics3ForConditionalGeneration", "idefics3"),
    WITH_SIGLIP("SmolVLMForConditionalGeneration", "smolvlm"),
    {0},
};
/* clang-format on */

static bool is_70b(const model_sizes *sizes) {
    return sizes->layers == 80 && sizes->heads != sizes->kv_heads;
}

const architecture llama_architecture = {
    .name = "llama",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure,
    .layer = layer,
    .classes = classes,
    .is_70b = is_70b,
};
