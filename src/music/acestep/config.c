#include "music/acestep/config.h"

#include "base/alloc.h"
#include "music/acestep/brief.h"

#define SILENCE "silence_latent"

static void read_windows(fields *f, ace_config *config) {
    config->window = (size_t)field_integer(f, "sliding_window", 1, 1 << 20, 0);
    bool used = field_flag(f, "use_sliding_window", true) && config->window;
    const json_t *types = field_of_type(f, "layer_types", JSON_ARRAY);
    for (size_t i = 0; used && i < ACE_MAX_LAYERS; i++) {
        const json_t *type = json_array_get(types, i);
        config->windowed[i] = type ? json_string_is(type, "sliding_attention") : i % 2 == 0;
    }
}

static void read_levels(fields *f, ace_config *config) {
    const json_t *levels = field_of_type(f, "fsq_input_levels", JSON_ARRAY);
    size_t codes = 1;
    while (codes < ACE_CODEBOOK && config->level_count < ACE_MAX_LEVELS) {
        json_int_t level = json_integer_value(json_array_get(levels, config->level_count));
        if (level < 2 || level > ACE_CODEBOOK) break;
        codes *= config->levels[config->level_count++] = (size_t)level;
    }
    if (codes != ACE_CODEBOOK || config->level_count != json_array_size(levels))
        field_refuse(f, "fsq_input_levels", "levels that make 64000 codes");
}

static void read_fields(fields *f, void *into) {
    ace_config *config = into;
    config->layers = field_size(f, "num_hidden_layers", ACE_MAX_LAYERS);
    config->lyric_layers = field_size(f, "num_lyric_encoder_hidden_layers", ACE_MAX_LAYERS);
    config->timbre_layers = field_size(f, "num_timbre_encoder_hidden_layers", ACE_MAX_LAYERS);
    config->detokenizer_layers =
        field_size(f, "num_attention_pooler_hidden_layers", ACE_MAX_LAYERS);
    config->channels = field_size(f, "audio_acoustic_hidden_dim", 1024);
    config->patch = field_size(f, "patch_size", 16);
    config->frames_per_code = (size_t)field_integer(f, "pool_window_size", 1, PAGE_TOKENS, 5);
    config->epsilon = (float)field_number(f, "rms_norm_eps", 0, 1, 1e-6);
    config->rope_base = (float)field_number(f, "rope_theta", 1, 1e12, 1e6);
    config->is_turbo = field_flag(f, "is_turbo", false) ||
                       json_string_is(field_value(f, "model_version"), "turbo");
    config->is_xl = field_value(f, "encoder_hidden_size") != NULL;
    read_windows(f, config);
    read_levels(f, config);
}

keel_status ace_config_read(const gguf_file *file, ace_config *config, keel_error *err) {
    *config = (ace_config){.file = file};
    json_t *object;
    TRY(music_read_json_key(file, "acestep.config_json", &object, err));
    TRY(music_read_config(file, object, read_fields, config, err));
    const gguf_tensor *silence;
    TRY(tensor_get(file, SILENCE, &silence, err));
    config->silence_frames = MAX(silence->dims[1], ACE_TIMBRE_FRAMES + 1);
    return tensor_get_shaped(file, SILENCE, SHAPE(config->silence_frames, config->channels),
                             &silence, err);
}

keel_status ace_fill_silence(const ace_config *config, size_t first, size_t count, float *frames,
                             keel_error *err) {
    if (!count) return KEEL_OK;
    float *silence;
    size_t channels = config->channels, period = config->silence_frames * channels;
    TRY(tensor_read_floats(config->file, SILENCE, SHAPE(config->silence_frames, channels), &silence,
                           err));
    for (size_t i = 0; i < count * channels; i++)
        frames[i] = silence[(first * channels + i) % period];
    mem_free(silence);
    return KEEL_OK;
}

static void read_sample_rate(fields *f, void *rate) {
    *(uint32_t *)rate = (uint32_t)field_integer(f, "sampling_rate", 1, 384000, 48000);
}

keel_status ace_read_sample_rate(const gguf_file *vae, uint32_t *rate, keel_error *err) {
    json_t *object;
    TRY(music_read_json_key(vae, "acestep.config_json", &object, err));
    return music_read_config(vae, object, read_sample_rate, rate, err);
}

keel_status ace_check_vae(const ace_config *config, const gguf_file *vae, size_t channels,
                          size_t frame_samples, keel_error *err) {
    uint32_t rate;
    TRY(ace_read_sample_rate(vae, &rate, err));
    TRY(music_check_match(vae, "channels", channels, config->channels, err));
    return music_check_match(vae, "samples for a second of latents",
                             frame_samples * ACE_CODES_PER_SECOND * config->frames_per_code, rate,
                             err);
}

keel_status ace_plan_stage(const music_job *job, const char *stage, runner *run,
                           uint64_t host_floats, keel_error *err) {
    memory_room room = music_room(job, host_floats * sizeof(float));
    TRY(runner_place(run, &room, err));
    music_report_plan(stage, &room);
    return KEEL_OK;
}

kv_store ace_store_for(network *net, const char *stem, const token_layout *layout) {
    tensor_name keys = name_with(stem, ".k_proj.weight");
    size_t head_size = network_side(net, name_with(stem, ".k_norm.weight").text, 0);
    size_t heads = network_side(net, keys.text, 1) / MAX(head_size, 1);
    const gguf_tensor *weights = gguf_find_tensor(net->file, network_name(net, keys.text).text);
    tensor_type type = weights && weights->type == TYPE_F32 ? TYPE_F32 : TYPE_F16;
    return kv_store_create(net, layout, type, heads, head_size);
}

qwen_settings ace_stack_settings(network *net, const ace_config *config,
                                 const token_layout *layout) {
    qwen_settings settings = {.store = ace_store_for(net, "layers.0.self_attn", layout),
                              .epsilon = config->epsilon};
    settings.rope_table =
        layer_rope_table(net, layout->positions, settings.store.head_size, config->rope_base);
    return settings;
}

attention_view ace_layer_view(const ace_config *config, size_t layer) {
    return (attention_view){.window = config->windowed[layer] ? config->window + 1 : 0};
}

value_id ace_encoder_stack(network *net, const ace_config *config, size_t layers,
                           const token_layout *layout, value_id x) {
    tensor_name scope = net->scope;
    qwen_settings settings = ace_stack_settings(net, config, layout);
    for (size_t i = 0; i < layers; i++) {
        network_scope(net, "%slayers.%zu.", scope.text, i);
        settings.view = ace_layer_view(config, i);
        x = qwen_block(net, x, &settings);
        net->b.layer++;
    }
    network_scope(net, "%slayers.%zu.", scope.text, layers);
    refuse_extra_layer(net, "input_layernorm.weight");
    net->scope = scope;
    return layer_rms_norm(net, "norm", x, network_cols(net, x), config->epsilon);
}
