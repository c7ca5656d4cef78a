/* Nemotron-H, and Nemotron 3 with experts. A layer is one block: Mamba-2, attention with no
 * rotation, or an FFN with no gate. */
#include "model/architectures.h"
#include "model/recurrent.h"

/* The larger models' experts work on fewer columns than the residual stream has. */
enum { LATENT = AFTER_SSM_SIDES, EXPERT_INPUTS };

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embeddings", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm_f", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "norm", {WIDTH}, 0},
    MAMBA_ROWS("mixer"),
    {LAYER, "attn_q", "mixer.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "mixer.k_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "mixer.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "mixer.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "ffn_up", "mixer.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mixer.down_proj", {WIDTH, FFN}, 0},
    {LAYER, "ffn_gate_inp", "mixer.gate", {EXPERTS, WIDTH}, 0},
    {LAYER, "exp_probs_b.bias", "mixer.gate.e_score_correction_bias", {EXPERTS}, WHOLE_NAME},
    {LAYER, "ffn_latent_down", "mixer.fc1_latent_proj", {LATENT, WIDTH}, 0},
    {LAYER, "ffn_latent_up", "mixer.fc2_latent_proj", {WIDTH, LATENT}, 0},
    {LAYER, "ffn_up_exps", "mixer.experts.*.up_proj", {EXPERTS, EXPERT_FFN, EXPERT_INPUTS}, 0},
    {LAYER, "ffn_down_exps", "mixer.experts.*.down_proj", {EXPERTS, EXPERT_INPUTS, EXPERT_FFN}, 0},
    {LAYER, "ffn_up_shexp", "mixer.shared_experts.up_proj", {SHARED_FFN, WIDTH}, 0},
    {LAYER, "ffn_down_shexp", "mixer.shared_experts.down_proj", {WIDTH, SHARED_FFN}, 0},
    {0},
};

static size_t side_size(const model_config *config, const layer_config *layer, int side) {
    if (side == LATENT) return layer->experts ? config->expert_inputs : 0;
    if (side != EXPERT_INPUTS) return recurrent_side(config, layer, side);
    return config->expert_inputs ? config->expert_inputs : config->info.width;
}

/* Ollama's files have the tensors, and not the key. */
static uint32_t read_latent_size(key_reader *keys, const model_config *config) {
    size_t size = 0;
    for (uint32_t i = 0; !size && i < config->info.layers; i++) {
        tensor_name name = name_with(table_scope(config, LAYER, i).text, "ffn_latent_down.weight");
        const gguf_tensor *tensor = gguf_find_tensor(keys->file, name.text);
        size = tensor ? MIN(tensor->dims[1], MAX_WIDTH) : 0;
    }
    return key_uint_or(keys, "moe_latent_size", 0, MAX_WIDTH, (uint32_t)size);
}

/* A layer is an FFN if it has a width, or else attention if it has KV heads, or else Mamba. */
static void configure(key_reader *keys, model_config *config) {
    recurrent_config mamba = recurrent_read(keys);
    bool is_ffn[MAX_LAYERS] = {0};
    for (uint32_t i = 0; i < config->info.layers; i++) is_ffn[i] = config->layers[i].ffn_width;
    config->router = (router_settings){.is_sigmoid = true, .scale = 1};
    config_read_mixture(keys, config, false);
    config->expert_inputs = read_latent_size(keys, config);
    for (uint32_t i = 0; i < config->info.layers; i++) {
        layer_config *layer = &config->layers[i];
        if (is_ffn[i])
            layer->kv_heads = 0;
        else
            layer->experts = layer->experts_used = layer->expert_width = layer->shared_width = 0;
        if (!is_ffn[i] && !layer->kv_heads) layer->recurrent = mamba;
    }
}

static value_id experts(decoder *d, value_id x) {
    bool is_latent = d->config->expert_inputs != 0;
    expert_choice choice = decoder_route(d, x);
    value_id h = is_latent ? decoder_linear(d, "ffn_latent_down", x) : x;
    h = decoder_chosen_experts(d, h, choice);
    if (is_latent) h = decoder_linear(d, "ffn_latent_up", h);
    return decoder_add_shared_expert(d, x, h);
}

