/* The keys that all architectures share. An optional key has llama.cpp's default. */
#include "model/config.h"

#include <float.h>
#include <math.h>

#include "model/architectures.h"

/* One number, or an array with one for each layer. Returns the largest. */
static uint32_t read_per_layer(key_reader *keys, const char *suffix, uint32_t layers, uint32_t min,
                               uint32_t max, uint32_t *values) {
    const gguf_value *array = key_array(keys, suffix, layers);
    uint32_t largest = array ? min : key_uint(keys, suffix, min, max);
    for (uint32_t i = 0; i < layers; i++) {
        int64_t value = array ? gguf_integer_at(array, i) : largest;
        if (value < min || value > max)
            keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                      "key %s gives %lld for layer %u, but it must be from %u to %u",
                      key_name(keys, suffix).text, (long long)value, i, min, max);
        values[i] = keys->status == KEEL_OK ? (uint32_t)value : min;
        largest = MAX(largest, values[i]);
    }
    return largest;
}

static bool is_array(key_reader *keys, const char *suffix) {
    const gguf_value *value = key_find(keys, suffix);
    return value && value->is_array;
}

static void read_sizes(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    uint32_t count = key_uint(keys, "block_count", 1, MAX_LAYERS);
    if (!config->architecture->assists)
        config->mtp_layers = key_uint_or(keys, "nextn_predict_layers", 0, count - 1, 0);
    info->layers = count - config->mtp_layers;
    info->trained_context = key_uint(keys, "context_length", 1, UINT32_MAX);
    info->width = key_uint(keys, "embedding_length", 1, MAX_WIDTH);

    uint32_t heads[MAX_LAYERS], kv_heads[MAX_LAYERS], ffn_widths[MAX_LAYERS] = {0};
    const char *ffn = "feed_forward_length", *all = "attention.head_count";
    const char *kv = key_find(keys, "attention.head_count_kv") ? "attention.head_count_kv" : all;
    info->heads = read_per_layer(keys, all, count, !is_array(keys, all), MAX_HEADS, heads);
    info->kv_heads = read_per_layer(keys, kv, count, 0, MAX_HEADS, kv_heads);
    /* A model with experts may give only their width. */
    bool is_optional = key_find(keys, "expert_feed_forward_length") != NULL;
    if (!is_optional || key_find(keys, ffn))
        info->ffn_width = read_per_layer(keys, ffn, count, !is_optional && !is_array(keys, ffn),
                                         MAX_WIDTH, ffn_widths);
    for (uint32_t i = 0; i < count; i++) {
        if (kv_heads[i] && (!heads[i] || heads[i] % kv_heads[i]))
            key_invalid(keys, kv, kv_heads[i], "divide attention.head_count");
        config->layers[i] =
            (layer_config){.heads = heads[i], .kv_heads = kv_heads[i], .ffn_width = ffn_widths[i]};
    }
}

typedef struct {
    const char *keys, *values, *rotated;
} head_keys;

typedef struct {
    uint32_t size, rotated;
} head_shape;

/* Values are as wide as keys. Absent keys give the sizes of `others`, or if those are zero, the
 * head's. */
static head_shape read_head(key_reader *keys, const architecture *arch, head_keys names,
                            uint32_t fallback, head_shape others) {
    uint32_t size = key_uint_or(keys, names.keys, 2, MAX_HEAD_SIZE, fallback);
    if (size == 0 || size % 2 || size > MAX_HEAD_SIZE)
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "the head size is %u, but it must be even, from 2 to %d; it is key %s, or else "
                  "embedding_length over attention.head_count",
                  size, MAX_HEAD_SIZE, key_name(keys, names.keys).text);
    if (!others.size) others = (head_shape){size, size};
    uint32_t values = key_uint_or(keys, names.values, 0, UINT32_MAX, others.size);
    uint32_t rotated = key_uint_or(keys, names.rotated, 0, UINT32_MAX, others.rotated);
    if (values != size || (arch->rotation == ROTATES_WHOLE_HEADS && rotated != size))
        keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                  "key %s is %u, but it must equal the head size of %u that key %s stands for",
                  key_name(keys, values != size ? names.values : names.rotated).text,
                  values != size ? values : rotated, size, key_name(keys, names.keys).text);
    if (arch->rotation == ROTATES_NOTHING) return (head_shape){size, 0};
    if (rotated == 0 || rotated % 2 || rotated > size)
        key_invalid(keys, names.rotated, rotated, "be even, and no more than the head size");
    return (head_shape){size, rotated};
}

