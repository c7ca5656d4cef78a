/* LFM2 and LFM2.5. Most layers have a short gated convolution in place of attention. In
 * lfm2moe, all but the first few have experts. */
#include <math.h>

#include "model/architectures.h"

/* clang-format off */
static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "token_embd_norm", "embedding_norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "operator_norm", {WIDTH}, 0},
    {LAYER, "shortconv.in_proj", "conv.in_proj", {CONV_AND_GATES, WIDTH}, 0},
    {LAYER, "shortconv.conv", "conv.conv", {CONV, TAPS}, DEPTHWISE},
    {LAYER, "shortconv.out_proj", "conv.out_proj", {WIDTH, CONV}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.out_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_layernorm", {HEAD}, 0},
    {LAYER, "attn_k_norm", "self_attn.k_layernorm", {HEAD}, 0},
    {LAYER, "ffn_norm", "ffn_norm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "feed_forward.w1", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "feed_forward.w3", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "feed_forward.w2", {WIDTH, FFN}, 0},
    {LAYER, "ffn_gate_inp", "feed_forward.gate", {EXPERTS, WIDTH}, 0},
    {LAYER, "exp_probs_b.bias", "feed_forward.expert_bias", {EXPERTS}, WHOLE_NAME | OPTIONAL},
    {LAYER, "ffn_gate_exps", "feed_forward.experts.*.w1", {EXPERTS, EXPERT_FFN, WIDTH},
     FUSED_FIRST},
    {LAYER, "ffn_up_exps", "feed_forward.experts.*.w3", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},
    {LAYER, "ffn_down_exps", "feed_forward.experts.*.w2", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {0},
};
/* clang-format on */

static void configure(key_reader *keys, model_config *config) {
    uint32_t taps = key_uint(keys, "shortconv.l_cache", 1, MAX_SHORT_CONV_TAPS);
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++)
        if (!each->kv_heads) each->conv_taps = taps;
}

static void configure_with_experts(key_reader *keys, model_config *config) {
    configure(keys, config);
    config->router.is_sigmoid = true;
    config_read_mixture(keys, config, true);
}

static value_id convolution(decoder *d, value_id h, value_id *residual) {
    size_t width = d->config->info.width;
    h = decoder_linear(d, "shortconv.in_proj", h);
    value_id gate_before = build_view_cols(d->b, h, 0, width);
    value_id gate_after = build_view_cols(d->b, h, width, width);
    h = build_view_cols(d->b, h, 2 * width, width);
    h = build_mul(d->b, gate_before, h);
    h = decoder_short_conv(d, "shortconv.conv", h, residual);
    h = build_mul(d->b, h, decoder_wanted_rows(d, gate_after));
    return decoder_linear(d, "shortconv.out_proj", h);
}

static value_id attention(decoder *d, value_id h, value_id *residual) {
    qkv heads = decoder_qkv(d, h);
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    h = decoder_attention(d, heads, residual);
    return decoder_linear(d, "attn_output", h);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "attn_norm", x);
    h = d->layer->conv_taps ? convolution(d, h, &x) : attention(d, h, &x);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"norm_eps", "attention.layer_norm_rms_epsilon", 1e-5, REAL_SETTING, 0},
    {"conv_L_cache", "shortconv.l_cache", 3, COUNT_SETTING, MAX_SHORT_CONV_TAPS},
    {"conv_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static const setting_info mixture_settings[] = {
    {"moe_intermediate_size", "expert_feed_forward_length", 1792, COUNT_SETTING, 0},
    {"num_dense_layers", "leading_dense_block_count", 2, SIZE_SETTING, 0},
    {"routed_scaling_factor", NULL, 1, MUST_BE_ONE, 0},
    {"norm_topk_prob", NULL, true, MUST_BE_TRUE, 0},
    {0},
};

/* As transformers' Lfm2MLP works it out. */
static uint32_t read_ffn_width(settings_reader *reader, const json_t *json, uint32_t given) {
    double width = setting_count(reader, json, "block_ff_dim", 1, given);
    if (!setting_flag(reader, json, "block_auto_adjust_ff_dim", true)) return (uint32_t)width;
    width = floor(2 * width / 3);
    if (!json_is_null(json_object_get(json, "block_ffn_dim_multiplier"))) {
        double multiple = setting_count(reader, json, "block_multiple_of", 1, 256);
        width = floor(width * setting_positive(reader, json, "block_ffn_dim_multiplier", 1));
        width = multiple * ceil(width / multiple);
    }
    if (width >= 1 && width <= MAX_SETTING) return (uint32_t)width;
    settings_invalid(reader, "the block_* settings give the FFN a width of %g", width);
    return given;
}

static void read_layer_kinds(settings_reader *reader, const json_t *json,
                             checkpoint_model *stated) {
    const json_t *types = member(json, "layer_types");
    const json_t *attending = types ? NULL : member(json, "full_attn_idxs");
    uint32_t layers = stated->sizes.layers;
    int64_t *kv_heads =
        checkpoint_add_array(reader, stated, "attention.head_count_kv", GGUF_I32, 0);
    for (uint32_t i = 0; i < layers; i++)
        if (!attending && !slice_is(text_of(json_array_get(types, i)), "conv"))
            kv_heads[i] = stated->sizes.kv_heads;
    if (attending && !json_is_array(attending))
        settings_invalid(reader, "full_attn_idxs must be a list");
    for (size_t i = 0, layer; i < json_array_size(attending); i++) {
        if (whole_number(json_array_get(attending, i), layers - 1, &layer))
            kv_heads[layer] = stated->sizes.kv_heads;
        else
            settings_invalid(reader, "full_attn_idxs must list layers from 0 to %u", layers - 1);
    }
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    stated->sizes.ffn_width = read_ffn_width(reader, json, stated->sizes.ffn_width);
    stated->tied = setting_flag(reader, json, "tie_embedding", stated->tied);
    read_layer_kinds(reader, json, stated);
}

static void read_with_experts(settings_reader *reader, const json_t *json,
                              checkpoint_model *stated) {
    checkpoint_read_settings(reader, json, mixture_settings, stated);
    checkpoint_set_count(reader, stated, "expert_gating_func", GATING_SIGMOID);
    stated->tied = setting_flag(reader, json, "tie_embedding", stated->tied);
    read_layer_kinds(reader, json, stated);
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Lfm2ForCausalLM", .model_type = "lfm2",
     .sizes = {.vocabulary = 65536, .width = 2560, .ffn_width = 12288, .layers = 32, .heads = 32,
               .kv_heads = 8, .context = 128000},
     .rope_base = 1e6, .tied = true, .settings = settings, .other_layer_types = {"conv"},
     .read = read_checkpoint},
    {0},
};

static const checkpoint_class classes_with_experts[] = {
    {.name = "Lfm2MoeForCausalLM", .model_type = "lfm2_moe",
     .sizes = {.vocabulary = 65536, .width = 2048, .ffn_width = 7168, .layers = 32, .heads = 32,
               .kv_heads = 8, .context = 128000, .experts = 32, .experts_used = 4},
     .rope_base = 1e6, .tied = true, .settings = settings, .other_layer_types = {"conv"},
     .read = read_with_experts},
    {0},
};
/* clang-format on */

const architecture lfm2_architecture = {
    .name = "lfm2",
    .tensors = tensors,
    .final_norm = "token_embd_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};

const architecture lfm2moe_architecture = {
    .name = "lfm2moe",
    .tensors = tensors,
    .final_norm = "token_embd_norm",
    .activation = ACTIVATION_SILU,
    .configure = configure_with_experts,
    .layer = layer,
    .classes = classes_with_experts,
};
