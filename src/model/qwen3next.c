/* Qwen3-Next and Qwen3-Coder-Next: Qwen3.5 with experts, whose delta rule takes its inputs in the
 * order of its key heads. */
#include "model/qwen35.h"

enum { BETAS_AND_ALPHAS = AFTER_QWEN_SIDES, CHANNELS_AND_GATES };

static const tensor_info tensors[] = {
    QWEN35_ROWS,
    QWEN35_STREAM_ROWS,
    {LAYER, "attn_qkv", "linear_attn.in_proj_qkvz", {SSM_CHANNELS, WIDTH}, OPTIONAL},
    {LAYER, "attn_gate", "linear_attn.in_proj_qkvz", {SSM_VALUES, WIDTH}, OPTIONAL},
    {LAYER, "ssm_in", NULL, {CHANNELS_AND_GATES, WIDTH}, OPTIONAL}, /* for those, in older files */
    {LAYER, "ssm_ba", "linear_attn.in_proj_ba", {BETAS_AND_ALPHAS, WIDTH}, 0},
    {0},
};

static size_t side_size(const model_config *config, const layer_config *layer, int side) {
    if (side == BETAS_AND_ALPHAS) return 2 * (size_t)layer->recurrent.heads;
    if (side != CHANNELS_AND_GATES) return qwen35_side(config, layer, side);
    return recurrent_side(config, layer, SSM_CHANNELS) + recurrent_side(config, layer, SSM_VALUES);
}

static void configure(key_reader *keys, model_config *config) {
    qwen35_configure(keys, config);
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++)
        each->recurrent.keys_cycle = false;
}

/* ssm_in gives each key head's query, key, values and gates together. */
static void split_by_key_head(decoder *d, value_id all, delta_inputs *in) {
    const recurrent_config *delta = &d->layer->recurrent;
    size_t heads = delta->key_heads, key = delta->state_size;
    size_t values = delta->heads / heads * delta->head_size;
    value_id q = build_slice_heads(d->b, all, heads, 0, key);
    value_id k = build_slice_heads(d->b, all, heads, key, key);
    value_id v = build_slice_heads(d->b, all, heads, 2 * key, values);
    in->qkv = build_concat(d->b, build_concat(d->b, q, k, 1), v, 1);
    in->gate = build_slice_heads(d->b, all, heads, 2 * key + values, values);
}

static delta_inputs project(decoder *d, value_id x) {
    size_t key_heads = d->layer->recurrent.key_heads, each = d->layer->recurrent.heads / key_heads;
    delta_inputs in;
    value_id y[3];
    if (decoder_has(d, "ssm_in")) {
        decoder_linears(d, (const char *[]){"ssm_ba", "ssm_in"}, 2, x, y);
        split_by_key_head(d, y[1], &in);
    } else {
        decoder_linears(d, (const char *[]){"ssm_ba", "attn_qkv", "attn_gate"}, 3, x, y);
        in.qkv = y[1];
        in.gate = y[2];
    }
    in.beta = build_slice_heads(d->b, y[0], key_heads, 0, each);
    in.alpha = build_slice_heads(d->b, y[0], key_heads, each, each);
    return in;
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "attn_norm", x);
    h = d->layer->kv_heads ? qwen35_attention(d, h, (attention_view){0}, &x)
                           : qwen35_delta(d, project(d, h), ACTIVATION_SILU, &x);
    return qwen35_add_ffn(d, build_add(d->b, h, x));
}

/* Conversion */

/* Where in_proj_qkvz has a row, counted through all the queries, keys, values and gates in turn. */
static size_t channel_row(const model_config *config, const layer_config *layer, size_t row) {
    const recurrent_config *delta = &layer->recurrent;
    size_t heads = delta->key_heads, key = delta->state_size, start = 0;
    size_t values = delta->heads / heads * delta->head_size, size = key;
    for (size_t part = 1; row >= heads * size; part++) {
        row -= heads * size;
        start += size;
        size = part < 2 ? key : values;
    }
    return (row / size * 2 * (key + values) + start + row % size) * config->info.width;
}

static size_t gate_row(const model_config *config, const layer_config *layer, size_t row) {
    return channel_row(config, layer, recurrent_side(config, layer, SSM_CHANNELS) + row);
}

static void locate(const tensor_info *row, const model_config *config, const layer_config *layer,
                   tensor_source *source) {
    if (strcmp(row->name, "ssm_a") == 0) source->value = negative_exp;
    if (!strstr(row->source, "qkvz")) return;
    source->shape.sides[0] = side_size(config, layer, CHANNELS_AND_GATES);
    source->row = row->shape[0] == SSM_CHANNELS ? channel_row : gate_row;
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Qwen3NextForCausalLM", .model_type = "qwen3_next",
     .sizes = {.vocabulary = 151936, .width = 2048, .ffn_width = 5632, .layers = 48, .heads = 16,
               .kv_heads = 2, .head_size = 256, .context = 32768, .experts = 512,
               .experts_used = 10},
     .rope_base = 1e4, .rotated_share = 0.25, .settings = qwen35_settings,
     .other_layer_types = {"linear_attention"}, .mtp_root = "mtp.",
     .read = qwen35_read_checkpoint, .locate = locate},
    {0},
};
/* clang-format on */

const architecture qwen3next_architecture = {
    .name = "qwen3next",
    .tensors = tensors,
    .merges = qwen35_merges,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .rotation = ROTATES_PART,
    .configure = configure,
    .side = side_size,
    .layer = layer,
    .classes = classes,
};
