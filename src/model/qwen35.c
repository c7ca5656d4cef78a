/* Qwen3.5 to 3.8, dense or with experts. Three layers in four have a gated delta rule in place of
 * attention: a matrix for each head, which every token corrects and which never grows. */
#include "model/qwen35.h"

static const tensor_info tensors[] = {QWEN35_ROWS, QWEN35_DELTA_ROWS, QWEN35_STREAM_ROWS, {0}};

const tensor_merge qwen35_merges[] = {QWEN35_MERGES, {0}};

size_t qwen35_side(const model_config *config, const layer_config *layer, int side) {
    if (side == QUERIES_AND_GATES) return 2 * (size_t)layer->heads * layer->head_size;
    if (side == SHARED_GATE) return layer->shared_width != 0;
    return recurrent_side(config, layer, side);
}

void qwen35_configure(key_reader *keys, model_config *config) {
    recurrent_config delta = recurrent_read(keys);
    delta.keys_cycle = key_bool_or(keys, "ssm.v_head_reordered", true);
    uint32_t layers = config->info.layers;
    uint32_t interval = key_uint_or(keys, "full_attention_interval", 1, UINT32_MAX, 4);
    const gguf_value *flags =
        key_array(keys, "attention.recurrent_layers", layers + config->mtp_layers);
    for (uint32_t i = 0; i < layers; i++) {
        if (flags ? !gguf_integer_at(flags, i) : (i + 1) % interval == 0) continue;
        config->layers[i].recurrent = delta;
        config->layers[i].kv_heads = 0;
    }
    config_read_mixture(keys, config, false);
    config_read_sections(keys, config);
}

value_id qwen35_attention(decoder *d, value_id x, attention_view view, value_id *residual) {
    size_t count = d->layer->heads, size = d->layer->head_size;
    qkv heads = decoder_qkv(d, x);
    value_id queries_and_gates = heads.q;
    heads.q = build_slice_heads(d->b, queries_and_gates, count, 0, size);
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention_with(d, heads, view, residual);
    value_id gates = decoder_wanted_rows(d, queries_and_gates);
    gates = build_slice_heads(d->b, gates, count, size, size);
    h = build_glu(d->b, gates, h, ACTIVATION_SIGMOID);
    return decoder_linear(d, "attn_output", h);
}

delta_inputs qwen35_delta_inputs(decoder *d, value_id x) {
    value_id y[4];
    decoder_linears(d, (const char *[]){"attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha"},
                    COUNT_OF(y), x, y);
    return (delta_inputs){y[0], y[1], y[2], y[3]};
}

value_id qwen35_delta(decoder *d, delta_inputs in, activation_kind gating, value_id *residual) {
    const recurrent_config *delta = &d->layer->recurrent;
    builder *b = d->b;
    size_t keys = (size_t)delta->key_heads * delta->state_size;
    scan_inputs scan;
    scan.rates = build_activate(b, in.beta, ACTIVATION_SIGMOID);
    scan.decays = build_add(b, in.alpha, decoder_vector(d, "ssm_dt.bias"));
    scan.decays = build_activate(b, scan.decays, ACTIVATION_SOFTPLUS);
    scan.decays = build_mul(b, scan.decays, decoder_vector(d, "ssm_a"));
    value_id mixed = decoder_causal_conv(d, "ssm_conv1d", in.qkv, 1);
    scan.queries = build_view_cols(b, mixed, 0, keys);
    scan.keys = build_view_cols(b, mixed, keys, keys);
    scan.values = build_view_cols(b, mixed, 2 * keys, (size_t)delta->heads * delta->head_size);

    /* The epsilon is the authors' own, and not that of the norms. */
    scan_settings settings = {delta->heads, delta->key_heads, true, delta->keys_cycle};
    recurrent_context runs = decoder_runs(d);
    value_id h = build_scan(b, &scan, &settings, 1e-6f, &runs);
    h = decoder_norm(d, "ssm_norm", h);
    h = decoder_wanted_rows(d, build_glu(b, in.gate, h, gating));
    *residual = decoder_wanted_rows(d, *residual);
    return decoder_linear(d, "ssm_out", h);
}

