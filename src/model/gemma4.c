/* Gemma 4, for text. Most layers have a window, and the others have larger heads. The 26B runs
 * experts beside each FFN. E2B and E4B give each layer an input of its own, and their last layers
 * read the caches of earlier ones. */
#include "model/gemma4.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "model/contents.h"

/* Each is zero in a model that lacks its part. */
enum { LAYER_INPUT = OWN_SIDE, ALL_LAYER_INPUTS, WIDTH_WITH_INPUTS, WIDTH_WITH_EXPERTS };

/* clang-format off */
static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {ONCE, "rope_freqs", "", {HEAD_PAIRS}, ROPE_DIVISORS},
    {ONCE, "per_layer_token_embd", "embed_tokens_per_layer", {VOCABULARY, ALL_LAYER_INPUTS},
     LOOKED_UP},
    {ONCE, "per_layer_model_proj", "per_layer_model_projection", {ALL_LAYER_INPUTS, WIDTH}, 0},
    {ONCE, "per_layer_proj_norm", "per_layer_projection_norm", {LAYER_INPUT}, 0},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, SPARE},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, SPARE | OPTIONAL},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, 0},
    {LAYER, "attn_k_norm", "self_attn.k_norm", {KEY_HEAD}, SPARE},
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_norm", "pre_feedforward_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {LAYER, "post_ffw_norm", "post_feedforward_layernorm", {WIDTH}, 0},
    {LAYER, "pre_ffw_norm_2", "pre_feedforward_layernorm_2", {WIDTH_WITH_EXPERTS}, 0},
    {LAYER, "post_ffw_norm_1", "post_feedforward_layernorm_1", {WIDTH_WITH_EXPERTS}, 0},
    {LAYER, "post_ffw_norm_2", "post_feedforward_layernorm_2", {WIDTH_WITH_EXPERTS}, 0},
    {LAYER, "ffn_gate_inp", "router.proj", {EXPERTS, WIDTH}, 0},
    {LAYER, "ffn_gate_inp.scale", "router.scale", {WIDTH_WITH_EXPERTS}, WHOLE_NAME},
    {LAYER, "ffn_gate_exps", "experts.*.gate_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_FIRST},
    {LAYER, "ffn_up_exps", "experts.*.up_proj", {EXPERTS, EXPERT_FFN, WIDTH}, FUSED_SECOND},
    {LAYER, "ffn_down_exps", "experts.*.down_proj", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {LAYER, "ffn_down_exps.scale", "router.per_expert_scale", {EXPERTS}, WHOLE_NAME},
    {LAYER, "inp_gate", "per_layer_input_gate", {LAYER_INPUT, WIDTH}, 0},
    {LAYER, "proj", "per_layer_projection", {WIDTH, LAYER_INPUT}, 0},
    {LAYER, "post_norm", "post_per_layer_input_norm", {WIDTH_WITH_INPUTS}, 0},
    {LAYER, "layer_output_scale", "layer_scalar", {ONE}, OPTIONAL},
    {0},
};
/* clang-format on */

static size_t side(const model_config *config, const layer_config *layer, int which) {
    size_t width = config->info.width, input = config->per_layer_width;
    if (which == WIDTH_WITH_EXPERTS) return layer->experts ? width : 0;
    if (which == WIDTH_WITH_INPUTS) return input ? width : 0;
    return which == LAYER_INPUT ? input : config->info.lookup.width;
}

/* The table is half of a small model, and a token reads one row, so it stays in the file. A given
 * embedding takes the row of the padding token. */
static void look_up_inputs(const model *m, const int32_t *ids, float *row) {
    const gguf_tensor *table = gguf_find_tensor(m->file, "per_layer_token_embd.weight");
    size_t width = table->dims[0], start = (size_t)MAX(ids[0], 0) * width;
    type_decode_row(table->type, table->data + type_row_bytes(table->type, start), width, row);
}

enum { DEFAULT_PERIOD = 6 };

void gemma4_configure(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    config->embedding_scale = sqrtf((float)info->width);
    config->attention_scale = 1;
    config->logit_cap = key_float_or(keys, "final_logit_softcapping", 0, FLT_MAX, 0);
    config->window_period = DEFAULT_PERIOD;
    config->rope[WINDOW_ROPE] = (rope_config){.base = DEFAULT_ROPE_BASE,
                                              .stretch = 1,
                                              .magnitude = config->rope[FULL_ROPE].magnitude,
                                              .is_undivided = true};
    config->sharing_layers = key_uint_or(keys, "attention.shared_kv_layers", 0, info->layers, 0);
    config->per_layer_width =
        key_uint_or(keys, "embedding_length_per_layer_input", 0, MAX_WIDTH / info->layers, 0);
    info->lookup = (lookup_info){config->per_layer_width * info->layers, 0, look_up_inputs};
    config->keeps_ffn = true;
    config_read_mixture(keys, config, false);
    /* No key says so, but the small models, which have inputs for each layer, stay causal. */
    if (!config->per_layer_width) config->info.pictures.seen_whole = WHOLE_IN_WINDOWS;
}

/* Works out the inputs of all the layers. */
static value_id start(decoder *d, value_id x) {
    network_require(d->net, "rope_freqs.weight");
    const model_config *config = d->config;
    if (!config->per_layer_width) return x;
    value_id h = decoder_linear(d, "per_layer_model_proj", x);
    h = build_scale(d->b, h, 1 / config->embedding_scale);
    h = decoder_norm(d, "per_layer_proj_norm", h);
    value_id looked_up = build_scale(d->b, d->in.lookups, sqrtf((float)config->per_layer_width));
    h = build_add(d->b, h, looked_up);
    d->carried = build_scale(d->b, h, (float)M_SQRT1_2);
    return x;
}

/* In the larger models, a full layer's values are its keys before their norm. */
static qkv project_heads(decoder *d, value_id h) {
    if (d->layer->cache_back || d->layer->window || decoder_has(d, "attn_v"))
        return decoder_qkv(d, h);
    value_id y[2];
    decoder_linears(d, (const char *[]){"attn_q", "attn_k"}, COUNT_OF(y), h, y);
    return (qkv){y[0], y[1], y[1]};
}

static value_id attention(decoder *d, value_id h, value_id *residual) {
    qkv heads = project_heads(d, h);
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    if (!d->layer->cache_back) {
        heads.k = decoder_norm(d, "attn_k_norm", heads.k);
        heads.v = decoder_plain_norm(d, heads.v, d->layer->head_size);
    }
    h = decoder_attention(d, decoder_rope(d, heads, ROPE_HALVES), residual);
    return decoder_linear(d, "attn_output", h);
}

/* Adds the experts of the residual stream x to the FFN's result. */
static value_id add_experts(decoder *d, value_id x, value_id dense) {
    dense = decoder_norm(d, "post_ffw_norm_1", dense);
    value_id gain = decoder_vector(d, "ffn_gate_inp.scale");
    value_id h = build_rms_norm(d->b, x, gain, d->config->norm_epsilon);
    h = decoder_linear(d, "ffn_gate_inp", h);
    h = build_scale(d->b, h, 1 / sqrtf((float)d->config->info.width));
    expert_choice choice =
        layer_route(d->net, h, NO_VALUE, d->layer->experts_used, &d->config->router);
    h = decoder_chosen_experts(d, decoder_norm(d, "pre_ffw_norm_2", x), choice);
    return build_add(d->b, decoder_norm(d, "post_ffw_norm_2", h), dense);
}

static value_id add_own_input(decoder *d, value_id x) {
    size_t width = d->config->per_layer_width, index = (size_t)(d->layer - d->config->layers);
    value_id input = build_view_cols(d->b, d->carried, index * width, width);
    input = decoder_wanted_rows(d, decoder_live_rows(d, input));
    value_id h = build_glu(d->b, decoder_linear(d, "inp_gate", x), input, ACTIVATION_GELU_TANH);
    h = decoder_norm(d, "post_norm", decoder_linear(d, "proj", h));
    return build_add(d->b, h, x);
}

value_id gemma4_layer(decoder *d, value_id x) {
    value_id h = attention(d, decoder_norm(d, "attn_norm", x), &x);
    h = decoder_norm(d, "post_attention_norm", h);
    x = build_add(d->b, h, x);

    h = decoder_ffn(d, decoder_norm(d, "ffn_norm", x));
    if (d->layer->experts) h = add_experts(d, x, h);
    h = decoder_norm(d, "post_ffw_norm", h);
    x = build_add(d->b, h, x);

    if (d->config->per_layer_width) x = add_own_input(d, x);
    if (!decoder_has(d, "layer_output_scale")) return x;
    return build_scale(d->b, x, network_number(d->net, "layer_output_scale.weight"));
}

/* Conversion */

#define COMMON_SETTINGS                                                               \
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},      \
        {"final_logit_softcapping", "final_logit_softcapping", 0, REAL_SETTING, 0},   \
        {"num_kv_shared_layers", "attention.shared_kv_layers", 0, SIZE_SETTING, 0}, { \
        "attention_bias", NULL, false, MUST_BE_FALSE, 0                               \
    }

