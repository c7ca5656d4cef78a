#include "hub/convert/config.h"

#include <math.h>
#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "hub/convert/lfm2.h"
#include "hub/convert/rope.h"
#include "model/tensor_table.h"

enum { MAX_VOCABULARY = 1 << 22, GEMMA3_PERIOD = 6, GEMMA3_27B_LAYERS = 62 };

#define GEMMA3_DEFAULTS {262208, 2304, 9216, 26, 8, 4, 256, 131072, 4096, 0, 0}, 1e6, 1e-6

/* clang-format off */
static const model_class classes[] = {
    /* vocabulary, width, ffn, layers, heads, kv heads, head, context, window, experts, used */
    {"llama", "LlamaForCausalLM", "llama", FAMILY_LLAMA,
     {32000, 4096, 11008, 32, 32, 0, 0, 2048, 0, 0, 0}, 1e4, 1e-6},
    {"mistral", "MistralForCausalLM", "llama", FAMILY_LLAMA,
     {32000, 4096, 14336, 32, 32, 8, 0, 131072, 4096, 0, 0}, 1e4, 1e-6},
    {"mixtral", "MixtralForCausalLM", "llama", FAMILY_LLAMA,
     {32000, 4096, 14336, 32, 32, 8, 0, 131072, 0, 8, 2}, 1e6, 1e-5},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", FAMILY_QWEN2,
     {151936, 4096, 22016, 32, 32, 32, 0, 32768, 4096, 0, 0}, 1e4, 1e-6},
    {"qwen3", "Qwen3ForCausalLM", "qwen3", FAMILY_QWEN3,
     {151936, 4096, 22016, 32, 32, 32, 128, 32768, 4096, 0, 0}, 1e4, 1e-6},
    {"qwen3_moe", "Qwen3MoeForCausalLM", "qwen3moe", FAMILY_QWEN3,
     {151936, 2048, 6144, 24, 32, 4, 0, 32768, 4096, 128, 8}, 1e4, 1e-6},
    {"gemma3_text", "Gemma3ForCausalLM", "gemma3", FAMILY_GEMMA3, GEMMA3_DEFAULTS},
    {"gemma3", "Gemma3ForConditionalGeneration", "gemma3", FAMILY_GEMMA3, GEMMA3_DEFAULTS},
    {"lfm2", "Lfm2ForCausalLM", "lfm2", FAMILY_LFM2,
     {65536, 2560, 12288, 32, 32, 8, 0, 128000, 0, 0, 0}, 1e6, 1e-5},
};
/* clang-format on */

const json_t *config_text_part(const json_t *json) {
    const json_t *text = member(json, "text_config");
    return json_is_object(text) ? text : json;
}

