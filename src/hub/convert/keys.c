/* Writes what config.json says as a GGUF's keys. */
#include <stdio.h>

#include "base/log.h"
#include "hub/convert/config.h"
#include "model/architectures.h"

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

static void write_array(const checkpoint_config *config, const checkpoint_array *array,
                        gguf_writer *writer) {
    size_t count = array->count;
    if (!count) count = config->model.sizes.layers + config->model.mtp_layers;
    size_t size = array->kind == GGUF_BOOL                             ? 1
                  : array->kind == GGUF_U64 || array->kind == GGUF_I64 ? 8
                                                                       : 4;
    uint8_t items[sizeof array->items];
    /* GGUF, like every host that keel runs on, has the low bytes first. */
    for (size_t i = 0; i < count; i++) memcpy(items + i * size, &array->items[i], size);
    gguf_add_array(writer, key_for(config, array->name).text, array->kind, items, count);
}

static void write_number(const checkpoint_config *config, const checkpoint_key *key,
                         gguf_writer *writer) {
    for (size_t i = 0; i < config->model.array_count; i++)
        if (strcmp(config->model.arrays[i].name, key->name) == 0) return;
    key_text name = key_for(config, key->name);
    if (key->kind == GGUF_U32)
        gguf_add_u32(writer, name.text, (uint32_t)key->value);
    else if (key->kind == GGUF_BOOL)
        gguf_add_bool(writer, name.text, key->value != 0);
    else
        gguf_add_f32(writer, name.text, (float)key->value);
}

/* A key of the class's takes the place of the row with its name. The rest of its keys go at the row
 * that has no name. A row that is zero is left out. */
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
        if (own || row->value != 0) write_number(config, own ? own : row, writer);
        for (size_t i = 0; !row->name && i < stated->key_count; i++)
            if (!has_row[i]) write_number(config, &stated->keys[i], writer);
    }
}

void config_write(const checkpoint_config *config, gguf_writer *writer) {
    const model_sizes *sizes = &config->model.sizes;
    const checkpoint_rope *rope = &config->model.rope;
    bool is_yarn = rope->scaling == ROPE_YARN, is_scaled = is_yarn || rope->scaling == ROPE_LINEAR;
    bool is_partial = config->kind->rotated_share != 0 && rope->scaling != ROPE_PROPORTIONAL;
    const checkpoint_key rows[] = {
        {"block_count", GGUF_U32, sizes->layers + config->model.mtp_layers},
        {"nextn_predict_layers", GGUF_U32, config->model.mtp_layers},
        {"context_length", GGUF_U32, sizes->context},
        {"embedding_length", GGUF_U32, sizes->width},
        {"feed_forward_length", GGUF_U32, sizes->ffn_width},
        {"vocab_size", GGUF_U32, 0},
        {"attention.head_count", GGUF_U32, sizes->heads},
        {"attention.head_count_kv", GGUF_U32, sizes->kv_heads},
        {"attention.key_length", GGUF_U32, sizes->head_size},
        {"attention.value_length", GGUF_U32, sizes->head_size},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, 0},
        {"attention.sliding_window", GGUF_U32, sizes->window},
        {"attention.sliding_window_pattern", GGUF_U32, 0},
        {"expert_count", GGUF_U32, sizes->experts},
        {"expert_used_count", GGUF_U32, sizes->experts_used},
        {0},
        {"rope.dimension_count", GGUF_U32, is_partial ? sizes->head_size * rope->rotated_share : 0},
        {"rope.freq_base", GGUF_F32, rope->base},
        {"rope.freq_base_swa", GGUF_F32, config->window_rope_base},
        {"rope.scaling.factor", GGUF_F32, is_scaled ? rope->factor : 0},
        {"rope.scaling.original_context_length", GGUF_U32,
         is_yarn || rope->scaling == ROPE_LONG ? rope->original_context : 0},
        {"rope.scaling.yarn_beta_fast", GGUF_F32, rope->beta_fast},
        {"rope.scaling.yarn_beta_slow", GGUF_F32, rope->beta_slow},
        {"rope.scaling.yarn_ext_factor", GGUF_F32, rope->extrapolation},
        {"rope.scaling.attn_factor", GGUF_F32,
         (float)rope->attention_gain != 1 ? rope->attention_gain : 0},
    };
    gguf_add_string(writer, "general.architecture", slice_of(config->architecture->name));
    gguf_add_string(writer, "general.type", slice_of("model"));
    write_numbers(config, rows, COUNT_OF(rows), writer);
    if (is_scaled)
        gguf_add_string(writer, key_for(config, "rope.scaling.type").text,
                        slice_of(is_yarn ? "yarn" : "linear"));
    write_window_flags(config, writer);
    for (size_t i = 0; i < config->model.array_count; i++)
        write_array(config, &config->model.arrays[i], writer);
    if (rope->beta_fast != 0 || rope->beta_slow != 0 || rope->extrapolation != 0)
        warn_of_other_readers(config, "YaRN settings");
}

keel_status config_read_back(const checkpoint_config *config, const gguf_writer *writer,
                             model_config *loaded, keel_error *err) {
    gguf_file *keys;
    TRY(gguf_writer_read_keys(writer, "the GGUF that " CONFIG_FILE " describes", &keys, err));
    keel_status status = model_config_read(keys, config->architecture, loaded, err);
    gguf_close(keys);
    if (status != KEEL_OK && status != KEEL_ERROR_MEMORY)
        error_remedy(err, "correct " CONFIG_FILE ", or " REMEDY_OTHER_CONVERTER);
    loaded->info.vocab_size = config->model.sizes.vocabulary;
    return status;
}
