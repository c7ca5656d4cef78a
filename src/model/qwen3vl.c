/* The language model of Qwen3-VL, dense or with experts. It is Qwen3, but a picture's tokens are
 * rotated by their places in it, and its first layers each gain more of the picture's features. */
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
    {LAYER, "ffn_gate_inp", NULL, {EXPERTS, WIDTH}, 0},
    {LAYER, "ffn_gate_exps", NULL, {EXPERTS, EXPERT_FFN, WIDTH}, 0},
    {LAYER, "ffn_up_exps", NULL, {EXPERTS, EXPERT_FFN, WIDTH}, 0},
    {LAYER, "ffn_down_exps", NULL, {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config_read_mixture(keys, config, false);
    config_read_sections(keys, config);
    config->info.pictures.deep_layers =
        key_uint_or(keys, "n_deepstack_layers", 0, MIN(config->info.layers, 16), 0);
}

static value_id layer(decoder *d, value_id x) {
    x = (d->layer->experts ? qwen3moe_architecture : qwen3_architecture).layer(d, x);
    size_t index = (size_t)(d->layer - d->config->layers), width = d->config->info.width;
    if (!d->shape->picture_tokens || index >= d->config->info.pictures.deep_layers) return x;
    value_id features = build_view_cols(d->b, d->pictures.rows, (index + 1) * width, width);
    return build_add(d->b, x, decoder_wanted_rows(d, features));
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    (void)json;
    const json_t *deep = member(member(stated->whole, "vision_config"), "deepstack_visual_indexes");
    double count = deep ? (double)json_array_size(deep) : 3;
    checkpoint_set_key(reader, stated, (checkpoint_key){"n_deepstack_layers", GGUF_U32, count});
    checkpoint_read_sections(reader, stated, (const uint32_t[]){24, 20, 20});
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Qwen3VLForConditionalGeneration", .model_type = "qwen3_vl",
     .sizes = {.vocabulary = 151936, .width = 4096, .ffn_width = 22016, .layers = 32, .heads = 32,
               .kv_heads = 32, .head_size = 128, .context = 128000},
     .rope_base = 5e5, .settings = settings, .left_out = {"visual."}, .read = read_checkpoint},
    {0},
};

#define QWEN3VL_ARCHITECTURE(own_name, own_classes)                                             \
    {.name = (own_name), .tensors = tensors, .final_norm = "output_norm",                       \
     .activation = ACTIVATION_SILU, .configure = configure, .layer = layer,                     \
     .classes = (own_classes)}
/* clang-format on */

const architecture qwen3vl_architecture = QWEN3VL_ARCHITECTURE("qwen3vl", classes);
const architecture qwen3vlmoe_architecture = QWEN3VL_ARCHITECTURE("qwen3vlmoe", classes + 1);