static const setting_info settings[] = {
    COMMON_SETTINGS,
    {"hidden_size_per_layer_input", "embedding_length_per_layer_input", 256, SIZE_SETTING, 0},
    {0},
};

static const setting_info unified_settings[] = {
    COMMON_SETTINGS,
    {"hidden_size_per_layer_input", "embedding_length_per_layer_input", 0, SIZE_SETTING, 0},
    {0},
};

static bool has_window(const json_t *json, const model_sizes *sizes, size_t layer) {
    return layer + 1 < sizes->layers && checkpoint_has_window(json, layer, DEFAULT_PERIOD);
}

/* Published configs have global_* settings, which transformers saves as per_layer_config. */
static model_sizes read_full_sizes(settings_reader *reader, const json_t *json, model_sizes sizes) {
    json_t *by_layer = member(json, "per_layer_config"), *own, *first = NULL;
    if (!by_layer) {
        sizes.head_size = setting_count(reader, json, "global_head_dim", 1, 512);
        if (setting_flag(reader, json, "attention_k_eq_v", false))
            sizes.kv_heads =
                setting_count(reader, json, "num_global_key_value_heads", 1, sizes.kv_heads);
        return sizes;
    }
    size_t full = 0, listed = 0;
    for (size_t i = 0; i < sizes.layers; i++) full += !has_window(json, &sizes, i);
    const char *number;
    json_object_foreach(by_layer, number, own) {
        if (!first) first = own;
        size_t known = !!member(own, "head_dim") + !!member(own, "num_key_value_heads");
        listed += !has_window(json, &sizes, strtoul(number, NULL, 10)) && json_equal(own, first) &&
                  json_object_size(own) == known;
    }
    if (first && (listed != full || json_object_size(by_layer) != full))
        settings_unsupported(reader, "per_layer_config may only give all the full_attention layers "
                                     "one head_dim and num_key_value_heads");
    sizes.head_size = setting_count(reader, first, "head_dim", 1, sizes.head_size);
    sizes.kv_heads = setting_count(reader, first, "num_key_value_heads", 1, sizes.kv_heads);
    return sizes;
}

