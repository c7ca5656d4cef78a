#include "hub/convert/weights.h"

#include <stdio.h>

#include "base/alloc.h"
#include "hub/convert/rope.h"
#include "model/architectures.h"

#define REMEDY_MISMATCH "check that config.json and the weights come from the same model"

/* The first failure sticks, so that the table's rows need no checks between them. */
typedef struct {
    const checkpoint_config *config;
    const tensor_info *table;
    model_info info;
    safetensors *stored;
    tensor_plan *plan;
    char from_prefix[64], to_prefix[24]; /* "model.layers.3." and "blk.3." */
    keel_error *err;
    keel_status status;
} mapper;

typedef struct {
    char text[160];
} short_text;

static short_text joined(const char *first, const char *second, const char *third) {
    short_text name;
    snprintf(name.text, sizeof name.text, "%s%s%s", first, second, third);
    return name;
}

static short_text format_shape(const size_t *dims, size_t count) {
    short_text shown = {""};
    for (size_t i = 0, size = 0; i < count && size < sizeof shown.text; i++)
        size += (size_t)snprintf(shown.text + size, sizeof shown.text - size, "%s%zu",
                                 i ? ", " : "", dims[i]);
    return shown;
}

static keel_status check_stored(const stored_tensor *tensor, const char *name, tensor_shape wanted,
                                keel_error *err) {
    if (!tensor) return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH, "tensor %s is missing", name);
    if (!tensor->is_float)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "convert the original F32, F16 or BF16 model",
                    "tensor %s has the unsupported type %.40s", name, tensor->dtype);
    if (tensor->dim_count != wanted.count ||
        memcmp(tensor->dims, wanted.sides, wanted.count * sizeof(size_t)) != 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH,
                    "tensor %s has the shape [%s], but config.json implies [%s]", name,
                    format_shape(tensor->dims, tensor->dim_count).text,
                    format_shape(wanted.sides, wanted.count).text);
    return KEEL_OK;
}

static stored_tensor *find(const mapper *map, const char *name, const char *suffix) {
    return safetensors_find(map->stored, joined(map->from_prefix, name, suffix).text);
}

/* All of a stored tensor's rows. After a failure the part is empty. */
static tensor_part take(mapper *map, const char *name, const char *suffix, tensor_shape wanted) {
    if (map->status != KEEL_OK) return (tensor_part){0};
    short_text full = joined(map->from_prefix, name, suffix);
    stored_tensor *tensor = safetensors_find(map->stored, full.text);
    map->status = check_stored(tensor, full.text, wanted, map->err);
    if (map->status != KEEL_OK) return (tensor_part){0};
    tensor->is_used = true;
    tensor_part part = {.data = tensor->data, .type = tensor->type, .rows = 1, .is_mapped = true};
    part.row_weights = wanted.sides[wanted.count - 1];
    for (size_t i = 0; i + 1 < wanted.count; i++) part.rows *= wanted.sides[i];
    return part;
}

static void begin_tensor(mapper *map, const char *name, const char *suffix, tensor_shape size) {
    planned_tensor tensor = {.dim_count = (int)size.count, .dims = {1, 1, 1, 1}, .type = TYPE_F32};
    snprintf(tensor.name, sizeof tensor.name, "%s%s%s", map->to_prefix, name, suffix);
    for (size_t i = 0; i < size.count; i++) tensor.dims[i] = size.sides[size.count - 1 - i];
    if (map->status == KEEL_OK) map->status = tensor_plan_add(map->plan, &tensor, map->err);
}

static void add_part(mapper *map, tensor_part part) {
    if (map->status == KEEL_OK) map->status = tensor_plan_add_part(map->plan, part, map->err);
}

static void map_bias(mapper *map, const tensor_info *row, const char *source, tensor_part matrix) {
    tensor_shape size = {1, {matrix.rows}};
    tensor_part part = take(map, source, ".bias", size);
    /* As rows of one weight, a bias is reordered as its matrix is. */
    part.rows = matrix.rows;
    part.row_weights = 1;
    part.head_rows = matrix.head_rows;
    begin_tensor(map, row->name, ".bias", size);
    add_part(map, part);
}

