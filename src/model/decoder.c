#include "model/decoder.h"

#include "model/architectures.h"

const char *decoder_stem(decoder *d, const char *name) {
    const tensor_info *row = table_find(d->config->architecture->tensors, name);
    if (row) return table_stem(d->config, row);
    if (!network_failed(d->net))
        error_set(&d->b->error, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                  "the table of %s has no tensor %s", d->config->info.architecture, name);
    return name;
}

value_id decoder_norm(decoder *d, const char *name, value_id x) {
    const char *stem = decoder_stem(d, name);
    size_t group = network_side(d->net, name_with(stem, ".weight").text, 0);
    return layer_rms_norm(d->net, stem, x, group, d->config->norm_epsilon);
}

value_id decoder_linear(decoder *d, const char *name, value_id x) {
    const char *stem = decoder_stem(d, name);
    layer_linears(d->net, &stem, 1, x, OPTIONAL_BIAS, &x);
    return x;
}

static size_t layer_index(const decoder *d) {
    return (size_t)(d->layer - d->config->layers);
}

qkv decoder_qkv(decoder *d, value_id x) {
    if (d->layer->cache_back) return (qkv){decoder_linear(d, "attn_q", x), NO_VALUE, NO_VALUE};
    const char *stems[] = {decoder_stem(d, "attn_q"), decoder_stem(d, "attn_k"),
                           decoder_stem(d, "attn_v")};
    value_id y[COUNT_OF(stems)];
    layer_linears(d->net, stems, COUNT_OF(stems), x, OPTIONAL_BIAS, y);
    return (qkv){y[0], y[1], y[2]};
}

qkv decoder_rope(decoder *d, qkv heads, rope_pairing pairing) {
    value_id table = d->rope_tables[layer_index(d)];
    heads.q = build_rope(d->b, heads.q, table, d->layer->head_size, pairing);
    if (!d->layer->cache_back)
        heads.k = build_rope(d->b, heads.k, table, d->layer->head_size, pairing);
    return heads;
}

static token_layout layout_of(const decoder *d, pool_kind pool) {
    return (token_layout){.positions = d->in.positions,
                          .sequences = d->in.sequences,
                          .slots = d->in.slots[pool],
                          .lengths = d->in.lengths,
                          .pages = d->in.pages[pool],
                          .sequence_count = d->shape->sequences,
                          .sequence_pages = d->shape->table_pages,
                          .page_count = d->shape->pool_pages[pool]};
}

static kv_store store_in_cache(decoder *d, qkv heads) {
    const layer_config *layer = d->layer;
    kv_store store = {.layout = layout_of(d, layer->window ? POOL_WINDOW : POOL_FULL),
                      .heads = layer->kv_heads,
                      .head_size = layer->head_size};
    kv_store_add_states(d->net, &store, d->shape->key_type, d->shape->value_type);
    layer_store(d->net, &store, heads.k, heads.v);
    return store;
}

static bool is_last_layer(const decoder *d) {
    return d->layer == &d->config->layers[d->config->info.layers - 1];
}

value_id decoder_wanted_rows(decoder *d, value_id x) {
    return is_last_layer(d) ? build_gather(d->b, x, d->in.output_rows) : x;
}

static token_layout wanted_tokens(const decoder *d, token_layout layout) {
    if (!is_last_layer(d)) return layout;
    layout.positions = d->in.output_positions;
    layout.sequences = d->in.output_sequences;
    return layout;
}

value_id decoder_short_conv(decoder *d, const char *name, value_id x, value_id *residual) {
    token_layout layout = layout_of(d, POOL_WINDOW), askers = wanted_tokens(d, layout);
    kv_store history = layer_store_history(d->net, &layout, x);
    *residual = decoder_wanted_rows(d, *residual);
    return layer_short_conv(d->net, decoder_stem(d, name), d->layer->conv_taps, &askers, &history);
}

value_id decoder_attention(decoder *d, qkv heads, value_id *residual) {
    kv_store *store = &d->stores[layer_index(d) - d->layer->cache_back];
    if (!d->layer->cache_back) *store = store_in_cache(d, heads);
    token_layout askers = wanted_tokens(d, store->layout);
    heads.q = decoder_wanted_rows(d, heads.q);
    *residual = decoder_wanted_rows(d, *residual);
    attention_view view = {
        .causal = true, .window = d->layer->window, .scale = d->config->attention_scale};
    return layer_attend(d->net, heads.q, &askers, store, view);
}

value_id decoder_ffn(decoder *d, value_id x) {
    ffn_stems stems = {decoder_stem(d, "ffn_gate"), decoder_stem(d, "ffn_up"),
                       decoder_stem(d, "ffn_down")};
    return layer_gated_ffn(d->net, stems, x, d->config->architecture->activation, OPTIONAL_BIAS);
}

value_id decoder_experts(decoder *d, value_id x) {
    value_id scores = layer_linear_without_bias(d->net, decoder_stem(d, "ffn_gate_inp"), x);
    expert_settings settings = {.count = d->layer->experts,
                                .used = d->layer->experts_used,
                                .width = d->layer->expert_width,
                                .activation = d->config->architecture->activation};
    return layer_experts(d->net, (ffn_stems){"ffn_gate", "ffn_up", "ffn_down"}, x, scores,
                         &settings);
}