/* The class decides where it is given: a classifier, or custom code, may share a model_type. */
static keel_status find_class(const char *path, const json_t *json, const model_class **found,
                              keel_error *err) {
    slice name = text_of(json_array_get(member(json, "architectures"), 0));
    bool by_class = name.size > 0;
    if (!by_class) name = text_of(member(json, "model_type"));
    strbuf known = {0};
    for (*found = classes; *found < classes + COUNT_OF(classes); ++*found)
        if (strcasecmp(name.data, by_class ? (*found)->class_name : (*found)->model_type) == 0)
            return KEEL_OK;
    if (name.size == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, "give the folder of a transformers language model",
                    "%s has neither architectures nor model_type", path);
    error_set(err, KEEL_ERROR_UNSUPPORTED, "", "%s: unsupported architecture %.*s", path,
              SLICE_SHOWN(name));
    for (size_t i = 0; i < COUNT_OF(classes); i++)
        strbuf_printf(&known, "%s%s", i ? ", " : "", classes[i].class_name);
    error_remedy(err, "choose a model of a class that keel converts: %s", strbuf_string(&known));
    strbuf_free(&known);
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

static void read_experts(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    model_sizes *sizes = &config->sizes;
    sizes->experts = setting_count(reader, json, "num_experts", 1, sizes->experts);
    sizes->experts = setting_count(reader, json, "num_local_experts", 1, sizes->experts);
    sizes->experts_used =
        setting_count(reader, json, "num_experts_per_tok", 1, sizes->experts_used);
    if (sizes->experts_used > sizes->experts)
        settings_invalid(reader, "num_experts_per_tok is %u, but there are only %u experts",
                         sizes->experts_used, sizes->experts);
    config->expert_width = sizes->ffn_width;
    if (config->kind->family != FAMILY_QWEN3) return;
    config->expert_width = setting_count(reader, json, "moe_intermediate_size", 1, 768);
    if (!setting_flag(reader, json, "norm_topk_prob", false))
        settings_unsupported(reader, "norm_topk_prob must be true for a GGUF");
    if (setting_count(reader, json, "decoder_sparse_step", 1, 1) != 1 ||
        json_array_size(member(json, "mlp_only_layers")) > 0)
        settings_unsupported(reader, "layers without experts (decoder_sparse_step, "
                                     "mlp_only_layers) are not supported");
}

/* Gives the index of the first layer of `wanted` type, or the number of layers. */
static uint32_t first_layer_of_type(const json_t *types, const char *wanted) {
    uint32_t layer = 0;
    while (layer < json_array_size(types) &&
           !slice_is(text_of(json_array_get(types, layer)), wanted))
        layer++;
    return layer;
}

static void check_layer_types(settings_reader *reader, const json_t *types,
                              const checkpoint_config *config) {
    uint32_t layers = config->sizes.layers;
    const char *other = config->kind->family == FAMILY_LFM2 ? "conv" : "sliding_attention";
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
    const model_class *kind = config->kind;
    bool is_qwen = kind->family != FAMILY_LLAMA;
    if (strcmp(kind->model_type, "llama") == 0) return false;
    if (is_qwen && !setting_flag(reader, json, "use_sliding_window", false)) return false;
    if (config->sizes.experts) return true;
    if (types) return slice_is(text_of(json_array_get(types, layer)), "sliding_attention");
    return !is_qwen || layer >= setting_count(reader, json, "max_window_layers", 0, 28);
}

static void read_windows(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    model_sizes *sizes = &config->sizes;
    if (reader->status != KEEL_OK) return;
    for (uint32_t layer = 0; layer < sizes->layers; layer++)
        config->windowed[layer] = has_window(reader, json, config, layer);
    /* No sequence is longer than MAX_CONTEXT, so a longer window changes nothing. */
    if (!memchr(config->windowed, true, sizes->layers) || sizes->window > MAX_CONTEXT)
        sizes->window = 0;
}

static void read_window_period(settings_reader *reader, const json_t *json,
                               checkpoint_config *config) {
    const json_t *types = member(json, "layer_types");
    uint32_t period = setting_count(reader, json, "sliding_window_pattern", 1, GEMMA3_PERIOD);
    if (types) period = first_layer_of_type(types, "full_attention") + 1;
    if (period > config->sizes.layers) period = MAX(period, GEMMA3_PERIOD);
    for (size_t i = 0; i < json_array_size(types); i++)
        if (slice_is(text_of(json_array_get(types, i)), "full_attention") !=
            ((i + 1) % period == 0))
            settings_unsupported(reader, "layer_types must repeat one run of sliding_attention "
                                         "layers that ends in a full_attention layer");
    if (period == 1) config->sizes.window = 0;
    if (period > 1 && !config->sizes.window)
        settings_invalid(reader, "there are sliding_attention layers, but no sliding_window");
    config->window_period = period;
}

static void read_gemma3(settings_reader *reader, const json_t *json, checkpoint_config *config) {
    const model_sizes *sizes = &config->sizes;
    read_window_period(reader, json, config);
    config->logit_cap = setting_positive(reader, json, "final_logit_softcapping", 0);
    if (member(json, "attn_logit_softcapping"))
        settings_unsupported(reader, "attn_logit_softcapping is not supported");
    uint32_t assumed =
        sizes->layers == GEMMA3_27B_LAYERS ? sizes->width / sizes->heads : sizes->head_size;
    config->query_gain =
        sqrt(assumed / setting_positive(reader, json, "query_pre_attn_scalar", 256));
}

static void check_arithmetic(settings_reader *reader, const json_t *json, model_family family) {
    bool is_gemma = family == FAMILY_GEMMA3;
    const char *key = is_gemma ? "hidden_activation" : "hidden_act";
    slice name = text_of(member(json, key));
    bool is_usual = is_gemma ? slice_is(name, "gelu_pytorch_tanh") || slice_is(name, "gelu_new")
                             : slice_is(name, "silu") || slice_is(name, "swish");
    if (member(json, key) && !is_usual)
        settings_unsupported(reader, "the %s \"%.*s\" is not supported", key, SLICE_SHOWN(name));
    if (setting_flag(reader, json, "use_bidirectional_attention", false) ||
        !setting_flag(reader, json, "is_causal", true))
        settings_unsupported(reader, "attention that is not causal (use_bidirectional_attention, "
                                     "is_causal) is not supported");
    if (json_object_size(member(json, "per_layer_config")) > 0)
        settings_unsupported(reader, "per_layer_config is not supported");
    if ((is_gemma || family == FAMILY_QWEN3) && setting_flag(reader, json, "attention_bias", false))
        settings_unsupported(reader, "attention_bias is not supported for this architecture");
}

static keel_status read_config(settings_reader *reader, const json_t *whole,
                               checkpoint_config *config) {
    const json_t *json = config_text_part(whole);
    const model_class *kind;
    TRY(find_class(reader->path.text, whole, &kind, reader->err));
    TRY(check_unquantized(reader->path.text, whole, reader->err));
    TRY(check_unquantized(reader->path.text, json, reader->err));
    *config = (checkpoint_config){.kind = kind, .sizes = kind->sizes};
    bool is_gemma = kind->family == FAMILY_GEMMA3;

    read_sizes(reader, json, &config->sizes);
    config->epsilon = setting_positive(reader, json, "rms_norm_eps", kind->epsilon);
    config->tied =
        setting_flag(reader, json, "tie_word_embeddings", is_gemma || kind->family == FAMILY_LFM2);
    config->tied = setting_flag(reader, whole, "tie_word_embeddings", config->tied);
    if (strcmp(kind->model_type, "llama") == 0) {
        if (setting_flag(reader, json, "attention_bias", false))
            config->biases = QKV_BIAS | OUTPUT_BIAS;
        if (setting_flag(reader, json, "mlp_bias", false)) config->biases |= FFN_BIAS;
    }
    if (kind->family == FAMILY_QWEN2) config->biases = QKV_BIAS;
    if (kind->sizes.experts) read_experts(reader, json, config);
    check_arithmetic(reader, json, kind->family);
    check_layer_types(reader, member(json, "layer_types"), config);
    rope_read(reader, json, config);
    if (is_gemma)
        read_gemma3(reader, json, config);
    else if (kind->family == FAMILY_LFM2)
        lfm2_read(reader, json, config);
    else
        read_windows(reader, json, config);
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
    settings_reader reader = {folder_join(folder, CONFIG_FILE), err, KEEL_OK};
    keel_status status = read_config(&reader, *json, config);
    if (status != KEEL_OK) {
        json_decref(*json);
        *json = NULL;
    }
    return status;
}

static key_text key_for(const checkpoint_config *config, const char *name) {
    key_text key;
    snprintf(key.text, sizeof key.text, "%s.%s", config->kind->architecture, name);
    return key;
}

static void warn_of_other_readers(const checkpoint_config *config, const char *setting) {
    log_line(LOG_WARNING,
             "keel applies this model's %s, but llama.cpp reads no such key for %s, and will give "
             "other results",
             setting, config->kind->architecture);
}

static void write_window_flags(const checkpoint_config *config, gguf_writer *writer) {
    const model_sizes *sizes = &config->sizes;
    if (!sizes->window || config->window_period) return;
    if (memchr(config->windowed, false, sizes->layers))
        gguf_add_array(writer, key_for(config, "attention.sliding_window_pattern").text, GGUF_BOOL,
                       config->windowed, sizes->layers);
    if (sizes->window < sizes->context) warn_of_other_readers(config, "sliding_window");
}

static void write_kv_heads_by_layer(const checkpoint_config *config, gguf_writer *writer) {
    int32_t counts[MAX_CHECKPOINT_LAYERS];
    for (uint32_t i = 0; i < config->sizes.layers; i++)
        counts[i] = config->convolves[i] ? 0 : (int32_t)config->sizes.kv_heads;
    gguf_add_array(writer, key_for(config, "attention.head_count_kv").text, GGUF_I32, counts,
                   config->sizes.layers);
}

void config_write(const checkpoint_config *config, gguf_writer *writer) {
    const model_sizes *sizes = &config->sizes;
    const checkpoint_rope *rope = &config->rope;
    bool is_llama = config->kind->family == FAMILY_LLAMA, is_yarn = rope->scaling == ROPE_YARN;
    bool is_scaled = is_yarn || rope->scaling == ROPE_LINEAR;
    bool has_own_period = sizes->window && config->window_period != GEMMA3_PERIOD;
    /* A key whose value is 0 is left out. */
    const struct {
        const char *name;
        gguf_kind kind;
        double value;
    } keys[] = {
        {"block_count", GGUF_U32, sizes->layers},
        {"context_length", GGUF_U32, sizes->context},
        {"embedding_length", GGUF_U32, sizes->width},
        {"feed_forward_length", GGUF_U32, sizes->ffn_width},
        {"vocab_size", GGUF_U32, is_llama ? sizes->vocabulary : 0},
        {"attention.head_count", GGUF_U32, sizes->heads},
        {"attention.head_count_kv", GGUF_U32, config->conv_taps ? 0 : sizes->kv_heads},
        {"attention.key_length", GGUF_U32, sizes->head_size},
        {"attention.value_length", GGUF_U32, sizes->head_size},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, config->epsilon},
        {"attention.sliding_window", GGUF_U32, sizes->window},
        {"attention.sliding_window_pattern", GGUF_U32, has_own_period ? config->window_period : 0},
        {"expert_count", GGUF_U32, sizes->experts},
        {"expert_used_count", GGUF_U32, sizes->experts_used},
        {"expert_feed_forward_length", GGUF_U32, is_llama ? 0 : config->expert_width},
        {"final_logit_softcapping", GGUF_F32, config->logit_cap},
        {"shortconv.l_cache", GGUF_U32, config->conv_taps},
        {"rope.dimension_count", GGUF_U32, is_llama ? sizes->head_size : 0},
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
    gguf_add_string(writer, "general.architecture", slice_of(config->kind->architecture));
    gguf_add_string(writer, "general.type", slice_of("model"));
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (keys[i].value == 0) continue;
        key_text key = key_for(config, keys[i].name);
        if (keys[i].kind == GGUF_U32)
            gguf_add_u32(writer, key.text, (uint32_t)keys[i].value);
        else
            gguf_add_f32(writer, key.text, (float)keys[i].value);
    }
    if (is_scaled)
        gguf_add_string(writer, key_for(config, "rope.scaling.type").text,
                        slice_of(is_yarn ? "yarn" : "linear"));
    write_window_flags(config, writer);
    if (config->conv_taps) write_kv_heads_by_layer(config, writer);
    if (rope->beta_fast != 0 || rope->beta_slow != 0 || rope->extrapolation != 0)
        warn_of_other_readers(config, "YaRN settings");
}