static head_shape read_heads(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    head_keys names = {"attention.key_length", "attention.value_length", "rope.dimension_count"};
    const layer_config *first = config->layers;
    while (!first->heads && first + 1 < LAYERS_END(config)) first++;
    head_shape head = read_head(keys, config->architecture, names,
                                info->width / MAX(first->heads, 1), (head_shape){0});
    info->head_size = head.size;
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++) {
        each->head_size = head.size;
        each->rotated = head.rotated;
    }
    return head;
}

static void read_window_heads(key_reader *keys, model_config *config, head_shape full) {
    head_keys names = {"attention.key_length_swa", "attention.value_length_swa",
                       "rope.dimension_count_swa"};
    head_shape head = read_head(keys, config->architecture, names, full.size, full);
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++) {
        if (!each->window) continue;
        each->head_size = head.size;
        if (each->rotated) each->rotated = head.rotated;
    }
}

/* An architecture takes attention from a layer by taking its KV heads. */
static void settle_heads(model_config *config) {
    uint32_t largest = 0;
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++) {
        if (!each->kv_heads) each->heads = each->head_size = each->rotated = each->window = 0;
        largest = MAX(largest, each->head_size);
    }
    if (largest) config->info.head_size = largest;
}

static void share_caches(key_reader *keys, model_config *config) {
    uint32_t count = config->info.layers, storing = count - MIN(config->sharing_layers, count);
    for (uint32_t i = storing; i < count; i++) {
        layer_config *layer = &config->layers[i];
        uint32_t end = storing;
        while (end && config->layers[end - 1].window != layer->window) end--;
        const layer_config *owner = end ? &config->layers[end - 1] : NULL;
        if (owner && layer->kv_heads && owner->kv_heads == layer->kv_heads &&
            owner->head_size == layer->head_size)
            layer->cache_back = i - (end - 1);
        else
            keys_fail(keys, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                      "layer %u has no cache of its own, and no earlier layer has one with its "
                      "window and its KV heads",
                      i);
    }
}

static float positive_or(key_reader *keys, const char *suffix, float fallback) {
    float value = key_float_or(keys, suffix, -FLT_MAX, FLT_MAX, 0);
    return value > 0 ? value : fallback;
}

static void read_yarn(key_reader *keys, bool is_used, rope_config *rope) {
    yarn_config yarn = {.is_used = true};
    rope->original_context =
        key_uint_or(keys, "rope.scaling.original_context_length", 0, UINT32_MAX, 0);
    if (!rope->original_context)
        rope->original_context = key_uint(keys, "context_length", 1, UINT32_MAX);
    yarn.beta_fast = positive_or(keys, "rope.scaling.yarn_beta_fast", YARN_BETA_FAST);
    yarn.beta_slow = positive_or(keys, "rope.scaling.yarn_beta_slow", YARN_BETA_SLOW);
    yarn.extrapolation = key_float_or(keys, "rope.scaling.yarn_ext_factor", -FLT_MAX, 1, 1);
    if (yarn.extrapolation < 0) yarn.extrapolation = 1;

    /* llama.cpp's converter writes this key from transformers' attention_factor, which replaces
     * the usual magnitude, and also from vLLM's attn_factor, which multiplies it. The second is
     * published as the factor that cancels the usual one. */
    float usual = yarn.extrapolation != 0 ? (float)yarn_magnitude(rope->stretch, 1) : 1;
    yarn.magnitude = positive_or(keys, "rope.scaling.yarn_attn_factor", usual);
    if (fabsf(yarn.magnitude * usual - 1) < 1e-5f) yarn.magnitude = 1;

    /* Each family that has yarn_log_multiplier gives it another meaning, and so reads it itself. */
    if (is_used)
        rope->yarn = yarn;
    else
        (void)key_find(keys, "rope.scaling.yarn_log_multiplier");
}

