/* Qwen3, with experts in every layer. */
#include "model/architectures.h"

void qwen3moe_setup(key_reader *keys, model_config *config) {
    model_info *info = &config->info;
    qwen3_setup(keys, config);
    config_read_experts(keys, config, true);
    info->ffn_width = key_uint_or(keys, "expert_feed_forward_length", 1, MAX_WIDTH,
                                  info->ffn_width / info->experts_used);
}
