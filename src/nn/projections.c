#include "nn/projections.h"

#include "nn/adapters.h"

size_t projection_rows(network *net, const char *stem, value_id x) {
    tensor_name weight = name_with(stem, ".weight");
    size_t count = 1;
    for (int side = 0; side < GGUF_MAX_DIMS; side++) count *= network_side(net, weight.text, side);
    return MAX(count / network_cols(net, x), 1);
}

void refuse_tensor(network *net, const char *name, const char *why) {
    if (!network_failed(net) && network_has(net, name))
        error_set(&net->b.error, KEEL_ERROR_FORMAT, "download the model's files again",
                  "%s has the tensor %s, which is %s", gguf_path(net->file),
                  network_name(net, name).text, why);
}

static projection with_rows(network *net, projection matrix, value_id x) {
    if (!matrix.rows) matrix.rows = matrix.count = projection_rows(net, matrix.stem, x);
    return matrix;
}

static value_id multiply(network *net, projection matrix, value_id x) {
    value_id weight = network_matrix_rows(net, name_with(matrix.stem, ".weight").text, matrix.rows,
                                          network_cols(net, x), matrix.first, matrix.count);
    return build_matmul(&net->b, weight, x);
}

static value_id finish(network *net, projection matrix, bias_rule rule, value_id x, value_id y) {
    tensor_name scale = name_with(matrix.stem, ".scale"), bias = name_with(matrix.stem, ".bias");
    if (network_has(net, scale.text) && network_side(net, scale.text, 0) == 1)
        y = build_scale(&net->b, y, network_number(net, scale.text));
    y = adapt_product(net, matrix, 1, network_cols(net, x), x, NO_VALUE, y);
    if (rule == NO_BIAS) refuse_tensor(net, bias.text, "no part of the model");
    if (!network_has(net, bias.text)) return y;
    return build_add(
        &net->b, y, network_columns_of(net, bias.text, 1, matrix.rows, matrix.first, matrix.count));
}

void layer_projections(network *net, const projection *matrices, size_t count, value_id x,
                       bias_rule rule, value_id *y) {
    for (size_t i = 0; i < count; i++) y[i] = multiply(net, with_rows(net, matrices[i], x), x);
    for (size_t i = 0; i < count; i++)
        y[i] = finish(net, with_rows(net, matrices[i], x), rule, x, y[i]);
}