static void map_plain(mapper *map, const tensor_info *row, const char *source, tensor_shape size) {
    tensor_shape stored = size;
    if (row->flags & DEPTHWISE) stored = (tensor_shape){3, {size.sides[0], 1, size.sides[1]}};
    tensor_part part = take(map, source, ".weight", stored);
    if (row->flags & PAIRED_ROWS) part.head_rows = map->config->model.sizes.head_size;
    if (row->flags & PLUS_ONE) {
        part.shift = 1;
        part.scale = row->flags & QUERY_GAIN ? (float)map->config->model.query_gain : 1;
    }
    begin_tensor(map, row->name, ".weight", size);
    add_part(map, part);
    if (row->flags & map->config->model.biases) map_bias(map, row, source, part);
}

/* A checkpoint has a tensor for each expert. Or, from transformers 5, it has them stacked, with
 * each one's gate and up in one matrix. */
static void map_experts(mapper *map, const tensor_info *row, const char *source,
                        tensor_shape size) {
    size_t experts = size.sides[0], rows = size.sides[1], columns = size.sides[2];
    const char *star = strchr(source, '*');
    int before = (int)(star - source);
    size_t halves = row->flags & (FUSED_FIRST | FUSED_SECOND) ? 2 : 1;
    short_text name;
    snprintf(name.text, sizeof name.text, "%.*s%s", before, source,
             halves == 2 ? "gate_up_proj" : "down_proj");
    bool is_stacked = find(map, name.text, "") != NULL;
    begin_tensor(map, row->name, ".weight", size);
    for (size_t expert = 0; expert < experts && map->status == KEEL_OK; expert++) {
        tensor_part part;
        if (is_stacked) {
            part = take(map, name.text, "", (tensor_shape){3, {experts, halves * rows, columns}});
            if (map->status != KEEL_OK) return;
            size_t skipped = expert * halves + (row->flags & FUSED_SECOND ? 1 : 0);
            part.data += type_row_bytes(part.type, skipped * rows * columns);
            part.rows = rows;
        } else {
            snprintf(name.text, sizeof name.text, "%.*s%zu%s", before, source, expert, star + 1);
            part = take(map, name.text, ".weight", (tensor_shape){2, {rows, columns}});
        }
        add_part(map, part);
    }
}

static layer_config layer_of(const checkpoint_config *config, uint32_t index) {
    const model_sizes *sizes = &config->model.sizes;
    if (config->model.lacks_attention[index])
        return (layer_config){.conv_taps = config_own_count(config, "shortconv.l_cache", 0),
                              .ffn_width = sizes->ffn_width};
    uint32_t expert_width =
        config_own_count(config, "expert_feed_forward_length", sizes->ffn_width);
    return (layer_config){.heads = sizes->heads,
                          .kv_heads = sizes->kv_heads,
                          .head_size = sizes->head_size,
                          .ffn_width = sizes->experts ? 0 : sizes->ffn_width,
                          .experts = sizes->experts,
                          .expert_width = expert_width};
}

/* Mixtral's checkpoints have another name for "mlp". */
static short_text source_of(const mapper *map, const tensor_info *row) {
    bool is_renamed = strncmp(row->source, "mlp.", 4) == 0 && map->config->model.sizes.experts &&
                      find(map, "block_sparse_moe.gate", ".weight");
    return is_renamed ? joined("block_sparse_moe.", row->source + 4, "")
                      : joined(row->source, "", "");
}

/* The rows that every file has. */
static void map_scope(mapper *map, tensor_scope scope, uint32_t index) {
    layer_config layer = layer_of(map->config, index);
    for (const tensor_info *row = map->table; row->name; row++) {
        tensor_shape size;
        if (row->scope != scope || row->flags & (OUTPUT_HEAD | ROPE_DIVISORS) ||
            !table_shape(row, &map->info, &layer, &size))
            continue;
        short_text source = source_of(map, row);
        (strchr(source.text, '*') ? map_experts : map_plain)(map, row, source.text, size);
    }
}

static bool same_contents(const stored_tensor *a, const stored_tensor *b) {
    if (strcmp(a->dtype, b->dtype) != 0 || a->bytes != b->bytes) return false;
    bool same = true;
    for (size_t at = 0; same && at < a->bytes; at += 4 * MIB) {
        size_t size = MIN(4 * MIB, a->bytes - at);
        same = memcmp(a->data + at, b->data + at, size) == 0;
        file_map_done_with(a->data + at, size);
        file_map_done_with(b->data + at, size);
    }
    return same;
}