value_id qwen35_add_ffn(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "post_attention_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "attn_norm", x);
    h = d->layer->kv_heads ? qwen35_attention(d, h, (attention_view){0}, &x)
                           : qwen35_delta(d, qwen35_delta_inputs(d, h), ACTIVATION_SILU, &x);
    return qwen35_add_ffn(d, build_add(d->b, h, x));
}

/* Conversion */

const setting_info qwen35_settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"full_attention_interval", "full_attention_interval", 4, COUNT_SETTING, 0},
    {"linear_conv_kernel_dim", "ssm.conv_kernel", 4, COUNT_SETTING, MAX_SHORT_CONV_TAPS},
    {"linear_key_head_dim", "ssm.state_size", 128, COUNT_SETTING, MAX_SCAN_SIZE},
    {"linear_num_key_heads", "ssm.group_count", 16, COUNT_SETTING, MAX_HEADS},
    {"linear_num_value_heads", "ssm.time_step_rank", 32, COUNT_SETTING, MAX_HEADS},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static const setting_info mixture_settings[] = {
    {"moe_intermediate_size", "expert_feed_forward_length", 512, COUNT_SETTING, 0},
    {"shared_expert_intermediate_size", "expert_shared_feed_forward_length", 512, COUNT_SETTING, 0},
    {"norm_topk_prob", NULL, true, MUST_BE_TRUE, 0},
    {"decoder_sparse_step", NULL, 1, MUST_BE_ONE, 0},
    {"mlp_only_layers", NULL, 0, MUST_BE_UNSET, 0},
    {0},
};

static bool is_recurrent_by_interval(settings_reader *reader, const json_t *json, uint32_t index) {
    return (index + 1) % setting_count(reader, json, "full_attention_interval", 1, 4) != 0;
}

bool qwen35_is_recurrent(settings_reader *reader, const json_t *json, uint32_t index) {
    const json_t *type = json_array_get(member(json, "layer_types"), index);
    return type ? slice_is(text_of(type), "linear_attention")
                : is_recurrent_by_interval(reader, json, index);
}

/* Older readers know only the interval, so the list is written only where that is wrong. */
static void read_layer_kinds(settings_reader *reader, const json_t *json,
                             checkpoint_model *stated) {
    int64_t flags[MAX_LAYERS] = {0};
    bool is_periodic = true;
    for (uint32_t i = 0; i < stated->sizes.layers; i++) {
        flags[i] = qwen35_is_recurrent(reader, json, i);
        is_periodic = is_periodic && flags[i] == is_recurrent_by_interval(reader, json, i);
    }
    if (!is_periodic)
        memcpy(checkpoint_add_array(reader, stated, "attention.recurrent_layers", GGUF_BOOL, 0),
               flags, sizeof flags);
}

void qwen35_read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    double values = setting_count(reader, json, "linear_value_head_dim", 1, 128);
    values *= setting_count(reader, json, "linear_num_value_heads", 1, 32);
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"ssm.inner_size", GGUF_U32, MIN(values, MAX_SETTING)});
    if (stated->sizes.experts) checkpoint_read_settings(reader, json, mixture_settings, stated);
    stated->mtp_layers = MAX(setting_count(reader, json, "mtp_num_hidden_layers", 0, 1), 1);
    read_layer_kinds(reader, json, stated);
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    qwen35_read_checkpoint(reader, json, stated);
    checkpoint_read_sections(reader, stated, QWEN35_SECTIONS);
}

/* A checkpoint has each key head's value heads together. The file has the first of each key head,
 * then the second of each, and so on. These give the checkpoint's place for one in the file. */

