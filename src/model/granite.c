/* Granite 3 and 4: Llama, with factors on the embedding, the scores, each block and the logits. The
 * hybrids have Mamba-2 in most layers, and may have experts. */
#include <float.h>

#include "model/architectures.h"
#include "model/recurrent.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    MAMBA_ROWS("mamba"),
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, PAIRED_ROWS},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, PAIRED_ROWS},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {LAYER, "ffn_gate_inp", "block_sparse_moe.router.layer", {EXPERTS, WIDTH}, 0},
    {LAYER, "ffn_gate_exps", "block_sparse_moe.input_linear", {EXPERTS, EXPERT_FFN, WIDTH}, 0},
    {LAYER, "ffn_up_exps", "block_sparse_moe.input_linear", {EXPERTS, EXPERT_FFN, WIDTH}, 0},
    {LAYER, "ffn_down_exps", "block_sparse_moe.output_linear", {EXPERTS, WIDTH, EXPERT_FFN}, 0},
    {LAYER, "ffn_gate_shexp", "shared_mlp.input_linear", {SHARED_FFN, WIDTH}, 0},
    {LAYER, "ffn_up_shexp", "shared_mlp.input_linear", {SHARED_FFN, WIDTH}, 0},
    {LAYER, "ffn_down_shexp", "shared_mlp.output_linear", {WIDTH, SHARED_FFN}, 0},
    {0},
};

/* Zero is GGUF's "not set". */
static float read_factor(key_reader *keys, const char *suffix) {
    float factor = key_float_or(keys, suffix, 0, FLT_MAX, 0);
    return factor >= FLT_MIN ? factor : 1;
}

static void configure(key_reader *keys, model_config *config) {
    config->embedding_scale = read_factor(keys, "embedding_scale");
    config->residual_scale = read_factor(keys, "residual_scale");
    config->logit_scale = 1 / read_factor(keys, "logit_scale");
    config_read_mixture(keys, config, false);
    /* Granite's files give this key a meaning of their own. */
    bool rotates = key_bool_or(keys, "rope.scaling.finetuned", true);
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++) {
        if (!rotates) each->rotated = 0;
        if (!each->kv_heads) each->recurrent = recurrent_read(keys);
    }
}

static value_id attention(decoder *d, value_id x, value_id *residual) {
    qkv heads = decoder_rope(d, decoder_qkv(d, x), ROPE_NEIGHBOURS);
    return decoder_linear(d, "attn_output", decoder_attention(d, heads, residual));
}

static value_id add_scaled(decoder *d, value_id h, value_id x) {
    if (d->config->residual_scale != 1) h = build_scale(d->b, h, d->config->residual_scale);
    return build_add(d->b, h, x);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "attn_norm", x);
    h = d->layer->kv_heads ? attention(d, h, &x) : decoder_mamba(d, h, &x);
    x = add_scaled(d, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = d->layer->experts ? decoder_experts(d, h) : decoder_ffn(d, h);
    return add_scaled(d, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"embedding_multiplier", "embedding_scale", 1, REAL_SETTING, 0},
    {"residual_multiplier", "residual_scale", 1, REAL_SETTING, 0},
    {"attention_multiplier", "attention.scale", 1, REAL_SETTING, 0},
    {"logits_scaling", "logit_scale", 1, REAL_SETTING, 0},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {"mlp_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static const setting_info mamba_settings[] = {
    {"mamba_d_conv", "ssm.conv_kernel", 4, COUNT_SETTING, MAX_SHORT_CONV_TAPS},
    {"mamba_d_state", "ssm.state_size", 256, COUNT_SETTING, MAX_SCAN_SIZE},
    {"mamba_n_groups", "ssm.group_count", 1, COUNT_SETTING, MAX_HEADS},
    {"mamba_n_heads", "ssm.time_step_rank", 128, COUNT_SETTING, MAX_HEADS},
    {"mamba_proj_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static void read_ffn(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    uint32_t shared = setting_count(reader, json, "shared_intermediate_size", 1, 1024);
    stated->sizes.experts = setting_count(reader, json, "num_local_experts", 0, 8);
    if (!stated->sizes.experts) {
        stated->sizes.ffn_width = shared;
        return;
    }
    stated->sizes.experts_used = setting_count(reader, json, "num_experts_per_tok", 1, 2);
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"expert_shared_feed_forward_length", GGUF_U32, shared});
}

