#include "hub/convert/weights.h"

#include <stdio.h>

#include "base/alloc.h"
#include "hub/convert/rope.h"

#define REMEDY_MISMATCH "check that config.json and the weights come from the same model"

/* The first failure sticks, so that a layer reads as a list of its tensors. */
typedef struct {
    const checkpoint_config *config;
    safetensors *stored;
    tensor_plan *plan;
    char from_prefix[64], to_prefix[24]; /* "model.layers.3." and "blk.3." */
    keel_error *err;
    keel_status status;
} mapper;

/* Outermost first, as safetensors has them. */
typedef struct {
    size_t count, dims[3];
} shape;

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

static keel_status check_stored(const stored_tensor *tensor, const char *name, shape wanted,
                                keel_error *err) {
    if (!tensor) return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH, "tensor %s is missing", name);
    if (!tensor->is_float)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "convert the original F32, F16 or BF16 model",
                    "tensor %s has the unsupported type %.40s", name, tensor->dtype);
    if (tensor->dim_count != wanted.count ||
        memcmp(tensor->dims, wanted.dims, wanted.count * sizeof(size_t)) != 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_MISMATCH,
                    "tensor %s has the shape [%s], but config.json implies [%s]", name,
                    format_shape(tensor->dims, tensor->dim_count).text,
                    format_shape(wanted.dims, wanted.count).text);
    return KEEL_OK;
}

static stored_tensor *find(const mapper *map, const char *name, const char *suffix) {
    return safetensors_find(map->stored, joined(map->from_prefix, name, suffix).text);
}

/* All of a stored tensor's rows. After a failure the part is empty. */
static tensor_part take(mapper *map, const char *name, const char *suffix, shape wanted) {
    if (map->status != KEEL_OK) return (tensor_part){0};
    short_text full = joined(map->from_prefix, name, suffix);
    stored_tensor *tensor = safetensors_find(map->stored, full.text);
    map->status = check_stored(tensor, full.text, wanted, map->err);
    if (map->status != KEEL_OK) return (tensor_part){0};
    tensor->is_used = true;
    tensor_part part = {.data = tensor->data, .type = tensor->type, .rows = 1, .is_mapped = true};
    part.row_weights = wanted.dims[wanted.count - 1];
    for (size_t i = 0; i + 1 < wanted.count; i++) part.rows *= wanted.dims[i];
    return part;
}

static void begin_tensor(mapper *map, const char *name, const char *suffix, shape size) {
    planned_tensor tensor = {.dim_count = (int)size.count, .dims = {1, 1, 1, 1}, .type = TYPE_F32};
    snprintf(tensor.name, sizeof tensor.name, "%s%s%s", map->to_prefix, name, suffix);
    for (size_t i = 0; i < size.count; i++) tensor.dims[i] = size.dims[size.count - 1 - i];
    if (map->status == KEEL_OK) map->status = tensor_plan_add(map->plan, &tensor, map->err);
}

static void add_part(mapper *map, tensor_part part) {
    if (map->status == KEEL_OK) map->status = tensor_plan_add_part(map->plan, part, map->err);
}

/* Gemma's norms multiply by 1 + weight, and GGUF stores the sum. `gain` is only for those. */
static void map_norm(mapper *map, const char *from, const char *to, size_t width, double gain) {
    shape size = {1, {width}};
    tensor_part part = take(map, from, ".weight", size);
    if (map->config->kind->family == FAMILY_GEMMA3) {
        part.shift = 1;
        part.scale = (float)gain;
    }
    begin_tensor(map, to, ".weight", size);
    add_part(map, part);
}

typedef struct {
    const char *from, *to;
    size_t rows, columns;
    bool has_bias;
    size_t head_rows;
} linear;

static void map_linear(mapper *map, linear layer) {
    shape size = {2, {layer.rows, layer.columns}};
    tensor_part part = take(map, layer.from, ".weight", size);
    part.head_rows = layer.head_rows;
    begin_tensor(map, layer.to, ".weight", size);
    add_part(map, part);
    if (!layer.has_bias) return;

    size = (shape){1, {layer.rows}};
    part = take(map, layer.from, ".bias", size);
    /* As rows of one weight, a bias is reordered as its matrix is. */
    part.rows = layer.rows;
    part.row_weights = 1;
    part.head_rows = layer.head_rows;
    begin_tensor(map, layer.to, ".bias", size);
    add_part(map, part);
}