static value_id layer(decoder *d, value_id x) {
    value_id h = decoder_norm(d, "attn_norm", x);
    if (d->layer->recurrent.heads)
        h = decoder_mamba(d, h, &x);
    else if (d->layer->kv_heads)
        h = decoder_linear(d, "attn_output", decoder_attention(d, decoder_qkv(d, h), &x));
    else
        h = d->layer->experts ? experts(d, h) : decoder_ffn(d, h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"layer_norm_epsilon", "attention.layer_norm_rms_epsilon", 1e-5, REAL_SETTING, 0},
    {"conv_kernel", "ssm.conv_kernel", 4, COUNT_SETTING, MAX_SHORT_CONV_TAPS},
    {"ssm_state_size", "ssm.state_size", 128, COUNT_SETTING, MAX_SCAN_SIZE},
    {"n_groups", "ssm.group_count", 8, COUNT_SETTING, MAX_HEADS},
    {"mamba_num_heads", "ssm.time_step_rank", 128, COUNT_SETTING, MAX_HEADS},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {"mlp_bias", NULL, false, MUST_BE_FALSE, 0},
    {"use_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static const setting_info mixture_settings[] = {
    {"n_routed_experts", "expert_count", 8, COUNT_SETTING, MAX_EXPERTS},
    {"num_experts_per_tok", "expert_used_count", 2, COUNT_SETTING, 0},
    {"moe_intermediate_size", "expert_feed_forward_length", 7688, COUNT_SETTING, 0},
    {"moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length", 7688,
     COUNT_SETTING, 0},
    {"moe_latent_size", "moe_latent_size", 0, COUNT_SETTING, 0},
    {"norm_topk_prob", "expert_weights_norm", true, FLAG_SETTING, 0},
    {"routed_scaling_factor", "expert_weights_scale", 1, REAL_SETTING, 0},
    {"n_group", "expert_group_count", 1, COUNT_SETTING, 0},
    {"topk_group", "expert_group_used_count", 1, COUNT_SETTING, 0},
    {0},
};

/* A letter for each layer, as hybrid_override_pattern has them. */
static void read_pattern(settings_reader *reader, const json_t *json,
                         char pattern[MAX_LAYERS + 1]) {
    static const char *const names[][2] = {{"mamba", "M"},     {"linear_attention", "M"},
                                           {"attention", "*"}, {"full_attention", "*"},
                                           {"moe", "E"},       {"mlp", "-"}};
    const json_t *types = member(json, "layers_block_type");
    slice given = text_of(member(json, "hybrid_override_pattern"));
    size_t count = types ? json_array_size(types) : given.size;
    for (size_t i = 0; i < MIN(count, MAX_LAYERS); i++) {
        pattern[i] = (char)(types ? '?' : given.data[i]);
        for (size_t n = 0; n < COUNT_OF(names); n++)
            if (slice_is(text_of(json_array_get(types, i)), names[n][0]))
                pattern[i] = names[n][1][0];
    }
    if (!count || strspn(pattern, "M*E-") != count)
        settings_invalid(reader,
                         "layers_block_type or hybrid_override_pattern must give each of up to %d "
                         "layers as Mamba, attention, an MLP or experts",
                         MAX_LAYERS);
    if (strchr(pattern, 'E') && strchr(pattern, '-'))
        settings_unsupported(reader, "a GGUF cannot hold both MLP layers and experts");
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    char pattern[MAX_LAYERS + 1] = "";
    read_pattern(reader, json, pattern);
    stated->sizes.layers = (uint32_t)strlen(pattern);
    if (strchr(pattern, 'E')) {
        stated->architecture = &nemotron_h_moe_architecture;
        stated->sizes.ffn_width = setting_count(reader, json, "moe_intermediate_size", 1, 7688);
        checkpoint_read_settings(reader, json, mixture_settings, stated);
    }
    int64_t *kv_heads =
        checkpoint_add_array(reader, stated, "attention.head_count_kv", GGUF_I32, 0);
    int64_t *widths = checkpoint_add_array(reader, stated, "feed_forward_length", GGUF_I32, 0);
    for (size_t i = 0; pattern[i]; i++) {
        kv_heads[i] = pattern[i] == '*' ? stated->sizes.kv_heads : 0;
        widths[i] = strchr("E-", pattern[i]) ? stated->sizes.ffn_width : 0;
    }
    double values = setting_count(reader, json, "mamba_head_dim", 1, 64);
    values *= setting_count(reader, json, "mamba_num_heads", 1, 128);
    checkpoint_set_key(reader, stated,
                       (checkpoint_key){"ssm.inner_size", GGUF_U32, MIN(values, MAX_SETTING)});
    if (member(json, "mamba_hidden_act") && !member_is(json, "mamba_hidden_act", "silu"))
        settings_unsupported(reader, "mamba_hidden_act must be silu");
    mamba_check_time_step(reader, json);
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "NemotronHForCausalLM", .model_type = "nemotron_h",
     .sizes = {.vocabulary = 131072, .width = 4096, .ffn_width = 21504, .layers = 1, .heads = 32,
               .kv_heads = 8, .head_size = 128, .context = 4096},
     .rope_base = 1e4, .settings = settings, .activation_key = "mlp_hidden_act",
     .activation_name = "relu2", .left_out = {"mtp."}, .read = read_checkpoint,
     .locate = mamba_locate},
    {0},
};

#define NEMOTRON_ARCHITECTURE(own_name, own_classes)                                            \
    {.name = (own_name), .tensors = tensors, .final_norm = "output_norm",                       \
     .activation = ACTIVATION_RELU_SQUARED, .rotation = ROTATES_NOTHING,                        \
     .has_single_blocks = true, .configure = configure, .side = side_size, .layer = layer,      \
     .classes = (own_classes)}
/* clang-format on */

const architecture nemotron_h_architecture = NEMOTRON_ARCHITECTURE("nemotron_h", classes);
const architecture nemotron_h_moe_architecture =
    NEMOTRON_ARCHITECTURE("nemotron_h_moe", classes + 1);
