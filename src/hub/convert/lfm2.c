#include "hub/convert/lfm2.h"

#include <math.h>

#include "graph/graph.h"

/* As transformers' Lfm2MLP works it out. */
static uint32_t read_ffn_width(settings_reader *reader, const json_t *json, uint32_t given) {
    double width = setting_count(reader, json, "block_ff_dim", 1, given);
    if (!setting_flag(reader, json, "block_auto_adjust_ff_dim", true)) return (uint32_t)width;
    width = floor(2 * width / 3);
    if (!json_is_null(json_object_get(json, "block_ffn_dim_multiplier"))) {
        double multiple = setting_count(reader, json, "block_multiple_of", 1, 256);
        width = floor(width * setting_positive(reader, json, "block_ffn_dim_multiplier", 1));
        width = multiple * ceil(width / multiple);
    }
    if (width >= 1 && width <= MAX_SETTING) return (uint32_t)width;
    settings_invalid(reader, "the block_* settings give the FFN a width of %g", width);
    return given;
}

static void read_layer_kinds(settings_reader *reader, const json_t *json,
                             checkpoint_config *config) {
    const json_t *types = member(json, "layer_types");
    const json_t *attending = types ? NULL : member(json, "full_attn_idxs");
    uint32_t layers = config->sizes.layers;
    for (uint32_t i = 0; i < layers; i++)
        config->convolves[i] = attending || slice_is(text_of(json_array_get(types, i)), "conv");
    if (attending && !json_is_array(attending))
        settings_invalid(reader, "full_attn_idxs must be a list");
    for (size_t i = 0, layer; i < json_array_size(attending); i++) {
        if (whole_number(json_array_get(attending, i), layers - 1, &layer))
            config->convolves[layer] = false;
        else
            settings_invalid(reader, "full_attn_idxs must list layers from 0 to %u", layers - 1);
    }
}

void lfm2_read(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    if (reader->status != KEEL_OK) return;
    config->sizes.window = 0;
    config->sizes.ffn_width = read_ffn_width(reader, json, config->sizes.ffn_width);
    config->epsilon = setting_positive(reader, json, "norm_eps", config->kind->epsilon);
    config->tied = setting_flag(reader, json, "tie_embedding", config->tied);
    config->conv_taps = setting_count(reader, json, "conv_L_cache", 1, 3);
    if (config->conv_taps > MAX_SHORT_CONV_TAPS)
        settings_unsupported(reader, "conv_L_cache is over the limit of %d", MAX_SHORT_CONV_TAPS);
    if (setting_flag(reader, json, "conv_bias", false))
        settings_unsupported(reader, "conv_bias is not supported");
    read_layer_kinds(reader, json, config);
}
