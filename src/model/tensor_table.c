#include "model/tensor_table.h"

#include <stdio.h>

#include "model/architectures.h"

bool table_shape(const tensor_info *row, const model_info *info, const layer_config *layer,
                 tensor_shape *shape) {
    const size_t sizes[SIDE_COUNT] = {
        [VOCABULARY] = info->vocab_size,
        [WIDTH] = info->width,
        [QUERIES] = (size_t)layer->heads * layer->head_size,
        [KEYS] = layer->cache_back ? 0 : (size_t)layer->kv_heads * layer->head_size,
        [HEAD] = layer->head_size,
        [HEAD_PAIRS] = info->head_size / 2,
        [CONV] = layer->conv_taps ? info->width : 0,
        [CONV_AND_GATES] = layer->conv_taps ? (size_t)3 * info->width : 0,
        [TAPS] = layer->conv_taps,
        [FFN] = layer->ffn_width,
        [EXPERTS] = layer->experts,
        [EXPERT_FFN] = layer->expert_width,
    };
    *shape = (tensor_shape){0};
    for (size_t i = 0; i < MAX_SIDES && row->shape[i] != NO_SIDE; i++) {
        if (!sizes[row->shape[i]]) return false;
        shape->sides[shape->count++] = sizes[row->shape[i]];
    }
    return true;
}

const tensor_info *table_find(const tensor_info *table, const char *name) {
    for (const tensor_info *row = table; row->name; row++)
        if (strcmp(row->name, name) == 0) return row;
    return NULL;
}

scope_text table_scope(const model_config *config, tensor_scope scope, uint32_t layer) {
    const char *prefix = config->source_prefix ? config->source_prefix : "";
    scope_text made;
    if (scope == ONCE)
        snprintf(made.text, sizeof made.text, "%s", prefix);
    else
        snprintf(made.text, sizeof made.text, "%s%s.%u.", prefix,
                 config->source_prefix ? "layers" : "blk", layer);
    return made;
}

typedef struct {
    char text[96];
} dims_text;

static dims_text format_dims(const size_t dims[GGUF_MAX_DIMS]) {
    int count = GGUF_MAX_DIMS, used = 0;
    while (count > 1 && dims[count - 1] == 1) count--;
    dims_text shown;
    for (int i = 0; i < count; i++)
        used += snprintf(shown.text + used, sizeof shown.text - used, i ? ", %zu" : "%zu", dims[i]);
    return shown;
}

keel_status table_check_tensor(const gguf_file *file, const char *name, tensor_shape shape,
                               const gguf_tensor **found, keel_error *err) {
    TRY(tensor_get(file, name, found, err));
    size_t wanted[GGUF_MAX_DIMS] = {1, 1, 1, 1};
    for (size_t i = 0; i < shape.count; i++) wanted[i] = shape.sides[shape.count - 1 - i];
    if (memcmp((*found)->dims, wanted, sizeof wanted) == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                "%s: tensor %s has shape [%s], but the file's keys call for [%s]", gguf_path(file),
                name, format_dims((*found)->dims).text, format_dims(wanted).text);
}

/* Older files have a tensor for each expert, which network_experts checks. */
static bool may_be_absent(const tensor_info *row) {
    return row->flags & (OUTPUT_HEAD | ROPE_DIVISORS) || strstr(row->name, "_exps");
}

static keel_status check_scope(const gguf_file *file, const model_config *config,
                               tensor_scope scope, uint32_t layer, keel_error *err) {
    scope_text prefix = table_scope(config, scope, layer);
    for (const tensor_info *row = config->architecture->tensors; row->name; row++) {
        tensor_shape shape;
        if (row->scope != scope || !table_shape(row, &config->info, &config->layers[layer], &shape))
            continue;
        tensor_name stem = name_with(prefix.text, table_stem(config, row));
        tensor_name weight = name_with(stem.text, ".weight"), bias = name_with(stem.text, ".bias");
        const gguf_tensor *tensor;
        if (!may_be_absent(row) || gguf_find_tensor(file, weight.text))
            TRY(table_check_tensor(file, weight.text, shape, &tensor, err));
        if (shape.count == 2 && gguf_find_tensor(file, bias.text))
            TRY(table_check_tensor(file, bias.text, (tensor_shape){1, {shape.sides[0]}}, &tensor,
                                   err));
    }
    return KEEL_OK;
}

keel_status table_check_file(const gguf_file *file, const model_config *config, keel_error *err) {
    TRY(check_scope(file, config, ONCE, 0, err));
    for (uint32_t layer = 0; layer < config->info.layers; layer++)
        TRY(check_scope(file, config, LAYER, layer, err));
    return KEEL_OK;
}
