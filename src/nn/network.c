#include "nn/network.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

void network_scope(network *net, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(net->scope.text, sizeof net->scope.text, format, values);
    va_end(values);
}

tensor_name name_with(const char *stem, const char *suffix) {
    tensor_name name;
    if (snprintf(name.text, sizeof name.text, "%s%s", stem, suffix) < 0) name.text[0] = '\0';
    return name;
}

tensor_name network_name(const network *net, const char *name) {
    return name_with(net->scope.text, name);
}

bool network_has(const network *net, const char *name) {
    return gguf_find_tensor(net->file, network_name(net, name).text) != NULL;
}

size_t network_side(network *net, const char *name, int side) {
    const gguf_tensor *tensor;
    if (network_failed(net) ||
        tensor_get(net->file, network_name(net, name).text, &tensor, &net->b.error) != KEEL_OK)
        return 1;
    return tensor->dims[side];
}

void network_require(network *net, const char *name) {
    (void)network_side(net, name, 0);
}

static void fail_memory(network *net) {
    (void)FAIL_MEMORY(&net->b.error, "the list of a network's weights");
}

/* Where its name lies, since two files may have tensors of one name. */
static slice identity_of(const gguf_tensor *tensor) {
    return (slice){(const char *)&tensor->name.data, sizeof tensor->name.data};
}

static void mark_taken(network *net, const gguf_tensor *tensor, int32_t newest) {
    if (!name_map_put(&net->taken, identity_of(tensor), newest)) fail_memory(net);
}

/* NULL after any failure. */
static const gguf_tensor *take_tensor(network *net, const char *name, torch_shape shape) {
    const gguf_tensor *tensor = NULL;
    if (!network_failed(net))
        (void)tensor_get_shaped(net->file, network_name(net, name).text, shape, &tensor,
                                &net->b.error);
    if (tensor && name_map_get(&net->taken, identity_of(tensor)) < 0) mark_taken(net, tensor, 0);
    return network_failed(net) ? NULL : tensor;
}

static void weight_free(network_weight *weight) {
    mem_free(weight->stack);
    mem_free(weight->floats);
    mem_free(weight->recipe);
}

/* It takes over the weight's memory, even on failure. */
static value_id add_stack(network *net, const char *name, tensor_type type, size_t matrices,
                          size_t rows, size_t cols, network_weight weight) {
    weight.file = net->file;
    weight.value = build_weight(&net->b, network_name(net, name).text, (int32_t)net->weight_count,
                                type, matrices, rows, cols);
    if (!network_failed(net) &&
        (!(weight.data || weight.stack || weight.recipe) ||
         !RESERVE(net->weights, net->weight_capacity, net->weight_count + 1)))
        fail_memory(net);
    if (network_failed(net)) {
        weight_free(&weight);
        return NO_VALUE;
    }
    net->weights[net->weight_count++] = weight;
    return weight.value;
}

static value_id add_weight(network *net, const char *name, tensor_type type, size_t rows,
                           size_t cols, network_weight weight) {
    return add_stack(net, name, type, 1, rows, cols, weight);
}

/* False, with the error set, unless the rows are whole blocks inside the tensor. */
static bool has_rows(network *net, const gguf_tensor *tensor, size_t cols, size_t first,
                     size_t count) {
    if (!tensor) return false;
    size_t rows = cols ? tensor->weights / cols : 0;
    if (count <= rows && first <= rows - count &&
        cols % (size_t)type_info_of(tensor->type)->scheme.block_weights == 0)
        return true;
    error_set(&net->b.error, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
              "%s: tensor %.*s has %zu rows, but the model calls for %zu from row %zu",
              gguf_path(net->file), SLICE_SHOWN(tensor->name), rows, count, first);
    return false;
}

value_id network_matrix_rows(network *net, const char *name, size_t rows, size_t cols, size_t first,
                             size_t count) {
    const gguf_tensor *tensor = take_tensor(net, name, SHAPE(rows, cols));
    if (!has_rows(net, tensor, cols, first, count)) return NO_VALUE;
    const uint8_t *data = tensor->data + first * type_row_bytes(tensor->type, cols);
    int32_t newest = name_map_get(&net->taken, identity_of(tensor));
    for (int32_t link = newest; link > 0; link = net->weights[link - 1].earlier) {
        const network_weight *known = &net->weights[link - 1];
        const graph_value *value = &net->b.made.values[known->value];
        if (known->data == data && value->rows.fixed == count && value->cols == cols)
            return known->value;
    }
    value_id value = add_weight(net, name, tensor->type, count, cols,
                                (network_weight){.data = data, .earlier = newest});
    if (!network_failed(net)) mark_taken(net, tensor, (int32_t)net->weight_count);
    return value;
}

