/* Gemma 3, for text. Each block has a norm after it too, and most layers have a window.
 * EmbeddingGemma is the same as an encoder. */
#include <float.h>
#include <math.h>

#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, PLUS_ONE},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "attn_q", "self_attn.q_proj", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "self_attn.k_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "self_attn.v_proj", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "attn_q_norm", "self_attn.q_norm", {HEAD}, PLUS_ONE | QUERY_GAIN},
    {LAYER, "attn_k_norm", "self_attn.k_norm", {HEAD}, PLUS_ONE},
    {LAYER, "post_attention_norm", "post_attention_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "ffn_norm", "pre_feedforward_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "post_ffw_norm", "post_feedforward_layernorm", {WIDTH}, PLUS_ONE},
    {LAYER, "ffn_gate", "mlp.gate_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "mlp.up_proj", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

enum { DEFAULT_PERIOD = 6, LAYERS_OF_27B = 62 };

static void configure(key_reader *keys, model_config *config) {
    config->info.pictures.seen_whole = WHOLE_IN_ALL_LAYERS;
    const model_info *info = &config->info;
    config->embedding_scale = sqrtf((float)info->width);
    /* No key holds query_pre_attn_scalar, which is the head size in all but this one model. */
    if (info->layers == LAYERS_OF_27B)
        config->attention_scale = 1 / sqrtf((float)info->width / (float)info->heads);
    config->logit_cap = key_float_or(keys, "final_logit_softcapping", 0, FLT_MAX, 0);
    config->window_period = DEFAULT_PERIOD;
    config->rope[WINDOW_ROPE] = (rope_config){
        .base = DEFAULT_ROPE_BASE, .stretch = 1, .magnitude = config->rope[FULL_ROPE].magnitude};
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads.q = decoder_norm(d, "attn_q_norm", heads.q);
    heads.k = decoder_norm(d, "attn_k_norm", heads.k);
    heads = decoder_rope(d, heads, ROPE_HALVES);
    value_id h = decoder_attention(d, heads, &x);
    h = decoder_linear(d, "attn_output", h);
    h = decoder_norm(d, "post_attention_norm", h);
    x = build_add(d->b, h, x);

    h = decoder_norm(d, "ffn_norm", x);
    h = decoder_ffn(d, h);
    h = decoder_norm(d, "post_ffw_norm", h);
    return build_add(d->b, h, x);
}

/* Conversion */

static const setting_info settings[] = {
    {"rms_norm_eps", "attention.layer_norm_rms_epsilon", 1e-6, REAL_SETTING, 0},
    {"final_logit_softcapping", "final_logit_softcapping", 0, REAL_SETTING, 0},
    {"attn_logit_softcapping", NULL, 0, MUST_BE_UNSET, 0},
    {"attention_bias", NULL, false, MUST_BE_FALSE, 0},
    {0},
};

static bool is_full(const json_t *types, size_t layer) {
    return slice_is(text_of(json_array_get(types, layer)), "full_attention");
}

/* The last layer of each period sees the whole context. */
static void read_period(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    const json_t *types = member(json, "layer_types");
    model_sizes *sizes = &stated->sizes;
    uint32_t period =
        types ? 1 : setting_count(reader, json, "sliding_window_pattern", 1, DEFAULT_PERIOD);
    while (period <= json_array_size(types) && !is_full(types, period - 1)) period++;
    if (period > sizes->layers) period = MAX(period, DEFAULT_PERIOD);
    for (size_t i = 0; i < json_array_size(types); i++)
        if (is_full(types, i) != ((i + 1) % period == 0))
            settings_unsupported(reader, "layer_types must repeat one run of sliding_attention "
                                         "layers that ends in a full_attention layer");
    if (period == 1) sizes->window = 0;
    if (period > 1 && !sizes->window)
        settings_invalid(reader, "there are sliding_attention layers, but no sliding_window");
    if (sizes->window && period != DEFAULT_PERIOD)
        checkpoint_set_key(reader, stated,
                           (checkpoint_key){"attention.sliding_window_pattern", GGUF_U32, period});
}

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    const model_sizes *sizes = &stated->sizes;
    read_period(reader, json, stated);
    if (slice_is(text_of(json_array_get(member(json, "architectures"), 0)), "Gemma3TextModel") &&
        !setting_flag(reader, json, "use_bidirectional_attention", false))
        stated->architecture = &gemma3_architecture;
    uint32_t assumed =
        sizes->layers == LAYERS_OF_27B ? sizes->width / sizes->heads : sizes->head_size;
    stated->query_gain =
        sqrt(assumed / setting_positive(reader, json, "query_pre_attn_scalar", 256));
}

/* clang-format off */
#define TEXT_MODEL                                                                                \
    .sizes = {.vocabulary = 262208, .width = 2304, .ffn_width = 9216, .layers = 26, .heads = 8,   \
              .kv_heads = 4, .head_size = 256, .context = 131072, .window = 4096},                \
    .rope_base = 1e6, .window_rope_base = 1e4, .tied = true, .settings = settings,                \
    .windows = OWN_WINDOWS, .activation_key = "hidden_activation",                                \
    .left_out = {"vision_tower.", "multi_modal_projector."}, .read = read_checkpoint

static const checkpoint_class classes[] = {
    {.name = "Gemma3ForCausalLM", .model_type = "gemma3_text", TEXT_MODEL},
    {.name = "Gemma3ForConditionalGeneration", .model_type = "gemma3", TEXT_MODEL},
    {0},
};

static const checkpoint_class embedding_classes[] = {
    {.name = "Gemma3TextModel", .model_type = "gemma3_text", TEXT_MODEL},
    {0},
};
/* clang-format on */

const architecture gemma3_architecture = {
    .name = "gemma3",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_GELU_TANH,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};

const architecture gemma_embedding_architecture = {
    .name = "gemma-embedding",
    .tensors = tensors,
    .final_norm = "output_norm",
    .activation = ACTIVATION_GELU_TANH,
    .is_encoder = true,
    .configure = configure,
    .layer = layer,
    .classes = embedding_classes,
};
