#include "hub/convert/weights.h"

#include <stdio.h>

#include "hub/convert/rope.h"
#include "model/architectures.h"

#define REMEDY_MISMATCH "check that config.json and the weights come from the same model"

/* The first failure sticks, so that the table's rows need no checks between them. */
typedef struct {
    const checkpoint_config *config;
    const tensor_info *table;
    const model_config *loaded;
    const layer_config *layer;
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
    if (snprintf(name.text, sizeof name.text, "%s%s%s", first, second, third) < 0)
        name.text[0] = '\0';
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

/* Parameters that are no module's weight have no such suffix. */
static const char *suffix_of(const mapper *map, const char *name) {
    return find(map, name, "") ? "" : ".weight";
}

static void map_plain(mapper *map, const tensor_info *row, const tensor_source *source,
                      tensor_shape size) {
    tensor_part part = take(map, source->name, suffix_of(map, source->name), source->shape);
    part.stored_weights = part.rows * part.row_weights;
    part.row_weights = size.sides[size.count - 1];
    part.rows = 1;
    for (size_t i = 0; i + 1 < size.count; i++) part.rows *= size.sides[i];
    part.order = (part_order){map->loaded, map->layer, source->row, source->column};
    part.value = source->value;
    if (row->flags & PAIRED_ROWS) part.head_rows = map->layer->head_size;
    if (row->flags & PLUS_ONE) {
        part.shift = 1;
        part.scale = row->flags & QUERY_GAIN ? (float)map->config->model.query_gain : 1;
    }
    begin_tensor(map, row->name, table_suffix(row), size);
    add_part(map, part);
    if (row->flags & map->config->model.biases) map_bias(map, row, source->name, part);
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

static stored_tensor *find_by_ending(const safetensors *stored, const char *ending) {
    for (size_t i = 0; i < stored->count; i++)
        if (slice_ends_with(slice_of(stored->tensors[i].name), slice_of(ending)))
            return &stored->tensors[i];
    return NULL;
}

static void map_shards(mapper *map, const tensor_info *row, tensor_shape size) {
    begin_tensor(map, row->name, ".weight", size);
    stored_tensor *whole = find_by_ending(map->stored, joined(row->source, ".weight", "").text);
    size_t left = size.sides[0];
    for (size_t i = 0; map->status == KEEL_OK; i++) {
        short_text name;
        snprintf(name.text, sizeof name.text, "%s.shard_%zu.weight", row->source, i);
        stored_tensor *shard = whole && !i ? whole : find_by_ending(map->stored, name.text);
        if (!shard && !left) return;
        tensor_shape wanted = {2, {shard ? shard->dims[0] : 0, size.sides[1]}};
        map->status = check_stored(shard, name.text, wanted, map->err);
        if (map->status != KEEL_OK || !shard) return;
        shard->is_used = true;
        tensor_part part = {.data = shard->data, .type = shard->type, .is_mapped = true};
        part.rows = MIN(left, shard->dims[0]);
        part.row_weights = size.sides[1];
        left -= part.rows;
        if (part.rows) add_part(map, part);
    }
}

keel_status weights_fill_arrays(checkpoint_model *stated, safetensors *stored, keel_error *err) {
    for (checkpoint_array *each = stated->arrays; each < stated->arrays + stated->array_count;
         each++) {
        if (!each->source) continue;
        stored_tensor *tensor = find_by_ending(stored, each->source);
        if (!tensor || strcmp(tensor->dtype, "I64") != 0 || tensor->bytes < sizeof *each->items ||
            tensor->bytes > sizeof each->items)
            return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH,
                        "tensor *%s is missing, or is not a short list of 64-bit integers",
                        each->source);
        tensor->is_used = true;
        each->count = tensor->bytes / sizeof *each->items;
        memcpy(each->items, tensor->data, tensor->bytes);
    }
    return KEEL_OK;
}

static const uint8_t *take_bytes(mapper *map, const char *name, const char *suffix,
                                 const size_t *dims, size_t count) {
    if (map->status != KEEL_OK) return NULL;
    stored_tensor *tensor = find(map, name, suffix);
    size_t bytes = 1;
    for (size_t i = 0; i < count; i++) bytes *= dims[i];
    if (tensor && strcmp(tensor->dtype, "U8") == 0 && tensor->bytes == bytes &&
        tensor->dim_count == count && memcmp(tensor->dims, dims, count * sizeof *dims) == 0) {
        tensor->is_used = true;
        return tensor->data;
    }
    map->status = FAIL(map->err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH,
                       "config.json implies a tensor %s%s%s of type U8 and shape [%s]",
                       map->from_prefix, name, suffix, format_shape(dims, count).text);
    return NULL;
}

/* The experts keep their type. A gate's rows and an up's are stored in turn. */
static void map_mxfp4(mapper *map, const tensor_info *row, tensor_shape size) {
    const type_info *type = type_info_of(TYPE_MXFP4);
    size_t block = (size_t)type->scheme.block_weights, code_bytes = block / 2;
    size_t step = row->flags & (FUSED_FIRST | FUSED_SECOND) ? 2 : 1, columns = size.sides[2];
    const size_t dims[] = {size.sides[0], step * size.sides[1], ceil_div(columns, block),
                           code_bytes};
    const uint8_t *codes = take_bytes(map, row->source, "_blocks", dims, 4);
    const uint8_t *scales = take_bytes(map, row->source, "_scales", dims, 3);
    begin_tensor(map, row->name, ".weight", size);
    if (map->status != KEEL_OK) return;
    planned_tensor *tensor = &map->plan->tensors[map->plan->count - 1];
    tensor->type = TYPE_MXFP4;
    tensor->keeps_type = true;
    size_t skipped = row->flags & FUSED_SECOND ? dims[2] : 0;
    add_part(map, (tensor_part){.data = codes + skipped * code_bytes,
                                .type = TYPE_MXFP4,
                                .rows = size.sides[0] * size.sides[1],
                                .row_weights = columns,
                                .is_mapped = true,
                                .scales = scales + skipped,
                                .row_blocks = step * dims[2]});
}

/* Mixtral's checkpoints have another name for "mlp". */
static short_text source_of(const mapper *map, const tensor_info *row) {
    bool is_renamed = strncmp(row->source, "mlp.", 4) == 0 && map->config->model.sizes.experts &&
                      find(map, "block_sparse_moe.gate", ".weight");
    return is_renamed ? joined("block_sparse_moe.", row->source + 4, "")
                      : joined(row->source, "", "");
}

static void map_row(mapper *map, const tensor_info *row, tensor_shape size) {
    short_text name = source_of(map, row);
    tensor_source source = {.name = name.text, .shape = size};
    if (row->flags & DEPTHWISE) source.shape = (tensor_shape){3, {size.sides[0], 1, size.sides[1]}};
    if (map->config->kind->locate) map->config->kind->locate(row, map->loaded, map->layer, &source);
    if (row->flags & OPTIONAL && !find(map, source.name, suffix_of(map, source.name))) return;
    if (row->flags & SHARDED)
        map_shards(map, row, size);
    else if (map->config->kind->takes_mxfp4 && size.count == 3 && find(map, row->source, "_blocks"))
        map_mxfp4(map, row, size);
    else if (strchr(source.name, '*'))
        map_experts(map, row, source.name, size);
    else
        map_plain(map, row, &source, size);
}

/* The merged tensor that the converter writes in place of a row's; NULL if there is none. */
static const tensor_merge *merge_with(const mapper *map, const tensor_info *row) {
    for (const tensor_merge *merge = map->config->architecture->merges; merge && merge->name;
         merge++)
        for (size_t i = 0; merge->source && i < MAX_MERGED && merge->parts[i]; i++)
            if (strcmp(merge->parts[i], row->name) == 0) return merge;
    return NULL;
}

static void map_scope(mapper *map, tensor_scope scope, uint32_t index) {
    map->layer = &map->loaded->layers[index];
    for (const tensor_info *row = map->table; row->name; row++) {
        if (row->scope != scope || !row->source || row->flags & (OUTPUT_HEAD | ROPE_DIVISORS))
            continue;
        const tensor_merge *merge = merge_with(map, row);
        tensor_shape size;
        if (!table_shape(row, map->loaded, map->layer, &size)) {
            stored_tensor *spare = row->flags & SPARE ? find(map, row->source, ".weight") : NULL;
            if (spare) spare->is_used = true;
        } else if (!merge) {
            map_row(map, row, size);
        } else if (strcmp(merge->parts[0], row->name) == 0 &&
                   table_merged_shape(merge, map->loaded, map->layer, &size)) {
            map_row(map, &(tensor_info){scope, merge->name, merge->source, {0}, row->flags}, size);
        }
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
    tensor_shape size = {2, {map->loaded->info.vocab_size, map->loaded->info.width}};
    map_plain(map, row, &(tensor_source){.name = name.text, .shape = size}, size);
}

static void map_rope_divisors(mapper *map, plan_storage *storage) {
    size_t made = 0;
    for (const tensor_info *row = map->table; row->name; row++) {
        tensor_shape size;
        if (!(row->flags & ROPE_DIVISORS) || made == COUNT_OF(storage->divisors) ||
            !table_shape(row, map->loaded, map->layer, &size) ||
            !rope_fill_divisors(&map->config->model.rope, row, size.sides[0],
                                storage->divisors[made]))
            continue;
        begin_tensor(map, row->name, ".weight", size);
        add_part(map, (tensor_part){.data = (const uint8_t *)storage->divisors[made++],
                                    .type = TYPE_F32,
                                    .rows = 1,
                                    .row_weights = size.sides[0]});
    }
}

static bool is_for_images(const checkpoint_class *kind, const char *name) {
    for (size_t i = 0; i < COUNT_OF(kind->left_out); i++)
        if (kind->left_out[i] && strstr(name, kind->left_out[i])) return true;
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
        log_line(LOG_INFO, "left out the %zu tensors for images or sound, which are a projector's",
                 for_images);
    return KEEL_OK;
}

static const char *embedding_source(const checkpoint_config *config) {
    return table_find(config->architecture->tensors, "token_embd")->source;
}

static const char *find_root(const checkpoint_config *config, const safetensors *stored) {
    static const char *const roots[] = {"language_model.model.",
                                        "model.language_model.",
                                        "model.text_model.",
                                        "backbone.",
                                        "bert.",
                                        "roberta.",
                                        ""};
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (safetensors_find(stored, joined(roots[i], embedding_source(config), ".weight").text))
            return roots[i];
    return "model.";
}

static short_text source_prefix(const checkpoint_config *config, const char *root,
                                tensor_scope scope, uint32_t layer) {
    if (layer >= config->model.sizes.layers && config->kind->mtp_root) {
        root = config->kind->mtp_root;
        layer -= config->model.sizes.layers;
        if (scope == MTP) return joined(root, "", "");
    }
    char number[24];
    snprintf(number, sizeof number, "%u.", layer);
    return joined(root, config->kind->layer_root ? config->kind->layer_root : "layers.", number);
}

bool weights_have_mtp(const checkpoint_config *config, const safetensors *stored) {
    const tensor_info *row = config->architecture->tensors;
    while (row->name && row->scope != MTP) row++;
    short_text prefix =
        source_prefix(config, find_root(config, stored), MTP, config->model.sizes.layers);
    return row->name && safetensors_find(stored, joined(prefix.text, row->source, ".weight").text);
}

static void map_layer(mapper *map, const char *root, tensor_scope scope, uint32_t layer) {
    snprintf(map->from_prefix, sizeof map->from_prefix, "%.63s",
             source_prefix(map->config, root, scope, layer).text);
    snprintf(map->to_prefix, sizeof map->to_prefix, "blk.%u.", layer);
    map_scope(map, scope, layer);
}

keel_status weights_plan(const checkpoint_config *config, safetensors *stored,
                         plan_storage *storage, tensor_plan *plan, keel_error *err) {
    const model_config *loaded = &storage->loaded;
    plan->outline = recipe_outline(config->architecture, &config->model.sizes);
    plan->outline.layers += loaded->mtp_layers;
    mapper map = {.config = config,
                  .table = config->architecture->tensors,
                  .loaded = loaded,
                  .stored = stored,
                  .plan = plan,
                  .err = err};
    const char *root = find_root(config, stored);
    snprintf(map.from_prefix, sizeof map.from_prefix, "%s", root);
    const stored_tensor *embedding = find(&map, embedding_source(config), ".weight");
    map_scope(&map, ONCE, 0);
    for (uint32_t layer = 0; layer < plan->outline.layers; layer++) {
        map_layer(&map, root, LAYER, layer);
        if (layer >= loaded->info.layers) map_layer(&map, root, MTP, layer);
    }
    TRY(map.status);
    if (!model_embeds(&loaded->info)) map_output(&map, embedding);
    map_rope_divisors(&map, storage);
    TRY(map.status);
    return check_leftovers(config, stored, err);
}
