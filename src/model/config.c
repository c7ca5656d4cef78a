/* The keys that all architectures share. An optional key has llama.cpp's default. */
#include "model/config.h"

#include <float.h>
#include <math.h>

#include "model/architectures.h"

static void read_sizes(key_reader *keys, model_info *info) {
    info->layers = key_uint(keys, "block_count", 1, MAX_LAYERS);
    info->trained_context = key_uint(keys, "context_length", 1, UINT32_MAX);
    info->width = key_uint(keys, "embedding_length", 1, MAX_WIDTH);
    info->heads = key_uint(keys, "attention.head_count", 1, MAX_HEADS);
    /* A model with experts may give only their width. */
    info->ffn_width = key_find(keys, "expert_feed_forward_length")
                          ? key_uint_or(keys, "feed_forward_length", 0, MAX_WIDTH, 0)
                          : key_uint(keys, "feed_forward_length", 1, MAX_WIDTH);
}

static void read_heads(key_reader *keys, model_info *info) {
    const char *suffix = "attention.head_count_kv";
    info->kv_heads = key_uint_or(keys, suffix, 1, MAX_HEADS, info->heads);
    if (info->heads % info->kv_heads)
        key_invalid(keys, suffix, info->kv_heads, "divide attention.head_count");

    suffix = "attention.key_length";
    info->head_size = key_uint_or(keys, suffix, 2, MAX_HEAD_SIZE, info->width / info->heads);
    if (info->head_size == 0 || info->head_size % 2 || info->head_size > MAX_HEAD_SIZE)
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "the head size is %u, but it must be even, from 2 to %d; it is key %s, or else "
                  "embedding_length over attention.head_count",
                  info->head_size, MAX_HEAD_SIZE, key_name(keys, suffix).text);

    const char *const same[] = {"attention.value_length", "attention.key_length_swa",
                                "attention.value_length_swa", "rope.dimension_count",
                                "rope.dimension_count_swa"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        uint32_t size = key_uint_or(keys, same[i], 0, UINT32_MAX, info->head_size);
        if (size != info->head_size) key_invalid(keys, same[i], size, "equal the size of a head");
    }
}

static float positive_or(key_reader *keys, const char *suffix, float fallback) {
    float value = key_float_or(keys, suffix, -FLT_MAX, FLT_MAX, 0);
    return value > 0 ? value : fallback;
}

static void read_yarn(key_reader *keys, bool is_used, rope_config *rope) {
    yarn_config yarn = {0};
    yarn.original_context =
        key_uint_or(keys, "rope.scaling.original_context_length", 0, UINT32_MAX, 0);
    if (!yarn.original_context)
        yarn.original_context = key_uint(keys, "context_length", 1, UINT32_MAX);
    yarn.beta_fast = positive_or(keys, "rope.scaling.yarn_beta_fast", YARN_BETA_FAST);
    yarn.beta_slow = positive_or(keys, "rope.scaling.yarn_beta_slow", YARN_BETA_SLOW);
    yarn.extrapolation = key_float_or(keys, "rope.scaling.yarn_ext_factor", -FLT_MAX, 1, 1);
    if (yarn.extrapolation < 0) yarn.extrapolation = 1;

    /* llama.cpp's converter writes this key from transformers' attention_factor, which replaces
     * the usual magnitude, and also from vLLM's attn_factor, which multiplies it. The second is
     * published as the factor that cancels the usual one. */
    float usual = rope->stretch > 1 && yarn.extrapolation != 0 ? 1 + 0.1f * logf(rope->stretch) : 1;
    yarn.magnitude = positive_or(keys, "rope.scaling.yarn_attn_factor", usual);
    if (fabsf(yarn.magnitude * usual - 1) < 1e-5f) yarn.magnitude = 1;

    /* Each family that has this key gives it another meaning. */
    const char *suffix = "rope.scaling.yarn_log_multiplier";
    if (key_float_or(keys, suffix, -FLT_MAX, FLT_MAX, 0) != 0 && is_used)
        key_unsupported(keys, suffix);
    if (is_used) rope->yarn = yarn;
}

