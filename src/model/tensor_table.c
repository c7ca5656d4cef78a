#include "model/tensor_table.h"

#include <stdio.h>

#include "model/architectures.h"

static size_t most_rotated(const model_config *config) {
    uint32_t most = 0;
    for (const layer_config *each = config->layers; each < LAYERS_END(config); each++)
        most = MAX(most, each->rotated);
    return most;
}

static size_t side_size(const model_config *config, const layer_config *layer, int side) {
    if (side >= OWN_SIDE) return config->architecture->side(config, layer, side);
    if (side == HEAD_PAIRS) return most_rotated(config) / 2;
    size_t width = config->info.width, key_head = layer->cache_back ? 0 : layer->head_size;
    const size_t sizes[OWN_SIDE] = {
        [ONE] = 1,
        [VOCABULARY] = config->info.vocab_size,
        [WIDTH] = width,
        [TWO_WIDTHS] = 2 * width,
        [HEADS] = layer->heads,
        [QUERIES] = (size_t)layer->heads * layer->head_size,
        [KEYS] = layer->kv_heads * key_head,
        [HEAD] = layer->head_size,
        [KEY_HEAD] = key_head,
        [CONV] = layer->conv_taps ? width : 0,
        [CONV_AND_GATES] = layer->conv_taps ? 3 * width : 0,
        [TAPS] = layer->conv_taps,
        [FFN] = layer->ffn_width,
        [EXPERTS] = layer->experts,
        [EXPERT_FFN] = layer->expert_width,
        [SHARED_FFN] = layer->shared_width,
    };
    return sizes[side];
}

