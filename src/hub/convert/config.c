#include "hub/convert/config.h"

#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "hub/convert/rope.h"
#include "model/architectures.h"

enum { MAX_VOCABULARY = 1 << 22 };

const json_t *config_text_part(const json_t *json) {
    const json_t *text = member(json, "text_config");
    return json_is_object(text) ? text : json;
}

/* The class decides where it is given: a classifier, or custom code, may share a model_type. */
static keel_status find_class(const char *path, const json_t *json, checkpoint_config *config,
                              keel_error *err) {
    slice name = text_of(json_array_get(member(json, "architectures"), 0));
    bool by_class = name.size > 0;
    if (!by_class) name = text_of(member(json, "model_type"));
    if (name.size == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, "give the folder of a transformers language model",
                    "%s has neither architectures nor model_type", path);
    char known[sizeof err->remedy] = "";
    for (size_t i = 0; (config->architecture = architecture_at(i)); i++) {
        for (const checkpoint_class *kind = config->architecture->classes; kind->name; kind++) {
            config->kind = kind;
            if (strcasecmp(name.data, by_class ? kind->name : kind->model_type) == 0)
                return KEEL_OK;
            size_t used = strlen(known);
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", kind->name);
        }
    }
    error_set(err, KEEL_ERROR_UNSUPPORTED, "", "%s: unsupported architecture %.*s", path,
              SLICE_SHOWN(name));
    error_remedy(err, "choose a model of a class that keel converts: %s", known);
    return KEEL_ERROR_UNSUPPORTED;
}

static keel_status check_unquantized(const char *path, const json_t *json, keel_error *err) {
    const json_t *settings = member(json, "quantization_config");
    if (!settings) settings = member(json, "quantization");
    if (!settings) return KEEL_OK;
    slice method = text_of(member(settings, "quant_method"));
    if (method.size == 0) method = slice_of("method unnamed");
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "convert the original F32, F16 or BF16 model",
                "%s: the weights are already quantized (%.*s)", path, SLICE_SHOWN(method));
}

static void read_sizes(settings_reader *reader, const json_t *json, model_sizes *sizes) {
    sizes->vocabulary = setting_count(reader, json, "vocab_size", 1, sizes->vocabulary);
    sizes->width = setting_count(reader, json, "hidden_size", 1, sizes->width);
    sizes->ffn_width = setting_count(reader, json, "intermediate_size", 1, sizes->ffn_width);
    sizes->layers = setting_count(reader, json, "num_hidden_layers", 1, sizes->layers);
    sizes->heads = setting_count(reader, json, "num_attention_heads", 1, sizes->heads);
    sizes->context = setting_count(reader, json, "max_position_embeddings", 1, sizes->context);
    /* For these two, null differs from absent. */
    if (!sizes->kv_heads || json_object_get(json, "num_key_value_heads"))
        sizes->kv_heads = setting_count(reader, json, "num_key_value_heads", 1, sizes->heads);
    if (json_object_get(json, "sliding_window"))
        sizes->window = setting_count(reader, json, "sliding_window", 0, 0);
    if (!sizes->head_size) sizes->head_size = sizes->width / sizes->heads;
    sizes->head_size = setting_count(reader, json, "head_dim", 1, sizes->head_size);

    if (sizes->layers > MAX_CHECKPOINT_LAYERS)
        settings_invalid(reader, "num_hidden_layers is over the limit of %d",
                         MAX_CHECKPOINT_LAYERS);
    if (sizes->vocabulary > MAX_VOCABULARY)
        settings_invalid(reader, "vocab_size is over the limit of %d", MAX_VOCABULARY);
    if (sizes->heads % sizes->kv_heads != 0)
        settings_invalid(reader, "num_key_value_heads (%u) must divide num_attention_heads (%u)",
                         sizes->kv_heads, sizes->heads);
    if (sizes->head_size == 0 || sizes->head_size % 2 != 0)
        settings_invalid(reader, "head_dim is %u, but must be even and positive", sizes->head_size);
}

static void read_experts(settings_reader *reader, const json_t *json, model_sizes *sizes) {
    sizes->experts = setting_count(reader, json, "num_experts", 1, sizes->experts);
    sizes->experts = setting_count(reader, json, "num_local_experts", 1, sizes->experts);
    sizes->experts_used =
        setting_count(reader, json, "num_experts_per_tok", 1, sizes->experts_used);
    if (sizes->experts_used > sizes->experts)
        settings_invalid(reader, "num_experts_per_tok is %u, but there are only %u experts",
                         sizes->experts_used, sizes->experts);
}

static void check_layer_types(settings_reader *reader, const json_t *types,
                              const checkpoint_config *config) {
    uint32_t layers = config->model.sizes.layers;
    const char *other = config->kind->other_layer_type;
    if (!other) other = "sliding_attention";
    if (types && json_array_size(types) != layers)
        settings_invalid(reader, "layer_types must list each of the %u layers", layers);
    for (size_t i = 0; i < json_array_size(types); i++) {
        slice type = text_of(json_array_get(types, i));
        if (!slice_is(type, "full_attention") && !slice_is(type, other))
            settings_unsupported(reader, "layer_types has the unsupported type \"%.*s\"",
                                 SLICE_SHOWN(type));
    }
}