static rope_config read_rope(key_reader *keys) {
    slice type = key_string_or(keys, "rope.scaling.type", "linear");
    if (type.size == 0 || slice_is(type, "default")) type = slice_of("none"); /* Ollama's */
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
    uint32_t layers = config->info.layers + config->mtp_layers;
    rope_config *rope = &config->rope[WINDOW_ROPE];
    rope->base = key_float_or(keys, "rope.freq_base_swa", MIN_ROPE_BASE, FLT_MAX, rope->base);
    uint32_t window = key_uint_or(keys, "attention.sliding_window", 0, MAX_CONTEXT, 0);
    const char *suffix = "attention.sliding_window_pattern";
    const gguf_value *flags = key_array(keys, suffix, layers);
    uint32_t period = flags ? 0 : key_uint_or(keys, suffix, 0, UINT32_MAX, config->window_period);
    for (uint32_t i = 0; i < layers; i++)
        if (flags ? gguf_integer_at(flags, i) != 0 : period == 0 || (i + 1) % period != 0)
            config->layers[i].window = window;
}

/* A layer that lacks a block would pass the table, which lists no tensor for a size of zero. */
static void check_layers(key_reader *keys, const model_config *config) {
    for (const layer_config *layer = config->layers; layer < LAYERS_END(config); layer++) {
        bool has_ffn = layer->ffn_width || layer->expert_width;
        if (config->architecture->has_single_blocks && (has_ffn || layer_has_mixer(layer)))
            continue;
        if (!layer_has_mixer(layer))
            key_invalid(keys, "attention.head_count_kv", 0, "give each layer a KV head");
        if (!has_ffn) key_invalid(keys, "feed_forward_length", 0, "give each layer a width");
    }
}

bool activation_has_name(activation_kind activation, slice name) {
    if (activation == ACTIVATION_SILU) return slice_is(name, "silu") || slice_is(name, "swish");
    return activation == ACTIVATION_GELU_TANH &&
           (slice_is(name, "gelu_pytorch_tanh") || slice_is(name, "gelu_new"));
}

static void check_activation(key_reader *keys, activation_kind activation) {
    const char *suffix = "hidden_activation";
    if (!activation_has_name(activation, key_string_or(keys, suffix, "")))
        key_unsupported(keys, suffix);
}

static void clear_config(model_config *config, const architecture *arch) {
    *config = (model_config){.architecture = arch,
                             .info.architecture = arch->name,
                             .embedding_scale = 1,
                             .logit_scale = 1,
                             .router = {.is_normalized = true, .scale = 1}};
}

keel_status model_config_read(const gguf_file *file, const architecture *arch, model_config *config,
                              keel_error *err) {
    clear_config(config, arch);
    key_reader keys = {.file = file, .architecture = arch->name, .err = err};
    config_read_embedding(&keys, config);
    read_sizes(&keys, config);
    head_shape head = arch->has_own_heads ? (head_shape){0} : read_heads(&keys, config);
    config->norm_epsilon = key_float(&keys,
                                     arch->has_layer_norms ? "attention.layer_norm_epsilon"
                                                           : "attention.layer_norm_rms_epsilon",
                                     0, 1);
    config->rope[WINDOW_ROPE] = config->rope[FULL_ROPE] = read_rope(&keys);
    if (arch->configure) arch->configure(&keys, config);
    float scale = key_float_or(&keys, "attention.scale", 0, FLT_MAX, 0);
    if (scale != 0) config->attention_scale = scale;
    read_window(&keys, config);
    if (!arch->has_own_heads) read_window_heads(&keys, config, head);
    settle_heads(config);
    share_caches(&keys, config);
    check_layers(&keys, config);
    check_activation(&keys, arch->activation);
    return keys_finish(&keys);
}

void model_config_of_trunk(const trunk_config *trunk, model_config *config) {
    clear_config(config, &qwen3_architecture);
    model_info *info = &config->info;
    *info = trunk->info;
    info->architecture = config->architecture->name;
    info->is_trunk = true;
    config->source_prefix = trunk->prefix;
    config->norm_epsilon = trunk->norm_epsilon;
    config->rope[WINDOW_ROPE] = config->rope[FULL_ROPE] =
        (rope_config){.base = trunk->rope_base, .stretch = 1, .magnitude = 1};
    for (uint32_t i = 0; i < info->layers; i++)
        config->layers[i] = (layer_config){.heads = info->heads,
                                           .kv_heads = info->kv_heads,
                                           .head_size = info->head_size,
                                           .rotated = info->head_size,
                                           .ffn_width = info->ffn_width};
}
