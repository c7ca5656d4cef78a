#include <math.h>

#include "nn/layers.h"

token_layout layout_create(network *net, row_count tokens, size_t sequences, size_t longest) {
    builder *b = &net->b;
    token_layout layout = {.sequence_count = sequences,
                           .sequence_pages = ceil_div(MAX(longest, 1), PAGE_TOKENS)};
    layout.page_count = sequences * layout.sequence_pages;
    layout.positions = build_input(b, "positions", TYPE_I32, tokens, 1);
    layout.sequences = build_input(b, "sequences", TYPE_I32, tokens, 1);
    layout.slots = build_input(b, "slots", TYPE_I32, tokens, 1);
    layout.lengths = build_input(b, "lengths", TYPE_I32, fixed_rows(sequences), 1);
    layout.pages = build_input(b, "pages", TYPE_I32, fixed_rows(sequences), layout.sequence_pages);
    return layout;
}

void kv_store_add_states(network *net, kv_store *store, tensor_type key_type,
                         tensor_type value_type) {
    size_t pages = store->layout.page_count, cols = store->heads * store->head_size;
    store->keys = build_kv_state(&net->b, network_name(net, "keys").text, key_type, pages, cols);
    store->values = store->latent_size ? store->keys
                                       : build_kv_state(&net->b, network_name(net, "values").text,
                                                        value_type, pages, cols);
}

kv_store kv_store_create(network *net, const token_layout *layout, tensor_type type, size_t heads,
                         size_t head_size) {
    kv_store store = {.layout = *layout, .heads = heads, .head_size = head_size};
    kv_store_add_states(net, &store, type, type);
    return store;
}

/* Four bits cannot hold a head with a few large columns, so such a cache holds rotated heads. The
 * rotation spreads those columns over the rest, and changes no score. */
static value_id rotate_for(network *net, const kv_store *store, value_id state, value_id x) {
    if (network_failed(net)) return NO_VALUE;
    tensor_type type = net->b.made.values[state].type;
    if (type != TYPE_Q4_0 && type != TYPE_Q4_1) return x;
    size_t sizes = store->head_size | store->latent_size;
    return build_hadamard(&net->b, x, sizes & -sizes);
}

void layer_store(network *net, const kv_store *store, value_id keys, value_id values) {
    keys = rotate_for(net, store, store->keys, keys);
    if (!store->latent_size) values = rotate_for(net, store, store->values, values);
    build_store_keys(&net->b, store->keys, keys, store->layout.slots, store->head_size);
    if (!store->latent_size)
        build_store_values(&net->b, store->values, values, store->layout.slots, store->head_size);
}

value_id layer_attend(network *net, value_id queries, const token_layout *askers,
                      const kv_store *store, attention_view view) {
    if (network_failed(net)) return NO_VALUE;
    attention_context context = {store->keys,       store->values,         askers->positions,
                                 askers->sequences, store->layout.lengths, store->layout.pages,
                                 view.extra};
    attention_settings settings = {.heads = network_cols(net, queries) / store->head_size,
                                   .kv_heads = store->heads,
                                   .scale = view.scale != 0 ? view.scale
                                                            : 1 / sqrtf((float)store->head_size),
                                   .causal = view.causal,
                                   .window = view.window,
                                   .latent_size = store->latent_size,
                                   .sinks = view.sinks,
                                   .block_size = view.block_size};
    queries = rotate_for(net, store, store->keys, queries);
    value_id mixed = build_attention(&net->b, queries, &context, &settings);
    return rotate_for(net, store, store->values, mixed);
}

kv_store layer_store_history(network *net, const token_layout *layout, value_id x) {
    /* A state is stored in heads, whose size changes no result. */
    size_t cols = network_cols(net, x), size = 128;
    while (cols % size) size--;
    kv_store store = {.layout = *layout, .keys = NO_VALUE, .heads = cols / size, .head_size = size};
    store.values = build_kv_state(&net->b, network_name(net, "history").text, TYPE_F32,
                                  layout->page_count, cols);
    build_store_values(&net->b, store.values, x, layout->slots, size);
    return store;
}

value_id layer_short_conv(network *net, const char *stem, size_t taps, const token_layout *askers,
                          const kv_store *history) {
    value_id weights = network_columns(net, name_with(stem, ".weight").text,
                                       history->heads * history->head_size, taps);
    attention_context context = {.values = history->values,
                                 .positions = askers->positions,
                                 .sequences = askers->sequences,
                                 .pages = history->layout.pages};
    return build_short_conv(&net->b, weights, &context, history->head_size);
}

value_id qwen_attention(network *net, const char *stem, value_id x, const qwen_settings *settings) {
    const kv_store *store = &settings->store;
    size_t size = store->head_size;
    value_id q = layer_linear_without_bias(net, name_with(stem, ".q_proj").text, x);
    value_id k = layer_linear_without_bias(net, name_with(stem, ".k_proj").text, x);
    value_id v = layer_linear_without_bias(net, name_with(stem, ".v_proj").text, x);
    q = layer_rms_norm(net, name_with(stem, ".q_norm").text, q, size, settings->epsilon);
    k = layer_rms_norm(net, name_with(stem, ".k_norm").text, k, size, settings->epsilon);
    q = build_rope(&net->b, q, settings->rope_table, size, ROPE_HALVES);
    k = build_rope(&net->b, k, settings->rope_table, size, ROPE_HALVES);
    layer_store(net, store, k, v);
    value_id h = layer_attend(net, q, &store->layout, store, settings->view);
    return layer_linear_without_bias(net, name_with(stem, ".o_proj").text, h);
}

value_id qwen_block(network *net, value_id x, const qwen_settings *settings) {
    size_t width = network_cols(net, x);
    value_id h = layer_rms_norm(net, "input_layernorm", x, width, settings->epsilon);
    h = qwen_attention(net, "self_attn", h, settings);
    x = build_add(&net->b, h, x);
    h = layer_rms_norm(net, "post_attention_layernorm", x, width, settings->epsilon);
    h = layer_swiglu(net, "mlp", h);
    return build_add(&net->b, h, x);
}