static void read_layers(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    model_sizes *sizes = &stated->sizes, full = read_full_sizes(reader, json, *sizes);
    const char *const with_window[] = {"attention.key_length_swa", "attention.value_length_swa",
                                       "rope.dimension_count_swa"};
    for (size_t i = 0; i < COUNT_OF(with_window); i++)
        checkpoint_set_count(reader, stated, with_window[i], sizes->head_size);
    checkpoint_set_count(reader, stated, "rope.dimension_count", full.head_size);
    sizes->head_size = full.head_size;

    uint32_t sharing = setting_count(reader, json, "num_kv_shared_layers", 0, 0);
    bool is_doubled = setting_flag(reader, json, "use_double_wide_mlp", false);
    int64_t *windows =
        checkpoint_add_array(reader, stated, "attention.sliding_window_pattern", GGUF_BOOL, 0);
    int64_t *kv_heads =
        checkpoint_add_array(reader, stated, "attention.head_count_kv", GGUF_I32, 0);
    int64_t *widths = checkpoint_add_array(reader, stated, "feed_forward_length", GGUF_I32, 0);
    for (uint32_t i = 0; i < sizes->layers; i++) {
        windows[i] = has_window(json, sizes, i);
        kv_heads[i] = windows[i] ? sizes->kv_heads : full.kv_heads;
        widths[i] =
            (int64_t)sizes->ffn_width * (is_doubled && i + sharing >= sizes->layers ? 2 : 1);
    }
    if (!sizes->window) settings_invalid(reader, "there is no sliding_window");
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    read_layers(reader, json, stated);
    checkpoint_rope *rope = &stated->rope;
    if (!rope->parameters) rope->rotated_share = 0.25;
    if (rope->scaling == ROPE_PLAIN && (!rope->parameters || rope->rotated_share == 1)) {
        rope->scaling = ROPE_PROPORTIONAL;
        rope->factor = 1;
    }
    if (rope->scaling != ROPE_PROPORTIONAL)
        settings_unsupported(reader, "the rope_type of full_attention must be proportional");
    if (!setting_flag(reader, json, "enable_moe_block", false)) return;
    stated->sizes.experts = setting_count(reader, json, "num_experts", 1, 0);
    stated->sizes.experts_used = setting_count(reader, json, "top_k_experts", 1, 0);
    uint32_t width = setting_count(reader, json, "expert_intermediate_size", 1, 0);
    checkpoint_set_count(reader, stated, "expert_feed_forward_length",
                         setting_count(reader, json, "moe_intermediate_size", 1, width));
}

/* clang-format off */
#define TEXT_MODEL(longest, span)                                                                 \
    .sizes = {.vocabulary = 262144, .width = 2304, .ffn_width = 9216, .layers = 30, .heads = 8,   \
              .kv_heads = 4, .head_size = 256, .context = (longest), .window = (span)},           \
    .rope_base = 1e6, .window_rope_base = 1e4, .rotated_share = 1, .tied = true,                  \
    .windows = OWN_WINDOWS, .activation_key = "hidden_activation", .reads_layer_settings = true,  \
    .left_out = {"vision_tower.", "audio_tower.", "embed_vision.", "embed_audio.",                \
                 "vision_embedder."},                                                             \
    .read = read_checkpoint

static const checkpoint_class classes[] = {
    {"Gemma4ForCausalLM", "gemma4_text", TEXT_MODEL(131072, 512), .settings = settings},
    {"Gemma4ForConditionalGeneration", "gemma4", TEXT_MODEL(131072, 512), .settings = settings},
    {"Gemma4UnifiedForCausalLM", "gemma4_unified_text", TEXT_MODEL(262144, 1024),
     .settings = unified_settings},
    {"Gemma4UnifiedForConditionalGeneration", "gemma4_unified", TEXT_MODEL(262144, 1024),
     .settings = unified_settings},
    {0},
};
/* clang-format on */

const architecture gemma4_architecture = {
    .name = "gemma4",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_GELU_TANH,
    .configure = gemma4_configure,
    .side = side,
    .start = start,
    .layer = gemma4_layer,
    .classes = classes,
};
