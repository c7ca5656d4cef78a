/* The keys of models with experts. */
#include <float.h>

#include "model/config.h"

static void read_counts(key_reader *keys, model_info *info, bool required) {
    info->experts = required ? key_uint(keys, "expert_count", 1, MAX_EXPERTS)
                             : key_uint_or(keys, "expert_count", 0, MAX_EXPERTS, 0);
    info->experts_used = info->experts
                             ? key_uint(keys, "expert_used_count", 1, MIN(info->experts, MAX_TOP_K))
                             : key_uint_or(keys, "expert_used_count", 0, 0, 0);
}

/* With a `width` of zero, an expert is as wide as the FFN was. */
static void give_experts(const model_config *config, uint32_t width, layer_config *layer) {
    const model_info *info = &config->info;
    layer->experts = info->experts;
    layer->experts_used = info->experts_used;
    layer->expert_width = width ? width : layer->ffn_width;
    if (!config->keeps_ffn) layer->ffn_width = 0;
}

void config_read_experts(key_reader *keys, model_config *config, bool required) {
    read_counts(keys, &config->info, required);
    if (!config->info.experts) return;
    for (layer_config *each = config->layers; each < LAYERS_END(config); each++)
        give_experts(config, 0, each);
}

static void read_groups(key_reader *keys, const model_info *info, router_settings *router) {
    uint32_t groups = key_uint_or(keys, "expert_group_count", 0, info->experts, 0);
    uint32_t used = key_uint_or(keys, "expert_group_used_count", 0, MAX(groups, 1), groups);
    if (groups <= 1 || used == groups) return;
    if (groups > MAX_GROUPS_OF_EXPERTS) key_unsupported(keys, "expert_group_count");
    if (info->experts % groups || info->experts / groups < 2)
        key_invalid(keys, "expert_group_count", groups, "split the experts into pairs or larger");
    if (used * (info->experts / groups) < info->experts_used)
        key_invalid(keys, "expert_group_used_count", used, "hold all the experts that are used");
    if (!router->is_sigmoid) key_unsupported(keys, "expert_group_count");
    router->groups = groups;
    router->groups_used = used;
}

static void read_router(key_reader *keys, const model_info *info, router_settings *router) {
    uint32_t function = key_uint_or(keys, "expert_gating_func", 0, UINT32_MAX, GATING_UNSET);
    if (function > GATING_SIGMOID) key_unsupported(keys, "expert_gating_func");
    if (function != GATING_UNSET) router->is_sigmoid = function == GATING_SIGMOID;
    router->is_normalized = key_bool_or(keys, "expert_weights_norm", router->is_normalized);
    float scale = key_float_or(keys, "expert_weights_scale", 0, FLT_MAX, 0);
    if (scale != 0) router->scale = scale;
    read_groups(keys, info, router);
}

static uint32_t read_shared_width(key_reader *keys, uint32_t expert_width) {
    uint32_t count = key_uint_or(keys, "expert_shared_count", 0, MAX_WIDTH / expert_width, 0);
    uint32_t width = key_uint_or(keys, "expert_shared_feed_forward_length", 0, MAX_WIDTH, 0);
    return width ? width : count * expert_width;
}

void config_read_mixture(key_reader *keys, model_config *config, bool required) {
    model_info *info = &config->info;
    read_counts(keys, info, required);
    if (!info->experts) return;
    read_router(keys, info, &config->router);
    uint32_t width = key_uint_or(keys, "expert_feed_forward_length", 1, MAX_WIDTH, 0);
    uint32_t shared = read_shared_width(keys, MAX(width ? width : info->ffn_width, 1));
    uint32_t dense = key_uint_or(keys, "leading_dense_block_count", 0, MAX_LAYERS, 0);
    for (layer_config *each = config->layers + dense; each < LAYERS_END(config); each++) {
        give_experts(config, width, each);
        each->shared_width = shared;
    }
}
