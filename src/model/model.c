#include "model/model.h"

#include "base/alloc.h"
#include "model/architectures.h"
#include "model/contents.h"

static keel_status read_vocab_size(model *m, keel_error *err) {
    const char *path = gguf_path(m->file), *key = "tokenizer.ggml.tokens";
    const gguf_tensor *embedding;
    TRY(tensor_get(m->file, EMBEDDING_TENSOR, &embedding, err));
    size_t rows = embedding->dims[1];
    if (rows > GGUF_MAX_ARRAY_ITEMS)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: tensor %s has %zu rows", path,
                    EMBEDDING_TENSOR, rows);
    m->config.info.vocab_size = (uint32_t)rows;
    if (!gguf_find_value(m->file, key)) return KEEL_OK;
    const gguf_value *tokens;
    TRY(gguf_get_array(m->file, key, GGUF_STRINGS, &tokens, err));
    if (tokens->count == rows) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "convert the model again, with its own tokenizer",
                "%s: the vocabulary in %s has %zu tokens, but tensor %s has %zu rows", path, key,
                tokens->count, EMBEDDING_TENSOR, rows);
}

static void list_caches(model *m) {
    model_info *info = &m->config.info;
    info->caches = m->caches;
    for (uint32_t i = 0; i < info->layers; i++) {
        const layer_config *layer = &m->config.layers[i];
        if (layer->cache_back || !layer_has_mixer(layer)) continue;
        if (layer->recurrent.heads) {
            m->caches[info->cache_count++] = (cache_info){.pool = POOL_RECURRENT};
            continue;
        }
        uint32_t window = layer->conv_taps ? layer->conv_taps : layer->window;
        m->caches[info->cache_count++] = (cache_info){.pool = window ? POOL_WINDOW : POOL_FULL,
                                                      .window = window,
                                                      .kv_heads = layer->kv_heads,
                                                      .head_size = layer->head_size};
        info->window = MAX(info->window, window);
    }
}

keel_status model_try_building(const model *m, keel_error *err) {
    if (model_embeds(&m->config.info)) return embedding_try_building(m, err);
    forward_shape smallest = smallest_shape(&m->config.info);
    forward_pass pass;
    TRY(forward_build(m, &smallest, &pass, err));
    forward_free(&pass);
    return KEEL_OK;
}

static keel_status read_model(model *m, const architecture *arch, const trunk_config *trunk,
                              keel_error *err) {
    if (trunk) {
        model_config_of_trunk(trunk, &m->config);
    } else {
        TRY(model_config_read(m->file, arch, &m->config, err));
        TRY(read_vocab_size(m, err));
    }
    list_caches(m);
    TRY(table_check_file(m->file, &m->config, err));
    TRY(rotations_read_divisors(m, err));
    TRY(mtp_find(m, err));
    return model_try_building(m, err);
}

static keel_status open_model(const gguf_file *file, const architecture *arch,
                              const trunk_config *trunk, model **opened, keel_error *err) {
    *opened = NULL;
    model *m = NEW(model);
    if (!m) return FAIL_MEMORY(err, "the model's settings");
    m->file = file;
    keel_status status = read_model(m, arch, trunk, err);
    if (status == KEEL_OK)
        *opened = m;
    else
        model_close(m);
    return status;
}

keel_status model_open(const gguf_file *file, model **opened, keel_error *err) {
    *opened = NULL;
    const architecture *arch;
    TRY(model_architecture(file, &arch, err));
    return model_open_as(file, arch, opened, err);
}

keel_status model_open_as(const gguf_file *file, const architecture *arch, model **opened,
                          keel_error *err) {
    return open_model(file, arch, NULL, opened, err);
}

keel_status model_open_trunk(const gguf_file *file, const trunk_config *config, model **opened,
                             keel_error *err) {
    return open_model(file, NULL, config, opened, err);
}

void model_close(model *m) {
    if (!m) return;
    for (size_t i = 0; i < m->adapter_count; i++) gguf_close(m->adapters[i].file);
    mem_free(m->mtp_source);
    mem_free(m);
}

const model_info *model_describe(const model *m) {
    return &m->config.info;
}

const gguf_file *model_file(const model *m) {
    return m->file;
}

keel_status model_check_weights(const model *m, keel_error *err) {
    for (size_t i = 0; i < gguf_tensor_count(m->file); i++) {
        const gguf_tensor *tensor = gguf_tensor_at(m->file, i);
        if (type_info_of(tensor->type) &&
            !type_row_is_finite(tensor->type, tensor->data, tensor->weights))
            return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_DAMAGED,
                        "%s: tensor %.*s holds a NaN or an infinity", gguf_path(m->file),
                        SLICE_SHOWN(tensor->name));
    }
    return KEEL_OK;
}