static rope_config read_rope(key_reader *keys) {
    slice type = key_string_or(keys, "rope.scaling.type", "linear");
    if (!slice_is(type, "yarn") && !slice_is(type, "linear") && !slice_is(type, "none"))
        keys_fail(keys, KEEL_ERROR_UNSUPPORTED, "use a model with no scaling, linear or yarn",
                  "key %s names the unsupported scaling %.*s",
                  key_name(keys, "rope.scaling.type").text, SLICE_SHOWN(type));
    rope_config rope = {0};
    rope.stretch = key_float_or(keys, "rope.scale_linear", 0, MAX_CONTEXT, 0);
    rope.stretch = key_float_or(keys, "rope.scaling.factor", 0, MAX_CONTEXT, rope.stretch);
    if (rope.stretch == 0 || slice_is(type, "none")) rope.stretch = 1;
    rope.magnitude = key_float_or(keys, "rope.scaling.attn_factor", FLT_MIN, FLT_MAX, 1);
    rope.base = key_float_or(keys, "rope.freq_base", MIN_ROPE_BASE, FLT_MAX, DEFAULT_ROPE_BASE);
    read_yarn(keys, slice_is(type, "yarn"), &rope);
    return rope;
}

/* The pattern is a flag for each layer, or a period whose last layer sees the whole sequence. */
static void read_window(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    rope_config *rope = &config->rope[POOL_WINDOW];
    rope->base = key_float_or(keys, "rope.freq_base_swa", MIN_ROPE_BASE, FLT_MAX, rope->base);
    info->window = key_uint_or(keys, "attention.sliding_window", 0, MAX_CONTEXT, 0);
    const char *suffix = "attention.sliding_window_pattern";
    if (!key_find(keys, suffix) && !info->window) return;
    const gguf_value *flags = key_array(keys, suffix, info->layers);
    uint32_t period = flags ? 0 : key_uint_or(keys, suffix, 0, UINT32_MAX, config->window_period);
    for (uint32_t i = 0; i < info->layers && info->window; i++)
        config->windowed[i] =
            flags ? gguf_integer_at(flags, i) != 0 : period == 0 || (i + 1) % period != 0;
    if (!memchr(config->windowed, true, info->layers)) info->window = 0;
}

void config_read_experts(key_reader *keys, model_config *config, bool required) {
    model_info *info = &config->info;
    info->experts = required ? key_uint(keys, "expert_count", 1, MAX_EXPERTS)
                             : key_uint_or(keys, "expert_count", 0, MAX_EXPERTS, 0);
    info->experts_used = info->experts
                             ? key_uint(keys, "expert_used_count", 1, MIN(info->experts, MAX_TOP_K))
                             : key_uint_or(keys, "expert_used_count", 0, 0, 0);
}

static void check_activation(key_reader *keys, activation_kind activation) {
    const char *suffix = "hidden_activation";
    slice name = key_string_or(keys, suffix, "");
    bool is_same = activation == ACTIVATION_SILU
                       ? slice_is(name, "silu") || slice_is(name, "swish")
                       : slice_is(name, "gelu_pytorch_tanh") || slice_is(name, "gelu_new");
    if (!is_same) key_unsupported(keys, suffix);
}

keel_status model_config_read(const gguf_file *file, model_config *config, keel_error *err) {
    const architecture *arch;
    TRY(model_architecture(file, &arch, err));
    *config = (model_config){
        .info.architecture = arch->name, .embedding_scale = 1, .activation = ACTIVATION_SILU};
    key_reader keys = {.file = file, .architecture = arch->name, .err = err};
    if (!key_bool_or(&keys, "attention.causal", true))
        keys.status = FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a model that generates text",
                           "%s is an embedding model: key %s is false", gguf_path(file),
                           key_name(&keys, "attention.causal").text);
    read_sizes(&keys, &config->info);
    read_heads(&keys, &config->info);
    config->attention_scale = 1 / sqrtf((float)config->info.head_size);
    config->norm_epsilon = key_float(&keys, "attention.layer_norm_rms_epsilon", 0, 1);
    config->rope[POOL_WINDOW] = config->rope[POOL_FULL] = read_rope(&keys);
    arch->setup(&keys, config);
    float scale = key_float_or(&keys, "attention.scale", 0, FLT_MAX, 0);
    if (scale != 0) config->attention_scale = scale;
    read_window(&keys, config);
    check_activation(&keys, config->activation);
    return keys_finish(&keys);
}