static void map_attention(mapper *map) {
    const checkpoint_config *config = map->config;
    model_family family = config->kind->family;
    size_t width = config->sizes.width, head = config->sizes.head_size;
    size_t queries = config->sizes.heads * head, keys = config->sizes.kv_heads * head;
    size_t head_rows = family == FAMILY_LLAMA ? head : 0;
    bool bias = config->attention_bias || family == FAMILY_QWEN2;
    map_linear(map, (linear){"self_attn.q_proj", "attn_q", queries, width, bias, head_rows});
    map_linear(map, (linear){"self_attn.k_proj", "attn_k", keys, width, bias, head_rows});
    map_linear(map, (linear){"self_attn.v_proj", "attn_v", keys, width, bias, 0});
    map_linear(map, (linear){"self_attn.o_proj", "attn_output", width, queries,
                             config->attention_bias, 0});
    if (family != FAMILY_QWEN3 && family != FAMILY_GEMMA3) return;
    map_norm(map, "self_attn.q_norm", "attn_q_norm", head, config->query_gain);
    map_norm(map, "self_attn.k_norm", "attn_k_norm", head, 1);
}

static void map_dense_ffn(mapper *map) {
    size_t width = map->config->sizes.width, inner = map->config->sizes.ffn_width;
    bool bias = map->config->ffn_bias;
    map_linear(map, (linear){"mlp.gate_proj", "ffn_gate", inner, width, bias, 0});
    map_linear(map, (linear){"mlp.up_proj", "ffn_up", inner, width, bias, 0});
    map_linear(map, (linear){"mlp.down_proj", "ffn_down", width, inner, bias, 0});
}

typedef struct {
    const char *to, *from, *mixtral_from;
    /* transformers 5 stacks the experts, and puts each one's gate and up in one matrix. */
    const char *fused_from;
    size_t fused_count, fused_index;
} expert_matrix;

static const expert_matrix expert_gate = {"ffn_gate_exps", "gate_proj", "w1", "gate_up_proj", 2, 0};
static const expert_matrix expert_up = {"ffn_up_exps", "up_proj", "w3", "gate_up_proj", 2, 1};
static const expert_matrix expert_down = {"ffn_down_exps", "down_proj", "w2", "down_proj", 1, 0};

static void map_expert_matrix(mapper *map, const char *block, const expert_matrix *matrix,
                              size_t rows, size_t columns) {
    size_t experts = map->config->sizes.experts;
    begin_tensor(map, matrix->to, ".weight", (shape){3, {experts, rows, columns}});
    short_text fused = joined(block, "experts.", matrix->fused_from);
    bool is_fused = find(map, fused.text, "") != NULL;
    bool is_mixtral = map->config->kind->family == FAMILY_LLAMA;
    for (size_t expert = 0; expert < experts && map->status == KEEL_OK; expert++) {
        tensor_part part;
        if (is_fused) {
            part = take(map, fused.text, "",
                        (shape){3, {experts, matrix->fused_count * rows, columns}});
            if (map->status != KEEL_OK) return;
            size_t skipped = expert * matrix->fused_count + matrix->fused_index;
            part.data += type_row_bytes(part.type, skipped * rows * columns);
            part.rows = rows;
        } else {
            char name[80];
            snprintf(name, sizeof name, "%sexperts.%zu.%s", block, expert,
                     is_mixtral ? matrix->mixtral_from : matrix->from);
            part = take(map, name, ".weight", (shape){2, {rows, columns}});
        }
        add_part(map, part);
    }
}

static void map_experts(mapper *map) {
    size_t width = map->config->sizes.width, inner = map->config->expert_width;
    const char *block =
        find(map, "block_sparse_moe.gate", ".weight") ? "block_sparse_moe." : "mlp.";
    short_text router = joined(block, "gate", "");
    map_linear(map,
               (linear){router.text, "ffn_gate_inp", map->config->sizes.experts, width, false, 0});
    map_expert_matrix(map, block, &expert_gate, inner, width);
    map_expert_matrix(map, block, &expert_up, inner, width);
    map_expert_matrix(map, block, &expert_down, width, inner);
}