static bool has_window(settings_reader *reader, const json_t *json, const checkpoint_config *config,
                       uint32_t layer) {
    const json_t *types = member(json, "layer_types");
    window_rule rule = config->kind->windows;
    if (rule == NO_WINDOWS) return false;
    if (rule == ASKED_WINDOWS && !setting_flag(reader, json, "use_sliding_window", false))
        return false;
    /* transformers' classes with experts give every layer the same attention. */
    if (config->model.sizes.experts) return true;
    if (types) return slice_is(text_of(json_array_get(types, layer)), "sliding_attention");
    return rule == LISTED_WINDOWS ||
           layer >= setting_count(reader, json, "max_window_layers", 0, 28);
}

static void read_windows(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    model_sizes *sizes = &config->model.sizes;
    if (reader->status != KEEL_OK || config->kind->windows == OWN_WINDOWS) return;
    for (uint32_t layer = 0; layer < sizes->layers; layer++)
        config->windowed[layer] = has_window(reader, json, config, layer);
    /* No sequence is longer than MAX_CONTEXT, so a longer window changes nothing. */
    if (!memchr(config->windowed, true, sizes->layers) || sizes->window > MAX_CONTEXT)
        sizes->window = 0;
}

static void check_arithmetic(settings_reader *reader, const json_t *json,
                             const checkpoint_config *config) {
    const char *key = config->kind->activation_key ? config->kind->activation_key : "hidden_act";
    slice name = text_of(member(json, key));
    if (member(json, key) && !activation_has_name(config->architecture->activation, name))
        settings_unsupported(reader, "the %s \"%.*s\" is not supported", key, SLICE_SHOWN(name));
    if (setting_flag(reader, json, "use_bidirectional_attention", false) ||
        !setting_flag(reader, json, "is_causal", true))
        settings_unsupported(reader, "attention that is not causal (use_bidirectional_attention, "
                                     "is_causal) is not supported");
    if (json_object_size(member(json, "per_layer_config")) > 0)
        settings_unsupported(reader, "per_layer_config is not supported");
}

static keel_status read_config(settings_reader *reader, const json_t *whole,
                               checkpoint_config *config) {
    const json_t *json = config_text_part(whole);
    *config = (checkpoint_config){0};
    TRY(find_class(reader->path, whole, config, reader->err));
    TRY(check_unquantized(reader->path, whole, reader->err));
    TRY(check_unquantized(reader->path, json, reader->err));
    const checkpoint_class *kind = config->kind;
    checkpoint_model *stated = &config->model;
    *stated = (checkpoint_model){.sizes = kind->sizes, .biases = kind->biases, .query_gain = 1};

    read_sizes(reader, json, &stated->sizes);
    stated->tied = setting_flag(reader, json, "tie_word_embeddings", kind->tied);
    stated->tied = setting_flag(reader, whole, "tie_word_embeddings", stated->tied);
    if (kind->sizes.experts) read_experts(reader, json, &stated->sizes);
    checkpoint_read_settings(reader, json, kind->settings, stated);
    check_arithmetic(reader, json, config);
    check_layer_types(reader, member(json, "layer_types"), config);
    rope_read(reader, json, config);
    read_windows(reader, json, config);
    if (kind->read && reader->status == KEEL_OK) kind->read(reader, json, stated);
    return reader->status;
}