static void read_hybrid(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    read_ffn(reader, json, stated);
    bool rotates = member_is(json, "position_embedding_type", "rope"), has_mamba = false;
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"rope.scaling.finetuned", GGUF_BOOL, rotates});
    int64_t *kv_heads =
        checkpoint_add_array(reader, stated, "attention.head_count_kv", GGUF_I32, 0);
    for (uint32_t i = 0; i < stated->sizes.layers; i++) {
        slice type = text_of(json_array_get(member(json, "layer_types"), i));
        bool attends = slice_is(type, "attention") || slice_is(type, "full_attention");
        kv_heads[i] = attends ? stated->sizes.kv_heads : 0;
        has_mamba = has_mamba || !attends;
    }
    /* Granite 4's models without Mamba have this class too. */
    if (!has_mamba && !stated->sizes.experts) stated->architecture = &granite_architecture;
    checkpoint_read_settings(reader, json, mamba_settings, stated);
    double values = (double)setting_count(reader, json, "mamba_expand", 1, 2) * stated->sizes.width;
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"ssm.inner_size", GGUF_U32, MIN(values, MAX_SETTING)});
    mamba_check_time_step(reader, json);
}

/* input_linear holds the gate's rows and then the other's, for each expert if there are any. */

static size_t expert_gate_row(const model_config *config, const layer_config *layer, size_t row) {
    return (row + row / layer->expert_width * layer->expert_width) * config->info.width;
}

static size_t expert_up_row(const model_config *config, const layer_config *layer, size_t row) {
    return expert_gate_row(config, layer, row) + (size_t)layer->expert_width * config->info.width;
}

static size_t up_row(const model_config *config, const layer_config *layer, size_t row) {
    return (row + layer->ffn_width + layer->shared_width) * config->info.width;
}

static void locate_hybrid(const tensor_info *row, const model_config *config,
                          const layer_config *layer, tensor_source *source) {
    mamba_locate(row, config, layer, source);
    if (row->shape[0] == FFN) source->name = "shared_mlp.input_linear";
    if (row->shape[1] == FFN) source->name = "shared_mlp.output_linear";
    if (!strstr(source->name, "input_linear")) return;
    bool is_up = strstr(row->name, "_up") != NULL, is_stack = source->shape.count == 3;
    source->shape.sides[is_stack] *= 2;
    if (is_stack)
        source->row = is_up ? expert_up_row : expert_gate_row;
    else if (is_up)
        source->row = up_row;
}

/* clang-format off */
#define GRANITE_SIZES \
    {.vocabulary = 32000, .width = 4096, .ffn_width = 11008, .layers = 32, .heads = 32, .context = 2048}

static const checkpoint_class classes[] = {
    {.name = "GraniteForCausalLM", .model_type = "granite", .sizes = GRANITE_SIZES,
     .rope_base = 1e4, .settings = settings},
    {0},
};

static const checkpoint_class hybrid_classes[] = {
    {.name = "GraniteMoeHybridForCausalLM", .model_type = "granitemoehybrid", .sizes = GRANITE_SIZES,
     .rope_base = 1e4, .settings = settings,
     .other_layer_types = {"linear_attention", "mamba", "attention"},
     .read = read_hybrid, .locate = locate_hybrid},
    {0},
};

#define GRANITE_ARCHITECTURE(own_name, own_classes)                                             \
    {.name = (own_name), .tensors = tensors, .final_norm = "output_norm",                       \
     .activation = ACTIVATION_SILU, .configure = configure, .side = recurrent_side,             \
     .layer = layer, .classes = (own_classes)}
/* clang-format on */

const architecture granite_architecture = GRANITE_ARCHITECTURE("granite", classes);
const architecture granitehybrid_architecture =
    GRANITE_ARCHITECTURE("granitehybrid", hybrid_classes);
