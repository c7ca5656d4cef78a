#include "model/trunk.h"

#include <math.h>

#include "model/architectures.h"

keel_status trunk_setup(const gguf_file *file, const trunk_config *trunk, model_config *config,
                        keel_error *err) {
    rope_config rope = {.base = trunk->rope_base, .stretch = 1, .magnitude = 1};
    *config = (model_config){.info = trunk->info,
                             .norm_epsilon = trunk->norm_epsilon,
                             .attention_scale = 1 / sqrtf((float)trunk->info.head_size),
                             .activation = ACTIVATION_SILU,
                             .rope = {rope, rope},
                             .trunk_prefix = trunk->prefix};
    config->info.architecture = "qwen3";
    config->info.is_trunk = true;
    key_reader keys = {.file = file, .architecture = "qwen3", .err = err};
    qwen3_setup(&keys, config);
    return keys.status;
}

const char *trunk_stem(const char *stem) {
    static const char *const pairs[][2] = {
        {"attn_norm", "input_layernorm"},    {"attn_q", "self_attn.q_proj"},
        {"attn_k", "self_attn.k_proj"},      {"attn_v", "self_attn.v_proj"},
        {"attn_q_norm", "self_attn.q_norm"}, {"attn_k_norm", "self_attn.k_norm"},
        {"attn_output", "self_attn.o_proj"}, {"ffn_norm", "post_attention_layernorm"},
        {"ffn_gate", "mlp.gate_proj"},       {"ffn_up", "mlp.up_proj"},
        {"ffn_down", "mlp.down_proj"},       {"output_norm", "norm"},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (strcmp(stem, pairs[i][0]) == 0) return pairs[i][1];
    return stem;
}

bool is_beside_trunk(slice name) {
    return slice_ends_with(name, slice_of("embed_tokens.weight")) ||
           slice_is(name, "lm_head.weight");
}
