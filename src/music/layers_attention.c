#include <math.h>

#include "base/alloc.h"
#include "music/layers.h"

token_layout layout_create(network *net, row_count tokens, size_t sequences, size_t longest) {
    builder *b = &net->b;
    token_layout layout = {.sequence_count = sequences,
                           .sequence_pages = ceil_div(MAX(longest, 1), PAGE_TOKENS)};
    layout.positions = build_input(b, "positions", TYPE_I32, tokens, 1);
    layout.sequences = build_input(b, "sequences", TYPE_I32, tokens, 1);
    layout.slots = build_input(b, "slots", TYPE_I32, tokens, 1);
    layout.lengths = build_input(b, "lengths", TYPE_I32, fixed_rows(sequences), 1);
    layout.pages = build_input(b, "pages", TYPE_I32, fixed_rows(sequences), layout.sequence_pages);
    return layout;
}

static bool runs_fit(const token_layout *layout, const token_run *runs, size_t count, size_t rows) {
    size_t longest = layout->sequence_pages * PAGE_TOKENS, total = 0;
    for (const token_run *run = runs; run < runs + count; run++) {
        if (run->sequence >= layout->sequence_count || run->first > longest ||
            run->count > longest - run->first)
            return false;
        total += run->count;
    }
    return total == rows;
}

keel_status layout_write(network *net, const token_layout *layout, const token_run *runs,
                         size_t count, keel_error *err) {
    size_t rows = network_rows(net, layout->positions);
    size_t page_count = layout->sequence_count * layout->sequence_pages;
    if (!runs_fit(layout, runs, count, rows))
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "the tokens of %s do not fit its rows and sequences", net->title);
    int32_t *positions = NEW_ARRAY(int32_t, 3 * rows + layout->sequence_count + page_count);
    if (!positions) return FAIL_MEMORY(err, "the tokens' positions");
    int32_t *sequences = positions + rows, *slots = sequences + rows, *lengths = slots + rows;
    int32_t *pages = lengths + layout->sequence_count;
    for (size_t i = 0; i < page_count; i++) pages[i] = (int32_t)i;
    size_t row = 0;
    for (const token_run *run = runs; run < runs + count; run++) {
        size_t end = run->first + run->count;
        lengths[run->sequence] = MAX(lengths[run->sequence], (int32_t)end);
        for (size_t position = run->first; position < end; position++, row++) {
            positions[row] = (int32_t)position;
            sequences[row] = (int32_t)run->sequence;
            slots[row] = (int32_t)(run->sequence * layout->sequence_pages * PAGE_TOKENS + position);
        }
    }
    const value_id inputs[] = {layout->positions, layout->sequences, layout->slots, layout->lengths,
                               layout->pages};
    const int32_t *const columns[] = {positions, sequences, slots, lengths, pages};
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < COUNT_OF(inputs) && status == KEEL_OK; i++)
        status = network_write(net, inputs[i], columns[i], err);
    mem_free(positions);
    return status;
}

kv_store kv_store_create(network *net, const token_layout *layout, tensor_type type, size_t heads,
                         size_t head_size) {
    size_t pages = layout->sequence_count * layout->sequence_pages, cols = heads * head_size;
    kv_store store = {.layout = *layout, .heads = heads, .head_size = head_size};
    store.keys = build_kv_state(&net->b, network_name(net, "keys").text, type, pages, cols);
    store.values = build_kv_state(&net->b, network_name(net, "values").text, type, pages, cols);
    return store;
}

void layer_store(network *net, const kv_store *store, value_id keys, value_id values) {
    build_store_keys(&net->b, store->keys, keys, store->layout.slots, store->head_size);
    build_store_values(&net->b, store->values, values, store->layout.slots, store->head_size);
}

value_id layer_attend(network *net, value_id queries, const token_layout *askers,
                      const kv_store *store, attention_view view) {
    if (network_failed(net)) return NO_VALUE;
    attention_context context = {store->keys,       store->values,         askers->positions,
                                 askers->sequences, store->layout.lengths, store->layout.pages};
    attention_settings settings = {.heads = network_cols(net, queries) / store->head_size,
                                   .kv_heads = store->heads,
                                   .scale = 1 / sqrtf((float)store->head_size),
                                   .causal = view.causal,
                                   .window = view.window};
    return build_attention(&net->b, queries, &context, &settings);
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
