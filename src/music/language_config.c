#include "music/language_config.h"

#include <float.h>

#include "model/config.h"
#include "music/system.h"

/* transformers 5 keeps the base in rope_parameters, and 4 beside rope_scaling. */
static float read_rope_base(fields *f) {
    const json_t *rope = field_of_type(f, "rope_parameters", JSON_OBJECT);
    const json_t *type = json_object_get(rope, "rope_type");
    if (type && !json_string_is(type, "default")) field_refuse(f, "rope_parameters", "no scaling");
    if (field_value(f, "rope_scaling")) field_refuse(f, "rope_scaling", "no scaling");
    f->defaults = rope;
    if (!field_value(f, "rope_theta")) field_refuse(f, "rope_theta", "a number");
    return (float)field_number(f, "rope_theta", MIN_ROPE_BASE, FLT_MAX, 0);
}

static void read_sizes(fields *f, model_info *info) {
    info->layers = field_size(f, "num_hidden_layers", MAX_LAYERS);
    info->width = field_size(f, "hidden_size", MAX_WIDTH);
    info->ffn_width = field_size(f, "intermediate_size", MAX_WIDTH);
    info->heads = field_size(f, "num_attention_heads", MAX_HEADS);
    info->kv_heads = field_size(f, "num_key_value_heads", MAX_HEADS);
    info->head_size = field_size(f, "head_dim", MAX_HEAD_SIZE);
    info->trained_context =
        (uint32_t)field_integer(f, "max_position_embeddings", 1, MAX_CONTEXT, 32768);
    if (info->heads % info->kv_heads)
        field_refuse(f, "num_key_value_heads", "a divisor of num_attention_heads");
    if (info->head_size % 2) field_refuse(f, "head_dim", "an even number");
}

static void read_fields(fields *f, void *into) {
    trunk_config *config = into;
    read_sizes(f, &config->info);
    config->norm_epsilon = (float)field_number(f, "rms_norm_eps", 0, 1, 1e-6);
    field_not_built(f, "hidden_act", "\"silu\"", "another activation");
    field_not_built(f, "use_sliding_window", "false", "a sliding window");
    config->rope_base = read_rope_base(f);
}

keel_status language_config_read(const gguf_file *file, json_t *json, trunk_config *config,
                                 keel_error *err) {
    return music_read_config(file, json_incref(json), read_fields, config, err);
}
