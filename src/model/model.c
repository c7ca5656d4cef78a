#include "model/model.h"

#include <math.h>

#include "base/alloc.h"
#include "model/contents.h"
#include "model/tensors.h"
#include "model/trunk.h"

static keel_status read_vocab_size(model *m, keel_error *err) {
    const char *path = gguf_path(m->file), *key = "tokenizer.ggml.tokens";
    const gguf_tensor *embedding = gguf_find_tensor(m->file, EMBEDDING_TENSOR);
    size_t rows = embedding ? embedding->dims[1] : 0;
    TRY(tensor_find(m->file, EMBEDDING_TENSOR, (tensor_shape){1, rows, m->config.info.width},
                    &embedding, err));
    if (rows == 0 || rows > GGUF_MAX_ARRAY_ITEMS)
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

static keel_status prepare_rope(model *m, pool_kind pool, keel_error *err) {
    const rope_config *rope = &m->config.rope[pool];
    size_t head_size = m->config.info.head_size, pairs = head_size / 2;
    float divisors[MAX_HEAD_SIZE / 2];
    bool divided = rope->divisors && gguf_find_tensor(m->file, rope->divisors);
    if (divided) {
        const gguf_tensor *tensor;
        TRY(tensor_find(m->file, rope->divisors, (tensor_shape){1, 1, pairs}, &tensor, err));
        type_decode_row(tensor->type, tensor->data, pairs, divisors);
        for (size_t i = 0; i < pairs; i++)
            if (!isfinite(divisors[i]) || divisors[i] <= 0)
                return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                            "%s: tensor %s holds %g, where a positive number must be",
                            gguf_path(m->file), rope->divisors, divisors[i]);
    }
    rope_compute(rope, head_size, divided ? divisors : NULL, &m->rope[pool]);
    return KEEL_OK;
}

/* The forward pass is the only list of a model's tensors, so building one checks them all. */
static keel_status check_tensors(const model *m, keel_error *err) {
    forward_shape smallest = {1, 1, 1, 1, {1, 1}, TYPE_F32, TYPE_F32};
    forward_pass pass;
    TRY(forward_build(m, &smallest, &pass, err));
    forward_free(&pass);
    return KEEL_OK;
}

static keel_status read_model(model *m, const trunk_config *trunk, keel_error *err) {
    if (trunk) {
        TRY(trunk_setup(m->file, trunk, &m->config, err));
    } else {
        TRY(model_config_read(m->file, &m->config, err));
        TRY(read_vocab_size(m, err));
    }
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) TRY(prepare_rope(m, pool, err));
    return check_tensors(m, err);
}

static keel_status open_model(const gguf_file *file, const trunk_config *trunk, model **opened,
                              keel_error *err) {
    *opened = NULL;
    model *m = NEW(model);
    if (!m) return FAIL_MEMORY(err, "the model's settings");
    m->file = file;
    keel_status status = read_model(m, trunk, err);
    if (status == KEEL_OK)
        *opened = m;
    else
        model_close(m);
    return status;
}

keel_status model_open(const gguf_file *file, model **opened, keel_error *err) {
    return open_model(file, NULL, opened, err);
}

keel_status model_open_trunk(const gguf_file *file, const trunk_config *config, model **opened,
                             keel_error *err) {
    return open_model(file, config, opened, err);
}

void model_close(model *m) {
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
        if (!type_row_is_finite(tensor->type, tensor->data, tensor->weights))
            return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_DAMAGED,
                        "%s: tensor %.*s holds a NaN or an infinity", gguf_path(m->file),
                        SLICE_SHOWN(tensor->name));
    }
    return KEEL_OK;
}
