#include "nn/adapters.h"

/* Makes names stand for the adapter's tensors. False if it has none for this matrix. */
static bool enter(network *net, const adapter *each, const char *stem) {
    net->file = each->file;
    return stem && network_has(net, name_with(stem, ".weight.lora_a").text);
}

static value_id add_term(network *net, const adapter *each, size_t rank, value_id thin,
                         value_id weight, value_id ids, value_id y) {
    builder *b = &net->b;
    float scale = each->alpha != 0 ? each->scale * each->alpha / (float)rank : each->scale;
    thin = build_scale(b, thin, scale);
    value_id term =
        ids == NO_VALUE ? build_matmul(b, weight, thin) : build_expert_matmul(b, weight, thin, ids);
    return build_add(b, term, y);
}

value_id adapt_product(network *net, projection matrix, size_t experts, size_t cols, value_id x,
                       value_id ids, value_id y) {
    const gguf_file *own = net->file;
    for (size_t i = 0; i < net->adapter_count; i++) {
        const adapter *each = &net->adapters[i];
        if (each->add_term) {
            y = each->add_term(each->user, net, matrix.stem, x, y);
            continue;
        }
        /* An adapter may have a merged tensor's parts apart. */
        projection place = matrix;
        if (!enter(net, each, place.stem))
            place = (projection){.stem = matrix.part, .rows = matrix.count, .count = matrix.count};
        if (!enter(net, each, place.stem)) continue;
        tensor_name a = name_with(place.stem, ".weight.lora_a");
        tensor_name b = name_with(place.stem, ".weight.lora_b");
        size_t rank = network_side(net, a.text, 1);
        value_id thin, weight;
        if (ids == NO_VALUE) {
            thin = build_matmul(&net->b, network_matrix(net, a.text, rank, cols), x);
            weight = network_matrix_rows(net, b.text, place.rows, rank, place.first, place.count);
        } else {
            weight = network_stack(net, a.text, experts, rank, cols, 0, rank);
            thin = build_expert_matmul(&net->b, weight, x, ids);
            weight =
                network_stack(net, b.text, experts, place.rows, rank, place.first, place.count);
        }
        y = add_term(net, each, rank, thin, weight, ids, y);
    }
    net->file = own;
    return y;
}

value_id adapt_gather(network *net, const char *stem, size_t rows, value_id ids, value_id y) {
    const gguf_file *own = net->file;
    for (size_t i = 0; i < net->adapter_count; i++) {
        const adapter *each = &net->adapters[i];
        if (!enter(net, each, stem)) continue;
        tensor_name a = name_with(stem, ".weight.lora_a"), b = name_with(stem, ".weight.lora_b");
        size_t rank = network_side(net, a.text, 0);
        value_id thin = build_gather(&net->b, network_matrix(net, a.text, rows, rank), ids);
        value_id weight = network_matrix(net, b.text, network_cols(net, y), rank);
        y = add_term(net, each, rank, thin, weight, NO_VALUE, y);
    }
    net->file = own;
    return y;
}