keel_status config_read(const char *folder, json_t **json, checkpoint_config *config,
                        keel_error *err) {
    TRY(folder_read_json(folder, CONFIG_FILE, json, err));
    if (!*json && folder_has(folder, "adapter_config.json"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "merge it into its base model, and convert that",
                    "%s holds a LoRA adapter, not a model", folder);
    if (!*json)
        return FAIL(err, KEEL_ERROR_IO, "give the folder that holds the model's files",
                    "%s has no " CONFIG_FILE, folder);
    folder_path path = folder_join(folder, CONFIG_FILE);
    settings_reader reader = {path.text, err, KEEL_OK};
    keel_status status = read_config(&reader, *json, config);
    if (status != KEEL_OK) {
        json_decref(*json);
        *json = NULL;
    }
    return status;
}

static key_text key_for(const checkpoint_config *config, const char *name) {
    key_text key;
    snprintf(key.text, sizeof key.text, "%s.%s", config->architecture->name, name);
    return key;
}

static void warn_of_other_readers(const checkpoint_config *config, const char *setting) {
    log_line(LOG_WARNING,
             "keel applies this model's %s, but llama.cpp reads no such key for %s, and will give "
             "other results",
             setting, config->architecture->name);
}

static void write_window_flags(const checkpoint_config *config, gguf_writer *writer) {
    const model_sizes *sizes = &config->model.sizes;
    if (!sizes->window || config->kind->windows == OWN_WINDOWS) return;
    if (memchr(config->windowed, false, sizes->layers))
        gguf_add_array(writer, key_for(config, "attention.sliding_window_pattern").text, GGUF_BOOL,
                       config->windowed, sizes->layers);
    if (sizes->window < sizes->context) warn_of_other_readers(config, "sliding_window");
}

static void write_kv_heads_by_layer(const checkpoint_config *config, gguf_writer *writer) {
    int32_t counts[MAX_CHECKPOINT_LAYERS];
    for (uint32_t i = 0; i < config->model.sizes.layers; i++)
        counts[i] = config->model.lacks_attention[i] ? 0 : (int32_t)config->model.sizes.kv_heads;
    gguf_add_array(writer, key_for(config, "attention.head_count_kv").text, GGUF_I32, counts,
                   config->model.sizes.layers);
}

static void write_number(const checkpoint_config *config, const checkpoint_key *key,
                         gguf_writer *writer) {
    if (key->value == 0) return;
    if (key->kind == GGUF_U32)
        gguf_add_u32(writer, key_for(config, key->name).text, (uint32_t)key->value);
    else
        gguf_add_f32(writer, key_for(config, key->name).text, (float)key->value);
}

/* A key of the class's takes the place of the row with its name. The rest of its keys go at the row
 * that has no name. */
static void write_numbers(const checkpoint_config *config, const checkpoint_key *rows, size_t count,
                          gguf_writer *writer) {
    const checkpoint_model *stated = &config->model;
    bool has_row[MAX_OWN_KEYS] = {0};
    for (const checkpoint_key *row = rows; row < rows + count; row++) {
        const checkpoint_key *own = row->name ? checkpoint_find_key(stated, row->name) : NULL;
        if (own) has_row[own - stated->keys] = true;
    }
    for (const checkpoint_key *row = rows; row < rows + count; row++) {
        const checkpoint_key *own = row->name ? checkpoint_find_key(stated, row->name) : NULL;
        write_number(config, own ? own : row, writer);
        for (size_t i = 0; !row->name && i < stated->key_count; i++)
            if (!has_row[i]) write_number(config, &stated->keys[i], writer);
    }
}

uint32_t config_own_count(const checkpoint_config *config, const char *name, uint32_t fallback) {
    const checkpoint_key *key = checkpoint_find_key(&config->model, name);
    return key ? (uint32_t)key->value : fallback;
}

void config_write(const checkpoint_config *config, gguf_writer *writer) {
    const model_sizes *sizes = &config->model.sizes;
    const checkpoint_rope *rope = &config->rope;
    bool is_yarn = rope->scaling == ROPE_YARN, is_scaled = is_yarn || rope->scaling == ROPE_LINEAR;
    bool is_hybrid = config->kind->other_layer_type != NULL;
    const checkpoint_key rows[] = {
        {"block_count", GGUF_U32, sizes->layers},
        {"context_length", GGUF_U32, sizes->context},
        {"embedding_length", GGUF_U32, sizes->width},
        {"feed_forward_length", GGUF_U32, sizes->ffn_width},
        {"vocab_size", GGUF_U32, 0},
        {"attention.head_count", GGUF_U32, sizes->heads},
        {"attention.head_count_kv", GGUF_U32, is_hybrid ? 0 : sizes->kv_heads},
        {"attention.key_length", GGUF_U32, sizes->head_size},
        {"attention.value_length", GGUF_U32, sizes->head_size},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, 0},
        {"attention.sliding_window", GGUF_U32, sizes->window},
        {"attention.sliding_window_pattern", GGUF_U32, 0},
        {"expert_count", GGUF_U32, sizes->experts},
        {"expert_used_count", GGUF_U32, sizes->experts_used},
        {0},
        {"rope.freq_base", GGUF_F32, rope->base},
        {"rope.freq_base_swa", GGUF_F32, config->window_rope_base},
        {"rope.scaling.factor", GGUF_F32, is_scaled ? rope->factor : 0},
        {"rope.scaling.original_context_length", GGUF_U32, is_yarn ? rope->original_context : 0},
        {"rope.scaling.yarn_beta_fast", GGUF_F32, rope->beta_fast},
        {"rope.scaling.yarn_beta_slow", GGUF_F32, rope->beta_slow},
        {"rope.scaling.yarn_ext_factor", GGUF_F32, rope->extrapolation},
        {"rope.scaling.attn_factor", GGUF_F32,
         rope->attention_gain != 1 ? rope->attention_gain : 0},
    };
    gguf_add_string(writer, "general.architecture", slice_of(config->architecture->name));
    gguf_add_string(writer, "general.type", slice_of("model"));
    write_numbers(config, rows, COUNT_OF(rows), writer);
    if (is_scaled)
        gguf_add_string(writer, key_for(config, "rope.scaling.type").text,
                        slice_of(is_yarn ? "yarn" : "linear"));
    write_window_flags(config, writer);
    if (is_hybrid) write_kv_heads_by_layer(config, writer);
    if (rope->beta_fast != 0 || rope->beta_slow != 0 || rope->extrapolation != 0)
        warn_of_other_readers(config, "YaRN settings");
}