static void map_layer(mapper *map) {
    size_t width = map->config->sizes.width;
    map_norm(map, "input_layernorm", "attn_norm", width, 1);
    map_attention(map);
    if (map->config->kind->family == FAMILY_GEMMA3) {
        map_norm(map, "post_attention_layernorm", "post_attention_norm", width, 1);
        map_norm(map, "pre_feedforward_layernorm", "ffn_norm", width, 1);
        map_norm(map, "post_feedforward_layernorm", "post_ffw_norm", width, 1);
    } else {
        map_norm(map, "post_attention_layernorm", "ffn_norm", width, 1);
    }
    if (map->config->sizes.experts)
        map_experts(map);
    else
        map_dense_ffn(map);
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
    const char *name =
        find(map, "language_model.lm_head", ".weight") ? "language_model.lm_head" : "lm_head";
    stored_tensor *head = find(map, name, ".weight");
    if (map->config->tied && (!head || same_contents(head, embedding))) {
        if (head) head->is_used = true;
        return;
    }
    const model_sizes *sizes = &map->config->sizes;
    map_linear(map, (linear){name, "output", sizes->vocabulary, sizes->width, false, 0});
    map->plan->outline.has_output = true;
}

static keel_status map_rope_divisors(mapper *map, float **divisors) {
    size_t count = map->config->sizes.head_size / 2;
    *divisors = NEW_ARRAY(float, count);
    if (!*divisors) return FAIL_MEMORY(map->err, "rope_freqs.weight");
    rope_frequency_divisors(&map->config->rope, map->config->sizes.head_size, *divisors);
    begin_tensor(map, "rope_freqs", ".weight", (shape){1, {count}});
    add_part(map, (tensor_part){.data = (const uint8_t *)*divisors,
                                .type = TYPE_F32,
                                .rows = 1,
                                .row_weights = count});
    return map->status;
}

static keel_status check_leftovers(const checkpoint_config *config, const safetensors *stored,
                                   keel_error *err) {
    size_t for_images = 0;
    for (size_t i = 0; i < stored->count; i++) {
        const char *name = stored->tensors[i].name;
        /* Old checkpoints store these, but transformers computes them from the config. */
        bool is_derived = slice_ends_with(slice_of(name), slice_of("rotary_emb.inv_freq"));
        if (stored->tensors[i].is_used || is_derived) continue;
        if (config->kind->family != FAMILY_GEMMA3 ||
            !(strstr(name, "vision_tower.") || strstr(name, "multi_modal_projector.")))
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
    const model_sizes *sizes = &config->sizes;
    plan->outline = (model_outline){.layers = sizes->layers, .experts = sizes->experts};
    plan->outline.is_70b = recipe_is_70b(slice_of(config->kind->architecture), sizes->layers,
                                         sizes->heads, sizes->kv_heads);
    mapper map = {.config = config, .stored = stored, .plan = plan, .err = err};
    const char *root = find_root(stored);
    snprintf(map.from_prefix, sizeof map.from_prefix, "%s", root);
    const stored_tensor *embedding = find(&map, "embed_tokens", ".weight");
    map_linear(&map,
               (linear){"embed_tokens", "token_embd", sizes->vocabulary, sizes->width, false, 0});
    map_norm(&map, "norm", "output_norm", sizes->width, 1);
    for (uint32_t layer = 0; layer < sizes->layers; layer++) {
        snprintf(map.from_prefix, sizeof map.from_prefix, "%slayers.%u.", root, layer);
        snprintf(map.to_prefix, sizeof map.to_prefix, "blk.%u.", layer);
        map_layer(&map);
    }
    TRY(map.status);
    map_output(&map, embedding);
    TRY(map.status);
    if (config->rope.scaling == ROPE_LLAMA3) TRY(map_rope_divisors(&map, rope_divisors));
    return check_leftovers(config, stored, err);
}