static size_t head_at(const model_config *config, const layer_config *layer, size_t head) {
    (void)config;
    size_t key_heads = layer->recurrent.key_heads;
    return head % key_heads * (layer->recurrent.heads / key_heads) + head / key_heads;
}

static size_t value_at(const model_config *config, const layer_config *layer, size_t value) {
    size_t size = layer->recurrent.head_size;
    return head_at(config, layer, value / size) * size + value % size;
}

static size_t channel_at(const model_config *config, const layer_config *layer, size_t channel) {
    size_t keys = 2 * (size_t)layer->recurrent.key_heads * layer->recurrent.state_size;
    return channel < keys ? channel : keys + value_at(config, layer, channel - keys);
}

static size_t head_row(const model_config *config, const layer_config *layer, size_t row) {
    return head_at(config, layer, row) * config->info.width;
}

static size_t value_row(const model_config *config, const layer_config *layer, size_t row) {
    return value_at(config, layer, row) * config->info.width;
}

static size_t channel_row(const model_config *config, const layer_config *layer, size_t row) {
    return channel_at(config, layer, row) * config->info.width;
}

static size_t taps_row(const model_config *config, const layer_config *layer, size_t row) {
    return channel_at(config, layer, row) * layer->recurrent.conv_taps;
}

void qwen35_locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source) {
    (void)config, (void)layer;
    int outer = row->shape[0], inner = row->shape[1];
    if (outer == SSM_CHANNELS) source->row = inner == SSM_TAPS ? taps_row : channel_row;
    if (outer == SSM_VALUES) source->row = value_row;
    if (outer == SSM_HEADS && inner == WIDTH) source->row = head_row;
    if (outer == SSM_HEADS && inner == NO_SIDE) source->column = head_at;
    if (inner == SSM_VALUES) source->column = value_at;
    if (strcmp(row->name, "ssm_a") == 0) source->value = negative_exp;
}

/* clang-format off */
#define QWEN35_CLASS(class_name, type, ...)                                                     \
    {.name = (class_name), .model_type = (type),                                                \
     .sizes = {.vocabulary = 248320, .heads = 16, .head_size = 256, .context = 32768,           \
               __VA_ARGS__},                                                                    \
     .rope_base = 1e4, .rotated_share = 0.25, .settings = qwen35_settings,                      \
     .other_layer_types = {"linear_attention"}, .left_out = {"visual."}, .mtp_root = "mtp.",    \
     .read = read_checkpoint, .locate = qwen35_locate}
#define DENSE .width = 4096, .ffn_width = 12288, .layers = 32, .kv_heads = 4
#define WITH_EXPERTS .width = 2048, .layers = 40, .kv_heads = 2, .experts = 256, .experts_used = 8

static const checkpoint_class dense_classes[] = {
    QWEN35_CLASS("Qwen3_5ForCausalLM", "qwen3_5_text", DENSE),
    QWEN35_CLASS("Qwen3_5ForConditionalGeneration", "qwen3_5", DENSE),
    {0},
};

static const checkpoint_class expert_classes[] = {
    QWEN35_CLASS("Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", WITH_EXPERTS),
    QWEN35_CLASS("Qwen3_5MoeForConditionalGeneration", "qwen3_5_moe", WITH_EXPERTS),
    {0},
};

#define QWEN35_ARCHITECTURE(own_name, own_classes)                                              \
    {.name = (own_name), .tensors = tensors, .merges = qwen35_merges,                           \
     .final_norm = "output_norm", .activation = ACTIVATION_SILU, .rotation = ROTATES_PART,      \
     .configure = qwen35_configure, .side = qwen35_side, .layer = layer,                        \
     .classes = (own_classes)}
/* clang-format on */

const architecture qwen35_architecture = QWEN35_ARCHITECTURE("qwen35", dense_classes);
const architecture qwen35moe_architecture = QWEN35_ARCHITECTURE("qwen35moe", expert_classes);
