/* minimaxmusic.cpp keeps diffusers' settings in each file's keys, and audio.cpp in JSON files. */
#include "music/minimax/config.h"

#include <stdio.h>

#include "model/config.h"
#include "music/vocabulary.h"
#include "text/json_values.h"

enum { MAX_RATE = 384000 };

const music_part minimax_parts[MINIMAX_PARTS] = {
    {"language model", "lm_model", "mm3-lm", "language_model", "language_model_q4_0.gguf", "lm"},
    {"depth decoder", "depth_model", "mm3-depth", "rvq_depth_decoder",
     "rvq_depth_decoder_q8_0.gguf", "depth"},
    {"condition encoder", "cond_model", "mm3-cond", "condition_encoder", "condition_encoder.gguf",
     "cond"},
    {"flow transformer", "dit_model", "mm3-dit", "transformer", "transformer_q4_0.gguf", "dit"},
    {"vocoder", "vae_model", "mm3-vae", "vocoder", "vocoder.gguf", "vae"},
};

static bool has_own_keys(const music_job *job, minimax_part part) {
    slice name;
    keel_error ignored;
    return gguf_get_string(job->files[part], "general.architecture", &name, &ignored) == KEEL_OK &&
           slice_is(name, minimax_parts[part].architecture);
}

/* The whole numbers among the keys "ARCHITECTURE.NAME", by NAME. */
static json_t *numbers_in(const gguf_file *file, const char *architecture) {
    tensor_name prefix = name_with(architecture, ".");
    size_t skipped = strlen(prefix.text);
    json_t *object = json_object();
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        if (!slice_starts_with(value->key, slice_of(prefix.text)) || value->is_array ||
            value->kind == GGUF_STRING)
            continue;
        tensor_name name;
        snprintf(name.text, sizeof name.text, "%.*s",
                 (int)MIN(value->key.size - skipped, sizeof name.text - 1),
                 value->key.data + skipped);
        make_printable(name.text);
        json_t *number = json_real(gguf_number_at(value, 0));
        if (number) object = with_field(object, name.text, number);
    }
    return object;
}

static keel_status read_json(const music_job *job, minimax_part part, json_t **config,
                             keel_error *err) {
    if (!has_own_keys(job, part)) {
        tensor_name name = name_with(name_with("config/", minimax_parts[part].stem).text, ".json");
        return music_read_json(job, name.text, config, err);
    }
    if (part == MINIMAX_LANGUAGE)
        return music_read_json_key(job->files[part], "mm3.config_json", config, err);
    *config = numbers_in(job->files[part], minimax_parts[part].architecture);
    return *config ? KEEL_OK : FAIL_MEMORY(err, "the model's settings");
}

static void read_depth(fields *f, void *into) {
    depth_config *config = into;
    config->width = field_size(f, "hidden_size", MAX_WIDTH);
    config->layers = field_size(f, "num_layers", MAX_LAYERS);
    config->heads = field_size(f, "num_attention_heads", MAX_HEADS);
    config->codebooks = field_size(f, "num_codebooks", MAX_CODEBOOKS);
    config->codes = field_size(f, "audio_vocab_size", INT16_MAX);
    if (config->codebooks < 2) field_refuse(f, "num_codebooks", "two or more");
    if (config->width % config->heads || config->width / config->heads > MAX_HEAD_SIZE)
        field_refuse(f, "num_attention_heads", "a divisor of hidden_size");
}

static void read_condition(fields *f, void *into) {
    condition_config *config = into;
    config->input_rate = field_size(f, "input_sampling_rate", MAX_RATE);
    config->input_hop = field_size(f, "input_hop_length", MAX_RATE);
    config->output_rate = field_size(f, "output_sampling_rate", MAX_RATE);
    config->output_hop = field_size(f, "output_hop_length", MAX_RATE);
}

static void read_flow(fields *f, void *into) {
    flow_config *config = into;
    config->channels = field_size(f, "in_channels", INT16_MAX);
    config->condition_width = field_size(f, "condition_dim", INT16_MAX);
    config->layers = field_size(f, "num_layers", MAX_LAYERS);
    config->heads = field_size(f, "num_attention_heads", MAX_HEADS);
    config->head_size = field_size(f, "attention_head_dim", MAX_HEAD_SIZE);
    config->rotated = field_size(f, "rotary_dim", (uint32_t)config->head_size);
    config->time_features = field_size(f, "fourier_embedding_dim", INT16_MAX);
    if (config->time_features % 2) field_refuse(f, "fourier_embedding_dim", "an even number");
}

static void read_vocoder(fields *f, void *sample_rate) {
    *(size_t *)sample_rate = field_size(f, "sampling_rate", MAX_RATE);
}

static keel_status read_part(const music_job *job, minimax_part part, config_reader *read,
                             void *into, keel_error *err) {
    if (!job->files[part]) return KEEL_OK;
    json_t *json;
    TRY(read_json(job, part, &json, err));
    return music_read_config(job->files[part], json, read, into, err);
}

keel_status minimax_config_read(const music_job *job, minimax_config *config, keel_error *err) {
    TRY(read_part(job, MINIMAX_DEPTH, read_depth, &config->depth, err));
    TRY(read_part(job, MINIMAX_CONDITION, read_condition, &config->condition, err));
    TRY(read_part(job, MINIMAX_FLOW, read_flow, &config->flow, err));
    return read_part(job, MINIMAX_VOCODER, read_vocoder, &config->sample_rate, err);
}

keel_status minimax_language_config(const music_job *job, json_t **config, keel_error *err) {
    return read_json(job, MINIMAX_LANGUAGE, config, err);
}

keel_status minimax_vocabulary(const music_job *job, tokenizer **tok, keel_error *err) {
    if (has_own_keys(job, MINIMAX_LANGUAGE))
        return vocabulary_from_gguf(job->files[MINIMAX_LANGUAGE], tok, err);
    const char *name = "tokenizer/tokenizer.json";
    json_t *json;
    TRY(music_read_json(job, name, &json, err));
    keel_status status = vocabulary_from_json(json, tok, err);
    json_decref(json);
    if (status != KEEL_OK) error_prefix(err, "%s in %s", name, job->order->folder);
    return status;
}
