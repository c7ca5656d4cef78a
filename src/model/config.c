/* The keys that all architectures share. An optional key has llama.cpp's default. */
#include "model/config.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "model/architectures.h"

key_text config_key(const model_config *config, const char *suffix) {
    key_text key;
    snprintf(key.text, sizeof key.text, "%s.%s", config->info.architecture, suffix);
    return key;
}

keel_status config_fail(const gguf_file *file, const model_config *config, const char *suffix,
                        size_t value, const char *rule, keel_error *err) {
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: key %s gives %zu, but it must %s",
                gguf_path(file), config_key(config, suffix).text, value, rule);
}

static keel_status read_sizes(const gguf_file *file, model_config *config, keel_error *err) {
    model_info *info = &config->info;
    const struct {
        const char *suffix;
        uint32_t max, *value;
    } sizes[] = {
        {"block_count", MAX_LAYERS, &info->layers},
        {"context_length", UINT32_MAX, &info->trained_context},
        {"embedding_length", MAX_WIDTH, &info->width},
        {"attention.head_count", MAX_HEADS, &info->heads},
    };
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        TRY(gguf_get_uint(file, config_key(config, sizes[i].suffix).text, 1, sizes[i].max,
                          sizes[i].value, err));
    /* A model with experts may give only their width. */
    key_text ffn = config_key(config, "feed_forward_length");
    if (gguf_find_value(file, config_key(config, "expert_feed_forward_length").text))
        return gguf_get_uint_or(file, ffn.text, 0, MAX_WIDTH, 0, &info->ffn_width, err);
    return gguf_get_uint(file, ffn.text, 1, MAX_WIDTH, &info->ffn_width, err);
}

static keel_status read_heads(const gguf_file *file, model_config *config, keel_error *err) {
    model_info *info = &config->info;
    const char *suffix = "attention.head_count_kv";
    TRY(gguf_get_uint_or(file, config_key(config, suffix).text, 1, MAX_HEADS, info->heads,
                         &info->kv_heads, err));
    if (info->heads % info->kv_heads)
        return config_fail(file, config, suffix, info->kv_heads, "divide attention.head_count",
                           err);

    key_text key_length = config_key(config, "attention.key_length");
    TRY(gguf_get_uint_or(file, key_length.text, 2, MAX_HEAD_SIZE, info->width / info->heads,
                         &info->head_size, err));
    if (info->head_size == 0 || info->head_size % 2 || info->head_size > MAX_HEAD_SIZE)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "%s: the head size is %u, but it must be even, from 2 to %d; it is key %s, or "
                    "else embedding_length over attention.head_count",
                    gguf_path(file), info->head_size, MAX_HEAD_SIZE, key_length.text);

    const char *const same[] = {"attention.value_length", "rope.dimension_count"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        uint32_t size;
        TRY(gguf_get_uint_or(file, config_key(config, same[i]).text, 0, UINT32_MAX, info->head_size,
                             &size, err));
        if (size != info->head_size)
            return config_fail(file, config, same[i], size, "equal the size of a head", err);
    }
    config->attention_scale = 1 / sqrtf((float)info->head_size);
    return KEEL_OK;
}

static keel_status read_rope(const gguf_file *file, const model_config *config, rope_config *rope,
                             keel_error *err) {
    key_text type_key = config_key(config, "rope.scaling.type");
    slice type;
    TRY(gguf_get_string_or(file, type_key.text, "linear", &type, err));
    rope->yarn = slice_is(type, "yarn");
    if (!rope->yarn && !slice_is(type, "linear") && !slice_is(type, "none"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a model with no scaling, linear or yarn",
                    "%s: key %s names the unsupported scaling %.*s", gguf_path(file), type_key.text,
                    SLICE_SHOWN(type));

    key_text factor_key = config_key(config, "rope.scaling.factor");
    if (!gguf_find_value(file, factor_key.text))
        factor_key = config_key(config, "rope.scale_linear");
    TRY(gguf_get_float_or(file, factor_key.text, 0, MAX_CONTEXT, 0, &rope->stretch, err));
    if (rope->stretch == 0 || slice_is(type, "none")) rope->stretch = 1;

    TRY(gguf_get_uint_or(file, config_key(config, "rope.scaling.original_context_length").text, 0,
                         UINT32_MAX, 0, &rope->original_context, err));
    if (rope->original_context == 0) rope->original_context = config->info.trained_context;
    TRY(gguf_get_float_or(file, config_key(config, "rope.scaling.attn_factor").text, FLT_MIN,
                          FLT_MAX, 1, &rope->magnitude, err));
    return gguf_get_float_or(file, config_key(config, "rope.freq_base").text, MIN_ROPE_BASE,
                             FLT_MAX, DEFAULT_ROPE_BASE, &rope->base, err);
}

keel_status config_read_experts(const gguf_file *file, model_config *config, bool required,
                                keel_error *err) {
    model_info *info = &config->info;
    key_text all = config_key(config, "expert_count");
    key_text used = config_key(config, "expert_used_count");
    TRY(required ? gguf_get_uint(file, all.text, 1, MAX_EXPERTS, &info->experts, err)
                 : gguf_get_uint_or(file, all.text, 0, MAX_EXPERTS, 0, &info->experts, err));
    if (info->experts == 0)
        return gguf_get_uint_or(file, used.text, 0, 0, 0, &info->experts_used, err);
    return gguf_get_uint(file, used.text, 1, MIN(info->experts, MAX_TOP_K), &info->experts_used,
                         err);
}

static keel_status check_is_causal(const gguf_file *file, const model_config *config,
                                   keel_error *err) {
    key_text key = config_key(config, "attention.causal");
    bool causal;
    TRY(gguf_get_bool_or(file, key.text, true, &causal, err));
    if (causal) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a model that generates text",
                "%s is an embedding model: key %s is false", gguf_path(file), key.text);
}

keel_status model_config_read(const gguf_file *file, model_config *config, keel_error *err) {
    const architecture *arch;
    TRY(model_architecture(file, &arch, err));
    *config = (model_config){
        .info.architecture = arch->name, .embedding_scale = 1, .activation = ACTIVATION_SILU};
    TRY(check_is_causal(file, config, err));
    TRY(read_sizes(file, config, err));
    TRY(read_heads(file, config, err));
    TRY(gguf_get_float(file, config_key(config, "attention.layer_norm_rms_epsilon").text, 0, 1,
                       &config->norm_epsilon, err));
    TRY(read_rope(file, config, &config->rope[POOL_FULL], err));
    config->rope[POOL_WINDOW] = config->rope[POOL_FULL];
    TRY(arch->setup(file, config, err));
    if (!memchr(config->windowed, true, config->info.layers)) config->info.window = 0;
    return KEEL_OK;
}