value_id network_matrix(network *net, const char *name, size_t rows, size_t cols) {
    return network_matrix_rows(net, name, rows, cols, 0, rows);
}

static tensor_name expert_name(const char *stacked, size_t expert) {
    tensor_name name;
    const char *end = strstr(stacked, "_exps.");
    snprintf(name.text, sizeof name.text, "%.*s.%zu.weight", end ? (int)(end - stacked) : 0,
             stacked, expert);
    return name;
}

static value_id separate_experts(network *net, const char *stem, size_t count, size_t rows,
                                 size_t cols) {
    const void **stack = NEW_ARRAY(const void *, count);
    tensor_type type = TYPE_F32;
    for (size_t i = 0; stack && i < count; i++) {
        const gguf_tensor *tensor = take_tensor(net, expert_name(stem, i).text, SHAPE(rows, cols));
        if (!tensor) break;
        if (i == 0) type = tensor->type;
        if (tensor->type != type)
            error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED, "use a newer conversion of the model",
                      "%s: tensor %.*s is %s, but the experts before it are %s",
                      gguf_path(net->file), SLICE_SHOWN(tensor->name), type_name(tensor->type),
                      type_name(type));
        stack[i] = tensor->data;
    }
    return add_stack(net, stem, type, count, rows, cols, (network_weight){.stack = stack});
}

value_id network_stack(network *net, const char *name, size_t matrices, size_t rows, size_t cols,
                       size_t first, size_t count) {
    if (count == rows && !network_has(net, name) && network_has(net, expert_name(name, 0).text))
        return separate_experts(net, name, matrices, rows, cols);
    const gguf_tensor *tensor = gguf_find_tensor(net->file, network_name(net, name).text);
    bool is_flat = tensor && tensor->dims[1] == matrices * rows;
    tensor = take_tensor(net, name,
                         is_flat ? SHAPE(matrices * rows, cols) : SHAPE(matrices, rows, cols));
    if (!has_rows(net, tensor, cols, (matrices - 1) * rows + first, count)) return NO_VALUE;
    const void **stack = NEW_ARRAY(const void *, matrices);
    for (size_t i = 0; stack && i < matrices; i++)
        stack[i] = tensor->data + (i * rows + first) * type_row_bytes(tensor->type, cols);
    return add_stack(net, name, tensor->type, matrices, count, cols,
                     (network_weight){.stack = stack});
}

/* NULL after any failure. The caller frees them. */
static float *take_floats(network *net, const char *name, torch_shape shape) {
    float *floats = NULL;
    if (take_tensor(net, name, shape))
        (void)tensor_read_floats(net->file, network_name(net, name).text, shape, &floats,
                                 &net->b.error);
    return floats;
}

float network_number(network *net, const char *name) {
    float *floats = take_floats(net, name, SHAPE(1));
    float number = floats ? *floats : 1;
    mem_free(floats);
    return number;
}

