/* Qwen3, with experts in every layer. */
#include "model/architectures.h"

keel_status qwen3moe_setup(const gguf_file *file, model_config *config, keel_error *err) {
    model_info *info = &config->info;
    TRY(qwen3_setup(file, config, err));
    TRY(config_read_experts(file, config, true, err));
    return gguf_get_uint_or(file, config_key(config, "expert_feed_forward_length").text, 1,
                            MAX_WIDTH, info->ffn_width / info->experts_used, &info->ffn_width, err);
}