bool table_shape(const tensor_info *row, const model_config *config, const layer_config *layer,
                 tensor_shape *shape) {
    *shape = (tensor_shape){0};
    for (size_t i = 0; i < MAX_SIDES && row->shape[i] != NO_SIDE; i++) {
        size_t size = side_size(config, layer, row->shape[i]);
        if (!size) return false;
        shape->sides[shape->count++] = size;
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

/* Merged tensors */

static const tensor_merge common_merges[] = {
    {"attn_qkv", NULL, {"attn_q", "attn_k", "attn_v"}},
    {"ffn_gate_up", NULL, {"ffn_gate", "ffn_up"}},
    {"ffn_gate_up_exps", NULL, {"ffn_gate_exps", "ffn_up_exps"}},
    {"ffn_gate_up_shexp", NULL, {"ffn_gate_shexp", "ffn_up_shexp"}},
    {0},
};

static size_t *rows_of(tensor_shape *shape) {
    return &shape->sides[shape->count > 1 ? shape->count - 2 : 0];
}

/* The rows of the parts before `end`, leaving out those with any of the flags `without`. */
static size_t merged_rows(const tensor_merge *merge, const model_config *config,
                          const layer_config *layer, size_t end, unsigned without) {
    size_t rows = 0;
    for (size_t i = 0; i < end && merge->parts[i]; i++) {
        const tensor_info *row = table_find(config->architecture->tensors, merge->parts[i]);
        tensor_shape shape;
        if (row && !(row->flags & without) && table_shape(row, config, layer, &shape))
            rows += *rows_of(&shape);
    }
    return rows;
}

bool table_merged_shape(const tensor_merge *merge, const model_config *config,
                        const layer_config *layer, tensor_shape *shape) {
    const tensor_info *first = table_find(config->architecture->tensors, merge->parts[0]);
    if (!first || !table_shape(first, config, layer, shape)) return false;
    *rows_of(shape) = merged_rows(merge, config, layer, MAX_MERGED, 0);
    return true;
}

static const gguf_tensor *find_matrix(const gguf_file *file, const char *prefix, const char *stem) {
    return gguf_find_tensor(file, name_with(name_with(prefix, stem).text, ".weight").text);
}

projection table_locate(const gguf_file *file, const model_config *config,
                        const layer_config *layer, const char *prefix, const tensor_info *row) {
    const tensor_merge *const lists[] = {config->architecture->merges, common_merges};
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (const tensor_merge *merge = lists[list]; merge && merge->name; merge++) {
            size_t at = 0;
            while (at < MAX_MERGED && merge->parts[at] && strcmp(merge->parts[at], row->name) != 0)
                at++;
            if (at == MAX_MERGED || !merge->parts[at]) continue;
            const gguf_tensor *merged = find_matrix(file, prefix, merge->name);
            if (!merged || find_matrix(file, prefix, merge->parts[0])) continue;
            bool is_short =
                merged->dims[1] == merged_rows(merge, config, layer, MAX_MERGED, OPTIONAL);
            unsigned without = is_short ? OPTIONAL : 0;
            size_t first = merged_rows(merge, config, layer, at, without);
            size_t count = merged_rows(merge, config, layer, at + 1, without) - first;
            size_t rows = merged_rows(merge, config, layer, MAX_MERGED, without);
            if (count) return (projection){merge->name, rows, first, count, row->name};
        }
    }
    return (projection){.stem = table_stem(config, row)};
}

/* Checks */

/* Older files have a tensor for each expert, which network_stack checks. */
static bool may_be_absent(const tensor_info *row) {
    return row->flags & (OUTPUT_HEAD | ROPE_DIVISORS | OPTIONAL) ||
           slice_ends_with(slice_of(row->name), slice_of("_exps"));
}

static keel_status check_scope(const gguf_file *file, const model_config *config,
                               tensor_scope scope, uint32_t index, keel_error *err) {
    scope_text prefix = table_scope(config, scope, index);
    const layer_config *layer = &config->layers[index];
    for (const tensor_info *row = config->architecture->tensors; row->name; row++) {
        tensor_shape shape;
        if (row->scope != scope || !table_shape(row, config, layer, &shape)) continue;
        projection place = table_locate(file, config, layer, prefix.text, row);
        if (place.rows) *rows_of(&shape) = place.rows;
        tensor_name stem = name_with(prefix.text, place.stem);
        tensor_name weight = name_with(stem.text, table_suffix(row));
        tensor_name bias = name_with(stem.text, ".bias");
        const gguf_tensor *tensor;
        if (!may_be_absent(row) || gguf_find_tensor(file, weight.text))
            TRY(table_check_tensor(file, weight.text, shape, &tensor, err));
        if (shape.count-- > 1 && gguf_find_tensor(file, bias.text))
            TRY(table_check_tensor(file, bias.text, shape, &tensor, err));
    }
    return KEEL_OK;
}

keel_status table_check_file(const gguf_file *file, const model_config *config, keel_error *err) {
    TRY(check_scope(file, config, ONCE, 0, err));
    for (uint32_t layer = 0; layer < config->info.layers; layer++)
        TRY(check_scope(file, config, LAYER, layer, err));
    return KEEL_OK;
}

keel_status table_check_mtp(const gguf_file *file, const model_config *config, keel_error *err) {
    TRY(check_scope(file, config, LAYER, config->info.layers, err));
    return check_scope(file, config, MTP, config->info.layers, err);
}

bool table_split_layer(slice name, uint64_t *layer, slice *role) {
    slice prefix = slice_of("blk.");
    if (!slice_starts_with(name, prefix)) return false;
    size_t at = prefix.size;
    for (*layer = 0; at < name.size && name.data[at] >= '0' && name.data[at] <= '9'; at++)
        *layer = *layer * 10 + (uint64_t)(name.data[at] - '0');
    if (at == name.size) return false;
    *role = (slice){name.data + at + 1, name.size - at - 1};
    return true;
}

bool table_excuses(const model_config *config, slice name) {
    /* NVFP4 files say how to round activations to four bits, which keel does not do. */
    if (slice_ends_with(name, slice_of(".input_scale"))) return true;
    /* Ollama's files hold the parts for pictures and sound too, and an MTP block in another form.
     */
    static const char *const other_parts[] = {"v.", "mm.", "a.", "model.vision_tower.", "mtp."};
    for (size_t i = 0; i < COUNT_OF(other_parts); i++)
        if (slice_starts_with(name, slice_of(other_parts[i]))) return true;
    uint64_t layer = 0;
    slice role = name;
    bool is_in_layer = table_split_layer(name, &layer, &role);
    if (layer >= config->info.layers) return layer < config->info.layers + config->mtp_layers;
    for (const tensor_info *row = config->architecture->tensors; row->name; row++) {
        if (!slice_starts_with(role, slice_of(name_with(row->name, ".").text))) continue;
        if (row->flags & (ROPE_DIVISORS | LOOKED_UP))
            return slice_is(name, name_with(row->name, ".weight").text);
        tensor_shape shape;
        if (row->flags & SPARE && is_in_layer)
            return !table_shape(row, config, &config->layers[layer], &shape);
    }
    return false;
}