value_id network_flat(network *net, const char *name, size_t rows, size_t cols) {
    float *floats = take_floats(net, name, SHAPE(rows, cols));
    return add_weight(net, name, TYPE_F32, 1, rows * cols,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_columns_of(network *net, const char *name, size_t rows, size_t cols, size_t first,
                            size_t count) {
    const gguf_tensor *tensor = take_tensor(net, name, SHAPE(rows, cols));
    if (!tensor) return NO_VALUE;
    if (tensor->type == TYPE_F32 && (rows == 1 || count == cols))
        return add_weight(net, name, TYPE_F32, rows, count,
                          (network_weight){.data = tensor->data + first * sizeof(float)});
    float *floats = take_floats(net, name, SHAPE(rows, cols));
    for (size_t row = 0; floats && row < rows; row++)
        memmove(floats + row * count, floats + row * cols + first, count * sizeof *floats);
    return add_weight(net, name, TYPE_F32, rows, count,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_vector(network *net, const char *name, size_t count) {
    const gguf_tensor *tensor = take_tensor(net, name, SHAPE(count));
    if (!has_rows(net, tensor, count, 0, 1)) return NO_VALUE;
    if (tensor->type == TYPE_F32)
        return add_weight(net, name, TYPE_F32, 1, count, (network_weight){.data = tensor->data});
    float *floats = NEW_ARRAY(float, count);
    if (floats) type_decode_row(tensor->type, tensor->data, count, floats);
    return add_weight(net, name, TYPE_F32, 1, count,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_columns(network *net, const char *name, size_t rows, size_t cols) {
    const gguf_tensor *tensor = take_tensor(net, name, SHAPE(rows, cols));
    if (!tensor) return NO_VALUE;
    float *stored = NEW_ARRAY(float, tensor->weights);
    float *floats = stored ? NEW_ARRAY(float, tensor->weights) : NULL;
    if (floats) type_decode_row(tensor->type, tensor->data, tensor->weights, stored);
    for (size_t i = 0; floats && i < tensor->weights; i++)
        floats[i % cols * rows + i / cols] = stored[i];
    mem_free(stored);
    return add_weight(net, name, TYPE_F32, 1, tensor->weights,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_constant(network *net, const char *name, const float *data, size_t rows,
                          size_t cols) {
    if (network_failed(net)) return NO_VALUE;
    float *floats = NEW_ARRAY(float, rows *cols);
    if (floats && data) memcpy(floats, data, rows * cols * sizeof *data);
    return add_weight(net, name, TYPE_F32, rows, cols,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_filled(network *net, const char *name, float value, size_t count) {
    float *floats = NEW_ARRAY(float, count);
    for (size_t i = 0; floats && i < count; i++) floats[i] = value;
    return add_weight(net, name, TYPE_F32, 1, count,
                      (network_weight){.data = floats, .floats = floats});
}

value_id network_computed_stack(network *net, const char *name, size_t matrices, size_t rows,
                                size_t cols, weight_maker *make, const void *recipe,
                                size_t recipe_bytes) {
    const void **stack = NEW_ARRAY(const void *, matrices);
    void *copy = stack ? mem_alloc(1, MAX(recipe_bytes, 1)) : NULL;
    if (copy && recipe_bytes) memcpy(copy, recipe, recipe_bytes);
    if (!copy && !network_failed(net)) fail_memory(net);
    return add_stack(net, name, TYPE_F32, matrices, rows, cols,
                     (network_weight){.stack = stack, .make = make, .recipe = copy});
}

value_id network_computed(network *net, const char *name, size_t rows, size_t cols,
                          weight_maker *make, const void *recipe, size_t recipe_bytes) {
    return network_computed_stack(net, name, 1, rows, cols, make, recipe, recipe_bytes);
}

void network_refuse_unbound(network *net, bool (*is_excused)(const void *user, slice name),
                            const void *user) {
    for (size_t i = 0; i < gguf_tensor_count(net->file) && !network_failed(net); i++) {
        slice name = gguf_tensor_at(net->file, i)->name;
        if (name_map_get(&net->taken, identity_of(gguf_tensor_at(net->file, i))) >= 0 ||
            is_excused(user, name))
            continue;
        error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED,
                  "use a text-only file of a supported model; if this is one, download it again",
                  "%s: tensor %.*s is no part of the model that the file's keys describe, and the "
                  "results could be wrong without it",
                  gguf_path(net->file), SLICE_SHOWN(name));
    }
}

size_t network_cols(const network *net, value_id value) {
    const graph *g = net->graph ? net->graph : &net->b.made;
    return value >= 0 && (size_t)value < g->value_count ? g->values[value].cols : 1;
}

keel_status network_finish(network *net, keel_error *err) {
    name_map_free(&net->taken);
    net->taken = (name_map){0};
    return builder_finish(&net->b, &net->graph, err);
}

void network_free(network *net) {
    for (size_t i = 0; i < net->weight_count; i++) weight_free(&net->weights[i]);
    mem_free(net->weights);
    name_map_free(&net->taken);
    graph_free(net->graph);
    mem_free(net->b.made.values);
    mem_free(net->b.made.nodes);
    *net = (network){0};
}