/* Some tied checkpoints store the matrix twice. If the two differ, transformers unties them. */
static void map_output(mapper *map, const stored_tensor *embedding) {
    map->from_prefix[0] = map->to_prefix[0] = '\0';
    const tensor_info *row = table_find(map->table, "output");
    short_text name = joined("language_model.", row->source, "");
    if (!find(map, name.text, ".weight")) name = joined(row->source, "", "");
    stored_tensor *head = find(map, name.text, ".weight");
    if (map->config->model.tied && (!head || same_contents(head, embedding))) {
        if (head) head->is_used = true;
        return;
    }
    map_plain(map, row, name.text, (tensor_shape){2, {map->info.vocab_size, map->info.width}});
    map->plan->outline.has_output = true;
}

static keel_status map_rope_divisors(mapper *map, float **divisors) {
    size_t count = map->config->model.sizes.head_size / 2;
    *divisors = NEW_ARRAY(float, count);
    if (!*divisors) return FAIL_MEMORY(map->err, "rope_freqs.weight");
    rope_frequency_divisors(&map->config->rope, map->config->model.sizes.head_size, *divisors);
    begin_tensor(map, "rope_freqs", ".weight", (tensor_shape){1, {count}});
    add_part(map, (tensor_part){.data = (const uint8_t *)*divisors,
                                .type = TYPE_F32,
                                .rows = 1,
                                .row_weights = count});
    return map->status;
}

static bool is_for_images(const checkpoint_class *kind, const char *name) {
    for (size_t i = 0; i < COUNT_OF(kind->image_parts); i++)
        if (kind->image_parts[i] && strstr(name, kind->image_parts[i])) return true;
    return false;
}

static keel_status check_leftovers(const checkpoint_config *config, const safetensors *stored,
                                   keel_error *err) {
    size_t for_images = 0;
    for (size_t i = 0; i < stored->count; i++) {
        const char *name = stored->tensors[i].name;
        /* Old checkpoints store these, but transformers computes them from the config. */
        bool is_derived = slice_ends_with(slice_of(name), slice_of("rotary_emb.inv_freq"));
        if (stored->tensors[i].is_used || is_derived) continue;
        if (!is_for_images(config->kind, name))
            return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_MISMATCH,
                        "tensor %.200s is not part of the %s model that config.json describes",
                        name, config->kind->model_type);
        for_images++;
    }
    if (for_images)
        log_line(LOG_INFO, "left out the %zu tensors for images: the GGUF takes only text",
                 for_images);
    return KEEL_OK;
}

static const char *find_root(const safetensors *stored) {
    static const char *const roots[] = {"language_model.model.", "model.language_model.", ""};
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (safetensors_find(stored, joined(roots[i], "embed_tokens", ".weight").text))
            return roots[i];
    return "model.";
}

keel_status weights_plan(const checkpoint_config *config, safetensors *stored, tensor_plan *plan,
                         float **rope_divisors, keel_error *err) {
    const model_sizes *sizes = &config->model.sizes;
    plan->outline = recipe_outline(config->architecture, sizes);
    mapper map = {.config = config,
                  .table = config->architecture->tensors,
                  .info = {.vocab_size = sizes->vocabulary, .width = sizes->width},
                  .stored = stored,
                  .plan = plan,
                  .err = err};
    const char *root = find_root(stored);
    snprintf(map.from_prefix, sizeof map.from_prefix, "%s", root);
    const stored_tensor *embedding = find(&map, "embed_tokens", ".weight");
    map_scope(&map, ONCE, 0);
    for (uint32_t layer = 0; layer < sizes->layers; layer++) {
        snprintf(map.from_prefix, sizeof map.from_prefix, "%slayers.%u.", root, layer);
        snprintf(map.to_prefix, sizeof map.to_prefix, "blk.%u.", layer);
        map_scope(&map, LAYER, layer);
        plan->outline.lacks_attention[layer] = config->model.lacks_attention[layer];
    }
    TRY(map.status);
    map_output(&map, embedding);
    TRY(map.status);
    if (config->rope.scaling == ROPE_LLAMA3) TRY(map_rope_divisors(&map, rope_divisors));
    return check_leftovers(config, stored, err);
}
