/* Gemma 3, for text. */
#include <float.h>
#include <math.h>

#include "model/architectures.h"

enum { DEFAULT_PERIOD = 6, LAYERS_OF_27B = 62 };

void gemma3_setup(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    config->pairing = ROPE_HALVES;
    config->activation = ACTIVATION_GELU_TANH;
    config->head_norms = config->post_norms = true;
    config->embedding_scale = sqrtf((float)info->width);
    /* No key holds query_pre_attn_scalar, which is the head size in all but this one model. */
    if (info->layers == LAYERS_OF_27B)
        config->attention_scale = 1 / sqrtf((float)info->width / (float)info->heads);
    config->logit_cap = key_float_or(keys, "final_logit_softcapping", 0, FLT_MAX, 0);
    config->window_period = DEFAULT_PERIOD;
    config->rope[POOL_WINDOW] = (rope_config){
        .base = DEFAULT_ROPE_BASE, .stretch = 1, .magnitude = config->rope[POOL_FULL].magnitude};
}
