/* Ministral 3, Devstral 2 and Mistral Small 3, for text: a Llama whose queries grow past its
 * original context. */
#include <float.h>

#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, PAIRED_ROWS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, PAIRED_ROWS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    config->temperature_scale = key_float_or(keys, "attention.temperature_scale", 0, FLT_MAX, 0);
    /* This is transformers' mscale_all_dim. At 1 it cancels YaRN's magnitude. */
    float weight = key_float_or(keys, "rope.scaling.yarn_log_multiplier", 0, FLT_MAX, 0);
    for (rope_config *rope = config->rope; rope < config->rope + ROPE_COUNT; rope++)
        rope->yarn.magnitude /= (float)yarn_magnitude(rope->stretch, weight);
}

static value_id start(decoder *d, value_id x) {
    const model_config *config = d->config;
    if (config->temperature_scale != 0)
        d->carried = build_position_scale(d->b, d->in.positions, config->temperature_scale,
                                          config->rope[FULL_ROPE].original_context);
    return x;
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    if (d->config->temperature_scale != 0) heads.q = build_mul(d->b, heads.q, d->carried);
    heads = decoder_rope(d, heads, ROPE_NEIGHBOURS);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-5, REAL_SETTING, 0},
    {"vocab_size", "vocab_size", 131072, COUNT_SETTING, 0},
    {0},
};

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    checkpoint_set_count(reader, stated, "rope.dimension_count", stated->sizes.head_size);
    checkpoint_rope *rope = &stated->rope;
    if (member_is(json, "model_type", "mistral")) return;
    if (!member_is(json, "model_type", "ministral3") || rope->scaling != ROPE_YARN)
        settings_unsupported(reader, "the text model must be a mistral, or a ministral3 with YaRN");
    const char *const names[][2] = {{"llama_4_scaling_beta", "attention.temperature_scale"},
                                    {"mscale_all_dim", "rope.scaling.yarn_log_multiplier"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        double value = json_number_value(member(rope->parameters, names[i][0]));
        checkpoint_set_key(reader, stated, (checkpoint_key){names[i][1], GGUF_F32, value});
    }
    rope->attention_gain *=
        yarn_magnitude(rope->factor, json_number_value(member(rope->parameters, "mscale_all_dim")));
}

/* clang-format off */
#define TEXT_MODEL                                                                                \
    .sizes = {.vocabulary = 131072, .width = 4096, .ffn_width = 14336, .layers = 34, .heads = 32, \
              .kv_heads = 8, .head_size = 128, .context = 262144},                                \
    .rope_base = 1e6, .settings = settings, .windows = LISTED_WINDOWS,                            \
    .left_out = {"vision_tower.", "multi_modal_projector."}, .read = read_checkpoint

static const checkpoint_class classes[] = {
    {"Ministral3ForCausalLM", "ministral3", TEXT_MODEL},
    {"Mistral3ForConditionalGeneration", "mistral3", TEXT_MODEL, .tied = true},
    {0},
};
/* clang-format on */

const architecture mistral3_architecture = {
    .name = "mistral3",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure,
    .start = start,
    .layer = layer,
    .classes = classes,
};
