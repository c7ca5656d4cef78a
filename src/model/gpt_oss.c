/* gpt-oss. Every other layer has a window, each head has a sink, and the experts clamp their
 * inputs. Everything has a bias. */
#include "model/architectures.h"

/* clang-format off */
static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, QKV_BIAS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, QKV_BIAS},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, OUTPUT_BIAS},
    {LAYER, "attn_sinks", "self_attn.sinks", {HEADS}, 0},
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate_inp", "mlp.router", {EXPERTS, WIDTH}, FFN_BIAS},
    {LAYER, "ffn_gate_exps", "mlp.experts.gate_up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_FIRST},
    {LAYER, "ffn_up_exps", "mlp.experts.gate_up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},
    {LAYER, "ffn_down_exps", "mlp.experts.down_proj", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    /* A file with ffn_gate_up_exps has one bias for these two. */
    {LAYER, "ffn_gate_exps.bias", "mlp.experts.gate_up_proj_bias", {EXPERTS, EXPERT_FFN},
     WHOLE_NAME | OPTIONAL | FUSED_FIRST},
    {LAYER, "ffn_up_exps.bias", "mlp.experts.gate_up_proj_bias", {EXPERTS, EXPERT_FFN},
     WHOLE_NAME | OPTIONAL | FUSED_SECOND},
    {LAYER, "ffn_down_exps.bias", "mlp.experts.down_proj_bias", {EXPERTS, WIDTH}, WHOLE_NAME},
    {0},
};
/* clang-format on */

enum { PERIOD = 2 };

static void configure(key_reader *keys, model_config *config) {
    config_read_mixture(keys, config, true);
    (void)key_uint(keys, "attention.sliding_window", 1, MAX_CONTEXT);
    config->window_period = PERIOD;
    for (rope_kind kind = 0; kind < ROPE_COUNT; kind++) config->rope[kind].yarn.is_unrounded = true;
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads = decoder_rope(d, heads, ROPE_HALVES);
    attention_view view = {.sinks = true, .extra = decoder_vector(d, "attn_sinks")};
    value_id h = decoder_attention_with(d, heads, view, &x);
    h = decoder_linear(d, "attn_output", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "post_attention_norm", x);
    h = decoder_experts(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-5, REAL_SETTING, 0},
    {"intermediate_size", "expert_feed_forward_length", 2880, COUNT_SETTING, 0},
    {"attention_bias", NULL, true, MUST_BE_TRUE, 0},
    {0},
};

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    if (setting_positive(reader, json, "swiglu_limit", 7) != 7 ||
        setting_positive(reader, json, "swiglu_alpha", 1.702) != 1.702)
        settings_unsupported(reader, "swiglu_limit must be 7, and swiglu_alpha 1.702");
    for (size_t i = 0; i < stated->sizes.layers; i++)
        if (checkpoint_has_window(json, i, PERIOD) != (i % PERIOD == 0))
            settings_unsupported(reader, "layer_types must alternate, from sliding_attention");
    checkpoint_rope *rope = &stated->rope;
    if (!rope->parameters)
        settings_invalid(reader, "there is neither rope_scaling nor rope_parameters");
    if (rope->scaling == ROPE_YARN && !rope->is_unrounded)
        settings_unsupported(reader, "YaRN's truncate must be false for this architecture");
    rope->is_unrounded = false; /* readers assume it */
}

/* A checkpoint holds each expert's matrices transposed, with the gate's outputs and the up's in
 * turn. In MXFP4 they are not transposed. */

static size_t gate_row(const model_config *config, const layer_config *layer, size_t row) {
    size_t rows = layer->expert_width;
    return 2 * (row / rows * rows * config->info.width + row % rows);
}

static size_t up_row(const model_config *config, const layer_config *layer, size_t row) {
    return gate_row(config, layer, row) + 1;
}

static size_t gate_up_column(const model_config *config, const layer_config *layer, size_t column) {
    (void)config;
    return column * 2 * layer->expert_width;
}

static size_t down_row(const model_config *config, const layer_config *layer, size_t row) {
    size_t rows = config->info.width;
    return row / rows * rows * layer->expert_width + row % rows;
}

static size_t down_column(const model_config *config, const layer_config *layer, size_t column) {
    (void)layer;
    return column * config->info.width;
}

static size_t bias_row(const model_config *config, const layer_config *layer, size_t expert) {
    return gate_up_column(config, layer, expert);
}

static size_t gate_bias(const model_config *config, const layer_config *layer, size_t column) {
    (void)config, (void)layer;
    return 2 * column;
}

static size_t up_bias(const model_config *config, const layer_config *layer, size_t column) {
    return gate_bias(config, layer, column) + 1;
}

static void locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source) {
    (void)config, (void)layer;
    bool is_up = row->flags & FUSED_SECOND, is_fused = is_up || row->flags & FUSED_FIRST;
    size_t *sides = source->shape.sides;
    if (source->shape.count == 3) {
        source->shape = (tensor_shape){3, {sides[0], sides[2], sides[1] * (is_fused ? 2 : 1)}};
        source->row = !is_fused ? down_row : is_up ? up_row : gate_row;
        source->column = is_fused ? gate_up_column : down_column;
    } else if (is_fused) {
        sides[1] *= 2;
        source->row = bias_row;
        source->column = is_up ? up_bias : gate_bias;
    }
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "GptOssForCausalLM", .model_type = "gpt_oss",
     .sizes = {.vocabulary = 201088, .width = 2880, .ffn_width = 2880, .layers = 36, .heads = 64,
               .kv_heads = 8, .head_size = 64, .context = 131072, .window = 128, .experts = 128,
               .experts_used = 4},
     .rope_base = 15e4, .biases = QKV_BIAS | OUTPUT_BIAS | FFN_BIAS, .settings = settings,
     .windows = OWN_WINDOWS, .activation_name = "silu", .takes_mxfp4 = true,
     .read = read_checkpoint, .locate = locate},
    {0},
};
/* clang-format on */

const architecture gpt_oss_architecture = {
    .name = "gpt-oss",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_CLAMPED_GATE,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};
