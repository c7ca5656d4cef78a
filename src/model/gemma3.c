/* Gemma 3, for text. */
#include <float.h>
#include <math.h>

#include "model/architectures.h"

enum { DEFAULT_PERIOD = 6, LAYERS_OF_27B = 62 };

/* The pattern is a flag for each layer, or a period whose last layer sees the whole sequence. */
static keel_status read_window_pattern(const gguf_file *file, model_config *config,
                                       keel_error *err) {
    const char *suffix = "attention.sliding_window_pattern";
    key_text key = config_key(config, suffix);
    const gguf_value *flags = gguf_find_value(file, key.text);
    if (flags && flags->is_array) {
        gguf_items items = flags->kind == GGUF_BOOL ? GGUF_BOOLS : GGUF_INTEGERS;
        TRY(gguf_get_array(file, key.text, items, &flags, err));
        if (flags->count != config->info.layers)
            return config_fail(file, config, suffix, flags->count, "have one item for each layer",
                               err);
        for (size_t i = 0; i < flags->count; i++) config->windowed[i] = gguf_integer_at(flags, i);
        return KEEL_OK;
    }
    uint32_t period;
    TRY(gguf_get_uint_or(file, key.text, 0, UINT32_MAX, DEFAULT_PERIOD, &period, err));
    for (uint32_t i = 0; i < config->info.layers; i++)
        config->windowed[i] = period == 0 || (i + 1) % period != 0;
    return KEEL_OK;
}

keel_status gemma3_setup(const gguf_file *file, model_config *config, keel_error *err) {
    model_info *info = &config->info;
    config->pairing = ROPE_HALVES;
    config->activation = ACTIVATION_GELU_TANH;
    config->head_norms = config->post_norms = true;
    config->embedding_scale = sqrtf((float)info->width);
    /* No key holds query_pre_attn_scalar, which is the head size in all but this one model. */
    if (info->layers == LAYERS_OF_27B)
        config->attention_scale = 1 / sqrtf((float)info->width / (float)info->heads);
    TRY(gguf_get_float_or(file, config_key(config, "final_logit_softcapping").text, 0, FLT_MAX, 0,
                          &config->logit_cap, err));

    TRY(gguf_get_uint_or(file, config_key(config, "attention.sliding_window").text, 0, MAX_CONTEXT,
                         0, &info->window, err));
    if (info->window == 0) return KEEL_OK;
    rope_config *local = &config->rope[POOL_WINDOW];
    local->stretch = 1;
    local->yarn = false;
    TRY(gguf_get_float_or(file, config_key(config, "rope.freq_base_swa").text, MIN_ROPE_BASE,
                          FLT_MAX, DEFAULT_ROPE_BASE, &local->base, err));
    return read_window_pattern(file, config, err);
}
