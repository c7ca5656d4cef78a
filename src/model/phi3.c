/* Phi-3 and Phi-4. Their projections are merged, and those with a long context have two sets of
 * divisors for their rotations. */
#include "model/architectures.h"

static const tensor_info tensors[] = {
    {ONCE, "token_embd", "embed_tokens", {VOCABULARY, WIDTH}, 0},
    {ONCE, "output_norm", "norm", {WIDTH}, 0},
    {ONCE, "output", "lm_head", {VOCABULARY, WIDTH}, OUTPUT_HEAD},
    {ONCE, "rope_factors_long", "long_factor", {HEAD_PAIRS}, ROPE_DIVISORS},
    {ONCE, "rope_factors_short", "short_factor", {HEAD_PAIRS}, ROPE_DIVISORS},
    {LAYER, "attn_norm", "input_layernorm", {WIDTH}, 0},
    {LAYER, "attn_q", "", {QUERIES, WIDTH}, 0},
    {LAYER, "attn_k", "", {KEYS, WIDTH}, 0},
    {LAYER, "attn_v", "", {KEYS, WIDTH}, 0},
    {LAYER, "attn_output", "self_attn.o_proj", {WIDTH, QUERIES}, 0},
    {LAYER, "ffn_norm", "post_attention_layernorm", {WIDTH}, 0},
    {LAYER, "ffn_gate", "", {FFN, WIDTH}, 0},
    {LAYER, "ffn_up", "", {FFN, WIDTH}, 0},
    {LAYER, "ffn_down", "mlp.down_proj", {WIDTH, FFN}, 0},
    {0},
};

static const tensor_merge merges[] = {
    {"attn_qkv", "self_attn.qkv_proj", {"attn_q", "attn_k", "attn_v"}},
    {"ffn_up", "mlp.gate_up_proj", {"ffn_gate", "ffn_up"}},
    {0},
};

static void configure(key_reader *keys, model_config *config) {
    /* Those with a long context have a window that is longer still. */
    if (key_uint_or(keys, "attention.sliding_window", 0, MAX_CONTEXT, 0) >=
        config->info.trained_context)
        config->window_period = 1;
}

static value_id layer(decoder *d, value_id x) {
    qkv heads = decoder_qkv(d, decoder_norm(d, "attn_norm", x));
    heads = decoder_rope(d, heads, ROPE_HALVES);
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
    {0},
};

static void read_checkpoint(settings_reader *reader, const json_t *json, checkpoint_model *stated) {
    (void)json;
    /* To this class, "yarn" is an old name of longrope. */
    if (stated->rope.scaling != ROPE_PLAIN && stated->rope.scaling != ROPE_LONG)
        settings_unsupported(reader, "the rope_type must be default or longrope");
}

/* clang-format off */
static const checkpoint_class classes[] = {
    {.name = "Phi3ForCausalLM", .model_type = "phi3",
     .sizes = {.vocabulary = 32064, .width = 3072, .ffn_width = 8192, .layers = 32, .heads = 32,
               .context = 4096},
     .rope_base = 1e4, .rotated_share = 1, .settings = settings, .windows = LISTED_WINDOWS,
     .read = read_checkpoint},
    {0},
};
/* clang-format on */

const architecture phi3_architecture = {
    .name = "phi3",
    .tensors = tensors,
    .merges = merges,
    .final_norm = "output_norm",
    .activation = ACTIVATION_SILU,
    .rotation = ROTATES_PART,
    .configure = configure,
    .layer = layer,
    .classes = classes,
};
