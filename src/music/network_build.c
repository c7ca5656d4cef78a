/* A network's weights, by name. */
#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "music/network_parts.h"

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
    return music_find_tensor(net->file, network_name(net, name).text) != NULL;
}

size_t network_side(network *net, const char *name, int side) {
    const gguf_tensor *tensor;
    if (network_failed(net) || music_get_tensor(net->file, network_name(net, name).text, &tensor,
                                                &net->b.error) != KEEL_OK)
        return 1;
    return tensor->dims[side];
}

/* NULL after any failure. */
static const gguf_tensor *take_tensor(network *net, const char *name, size_t rows, size_t cols) {
    const gguf_tensor *tensor = NULL;
    if (!network_failed(net))
        (void)music_get_shaped(net->file, network_name(net, name).text, SHAPE(rows, cols), &tensor,
                               &net->b.error);
    return tensor;
}

/* It takes over the source's memory, even on failure. */
static value_id add_weight(network *net, const char *name, tensor_type type, size_t rows,
                           size_t cols, network_weight source) {
    network_parts *parts = net->parts;
    source.value = build_weight(&net->b, network_name(net, name).text, (int32_t)parts->source_count,
                                type, 1, rows, cols);
    if (!network_failed(net) &&
        (!(source.data || source.recipe) ||
         !RESERVE(parts->sources, parts->source_capacity, parts->source_count + 1)))
        (void)FAIL_MEMORY(&net->b.error, "the list of a network's weights");
    if (network_failed(net)) {
        mem_free(source.floats);
        mem_free(source.recipe);
        return NO_VALUE;
    }
    parts->sources[parts->source_count++] = source;
    return source.value;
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
    const gguf_tensor *tensor = take_tensor(net, name, rows, cols);
    if (!has_rows(net, tensor, cols, first, count)) return NO_VALUE;
    const uint8_t *data = tensor->data + first * type_row_bytes(tensor->type, cols);
    for (size_t i = 0; i < net->parts->source_count; i++) {
        const network_weight *known = &net->parts->sources[i];
        const graph_value *value = &net->b.made.values[known->value];
        if (known->data == data && value->type == tensor->type && value->rows.fixed == count &&
            value->cols == cols)
            return known->value;
    }
    return add_weight(net, name, tensor->type, count, cols, (network_weight){.data = data});
}

value_id network_matrix(network *net, const char *name, size_t rows, size_t cols) {
    return network_matrix_rows(net, name, rows, cols, 0, rows);
}

value_id network_vector(network *net, const char *name, size_t count) {
    const gguf_tensor *tensor = take_tensor(net, name, 1, count);
    if (!has_rows(net, tensor, count, 0, 1)) return NO_VALUE;
    float *floats = NEW_ARRAY(float, count);
    if (floats) type_decode_row(tensor->type, tensor->data, count, floats);
    return add_weight(net, name, TYPE_F32, 1, count,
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

value_id network_computed(network *net, const char *name, size_t rows, size_t cols,
                          weight_maker *make, const void *recipe, size_t recipe_bytes) {
    void *copy = mem_alloc(1, MAX(recipe_bytes, 1));
    if (copy && recipe_bytes) memcpy(copy, recipe, recipe_bytes);
    return add_weight(net, name, TYPE_F32, rows, cols,
                      (network_weight){.make = make, .recipe = copy});
}

keel_status network_finish(network *net, keel_error *err) {
    network_parts *parts = net->parts;
    TRY(builder_finish(&net->b, &parts->graph, err));
    parts->sizes = parts->plan.bounds = parts->graph->bounds;
    return KEEL_OK;
}
