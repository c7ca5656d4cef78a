#include "hub/convert/config.h"

#include <strings.h>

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
    for (size_t i = 0; (config->architecture = architecture_at(i)); i++) {
        for (const checkpoint_class *kind = config->architecture->classes; kind->name; kind++) {
            config->kind = kind;
            if (strcasecmp(name.data, by_class ? kind->name : kind->model_type) == 0)
                return KEEL_OK;
        }
    }
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, architectures_remedy().text,
                "%s: unsupported architecture %.*s", path, SLICE_SHOWN(name));
}

static keel_status check_unquantized(const char *path, const json_t *json,
                                     const checkpoint_class *kind, keel_error *err) {
    const json_t *settings = member(json, "quantization_config");
    if (!settings) settings = member(json, "quantization");
    if (!settings) return KEEL_OK;
    slice method = text_of(member(settings, "quant_method"));
    if (kind->takes_mxfp4 && slice_is(method, "mxfp4")) return KEEL_OK;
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

    if (sizes->layers > MAX_LAYERS) {
        settings_invalid(reader, "num_hidden_layers is over the limit of %d", MAX_LAYERS);
        sizes->layers = MAX_LAYERS;
    }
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
    sizes->experts = setting_count(reader, json, "n_routed_experts", 1, sizes->experts);
    sizes->experts_used =
        setting_count(reader, json, "num_experts_per_tok", 1, sizes->experts_used);
    if (sizes->experts_used > sizes->experts)
        settings_invalid(reader, "num_experts_per_tok is %u, but there are only %u experts",
                         sizes->experts_used, sizes->experts);
}

static void check_layer_types(settings_reader *reader, const json_t *types,
                              const checkpoint_config *config) {
    uint32_t layers = config->model.sizes.layers;
    const char *const *others = config->kind->other_layer_types;
    if (types && json_array_size(types) != layers)
        settings_invalid(reader, "layer_types must list each of the %u layers", layers);
    for (size_t i = 0; i < json_array_size(types); i++) {
        slice type = text_of(json_array_get(types, i));
        bool is_known =
            slice_is(type, "full_attention") || (!others[0] && slice_is(type, "sliding_attention"));
        for (size_t j = 0; j < COUNT_OF(config->kind->other_layer_types) && others[j]; j++)
            is_known = is_known || slice_is(type, others[j]);
        if (!is_known)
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

/* "vision" leaves text causal. */
static bool is_causal(settings_reader *reader, const json_t *json) {
    const char *both_ways = "use_bidirectional_attention";
    return !member_is(json, both_ways, "all") &&
           (member_is(json, both_ways, "vision") ||
            !setting_flag(reader, json, both_ways, false)) &&
           setting_flag(reader, json, "is_causal", true);
}

static void check_arithmetic(settings_reader *reader, const json_t *json,
                             const checkpoint_config *config) {
    const char *key = config->kind->activation_key ? config->kind->activation_key : "hidden_act";
    slice name = text_of(member(json, key));
    const char *own = config->kind->activation_name;
    if (member(json, key) &&
        !(own ? slice_is(name, own) : activation_has_name(config->architecture->activation, name)))
        settings_unsupported(reader, "the %s \"%.*s\" is not supported", key, SLICE_SHOWN(name));
    if (!config->architecture->is_encoder && !is_causal(reader, json))
        settings_unsupported(reader, "attention that is not causal (use_bidirectional_attention, "
                                     "is_causal) is not supported");
    if (!config->kind->reads_layer_settings &&
        json_object_size(member(json, "per_layer_config")) > 0)
        settings_unsupported(reader, "per_layer_config is not supported");
}

static keel_status read_config(settings_reader *reader, const json_t *whole,
                               checkpoint_config *config) {
    const json_t *json = config_text_part(whole);
    *config = (checkpoint_config){0};
    TRY(find_class(reader->path, whole, config, reader->err));
    TRY(check_unquantized(reader->path, whole, config->kind, reader->err));
    TRY(check_unquantized(reader->path, json, config->kind, reader->err));
    const checkpoint_class *kind = config->kind;
    checkpoint_model *stated = &config->model;
    *stated = (checkpoint_model){
        .whole = whole, .sizes = kind->sizes, .biases = kind->biases, .query_gain = 1};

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
    if (stated->architecture) config->architecture = stated->architecture;
    if (stated->mtp_layers > MAX_LAYERS - stated->sizes.layers)
        settings_invalid(reader, "the MTP layers bring the layers over the limit of %d",
                         MAX_LAYERS);
    if (stated->rope.is_unrounded)
        settings_unsupported(reader, "YaRN's truncate must be true for a GGUF");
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
