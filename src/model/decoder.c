#include "model/decoder.h"

#include "model/architectures.h"

static const tensor_info *find_row(const decoder *d, const char *name) {
    return table_find(d->config->architecture->tensors, name);
}

static projection locate(decoder *d, const char *name) {
    const tensor_info *row = find_row(d, name);
    if (row)
        return table_locate(d->net->file, d->config, d->layer ? d->layer : d->config->layers,
                            d->net->scope.text, row);
    if (!network_failed(d->net))
        error_set(&d->b->error, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                  "the table of %s has no tensor %s", d->config->info.architecture, name);
    return (projection){.stem = ""};
}

const char *decoder_stem(decoder *d, const char *name) {
    return locate(d, name).stem;
}

static tensor_name full_name(decoder *d, const char *name) {
    const tensor_info *row = find_row(d, name);
    return name_with(decoder_stem(d, name), row ? table_suffix(row) : "");
}

bool decoder_has(decoder *d, const char *name) {
    return find_row(d, name) && network_has(d->net, full_name(d, name).text);
}

value_id decoder_vector(decoder *d, const char *name) {
    tensor_name full = full_name(d, name);
    size_t count = network_side(d->net, full.text, 0) * network_side(d->net, full.text, 1);
    return network_vector(d->net, full.text, count);
}

value_id decoder_plain_norm(decoder *d, value_id x, size_t group) {
    return layer_plain_norm(d->net, x, group, 1, d->config->norm_epsilon);
}

value_id decoder_norm(decoder *d, const char *name, value_id x) {
    const char *stem = decoder_stem(d, name);
    size_t group = network_side(d->net, name_with(stem, ".weight").text, 0);
    return layer_rms_norm(d->net, stem, x, group, d->config->norm_epsilon);
}

void decoder_linears(decoder *d, const char *const *names, size_t count, value_id x, value_id *y) {
    projection matrices[MAX_MERGED];
    count = MIN(count, MAX_MERGED);
    for (size_t i = 0; i < count; i++) matrices[i] = locate(d, names[i]);
    layer_projections(d->net, matrices, count, x, OPTIONAL_BIAS, y);
}

value_id decoder_linear(decoder *d, const char *name, value_id x) {
    decoder_linears(d, &name, 1, x, &x);
    return x;
}

static size_t layer_index(const decoder *d) {
    return (size_t)(d->layer - d->config->layers);
}

qkv decoder_qkv(decoder *d, value_id x) {
    if (d->layer->cache_back) return (qkv){decoder_linear(d, "attn_q", x), NO_VALUE, NO_VALUE};
    value_id y[3];
    decoder_linears(d, (const char *[]){"attn_q", "attn_k", "attn_v"}, COUNT_OF(y), x, y);
    return (qkv){y[0], y[1], y[2]};
}

value_id decoder_rotate(decoder *d, value_id x, size_t head_size, rope_pairing pairing) {
    if (!d->layer->rotated) return x;
    value_id table = decoder_live_rows(d, d->rope_tables[layer_index(d)]);
    return build_rope(d->b, x, table, head_size, pairing);
}

qkv decoder_rope(decoder *d, qkv heads, rope_pairing pairing) {
    heads.q = decoder_rotate(d, heads.q, d->layer->head_size, pairing);
    if (!d->layer->cache_back) heads.k = decoder_rotate(d, heads.k, d->layer->head_size, pairing);
    return heads;
}

token_layout decoder_layout(const decoder *d, pool_kind pool) {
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
    kv_store store = {.layout = decoder_layout(d, layer->window ? POOL_WINDOW : POOL_FULL),
                      .heads = layer->kv_heads,
                      .head_size = layer->head_size,
                      .latent_size = d->config->latent.rank};
    const kv_store *last =
        d->shares_stores && layer_index(d) ? &d->stores[layer_index(d) - 1] : NULL;
    if (last && last->heads == store.heads && last->head_size == store.head_size)
        store = *last;
    else
        kv_store_add_states(d->net, &store, d->shape->key_type, d->shape->value_type);
    layer_store(d->net, &store, heads.k, heads.v);
    return store;
}

/* The last layer that fills a cache. An MTP layer is a model to itself. */
static const layer_config *narrowing_layer(const decoder *d) {
    if (d->keeps_all_rows) return LAYERS_END(d->config);
    if (layer_index(d) >= d->config->info.layers) return d->layer;
    const layer_config *last = &d->config->layers[d->config->info.layers - 1];
    while (last > d->config->layers && (last->cache_back || !layer_has_mixer(last))) last--;
    return last;
}

value_id decoder_wanted_rows(decoder *d, value_id x) {
    return d->layer == narrowing_layer(d) ? build_gather(d->b, x, d->in.output_rows) : x;
}

value_id decoder_live_rows(decoder *d, value_id x) {
    return d->layer > narrowing_layer(d) ? build_gather(d->b, x, d->in.output_rows) : x;
}

token_layout decoder_wanted_layout(const decoder *d, token_layout layout) {
    if (d->layer < narrowing_layer(d)) return layout;
    layout.positions = d->in.output_positions;
    layout.sequences = d->in.output_sequences;
    return layout;
}

value_id decoder_short_conv(decoder *d, const char *name, value_id x, value_id *residual) {
    token_layout layout = decoder_layout(d, POOL_WINDOW), askers = decoder_wanted_layout(d, layout);
    kv_store history = layer_store_history(d->net, &layout, x);
    *residual = decoder_wanted_rows(d, *residual);
    return layer_short_conv(d->net, decoder_stem(d, name), d->layer->conv_taps, &askers, &history);
}

value_id decoder_attention(decoder *d, qkv heads, value_id *residual) {
    return decoder_attention_with(d, heads, (attention_view){0}, residual);
}

/* Logits are never wanted inside a picture, so a layer that narrows need not see one whole. */
static bool sees_pictures_whole(const decoder *d) {
    whole_pictures rule = d->config->info.pictures.seen_whole;
    if (!d->shape->picture_tokens || d->layer->cache_back == OTHER_MODELS_CACHE) return false;
    return d->layer < narrowing_layer(d) &&
           (rule == WHOLE_IN_ALL_LAYERS || (rule == WHOLE_IN_WINDOWS && d->layer->window));
}

value_id decoder_attention_with(decoder *d, qkv heads, attention_view view, value_id *residual) {
    size_t index = layer_index(d), back = d->layer->cache_back;
    kv_store *store = &d->stores[index];
    if (back != OTHER_MODELS_CACHE)
        *store = back ? d->stores[index - back] : store_in_cache(d, heads);
    token_layout askers = decoder_wanted_layout(d, decoder_layout(d, POOL_FULL));
    if (sees_pictures_whole(d)) askers.positions = d->pictures.sights;
    heads.q = decoder_wanted_rows(d, heads.q);
    *residual = decoder_wanted_rows(d, *residual);
    view.causal = !d->config->info.embedding.sees_ahead;
    /* An encoder's window has the token in its middle. */
    view.window = view.causal || !d->layer->window ? d->layer->window : d->layer->window / 2 + 1;
    view.scale = d->config->attention_scale;
    return layer_attend(d->net, heads.q, &askers, store, view);
}

static ffn_matrices locate_ffn(decoder *d, const char *suffix) {
    tensor_name gate = name_with("ffn_gate", suffix);
    ffn_matrices matrices = {.up = locate(d, name_with("ffn_up", suffix).text),
                             .down = locate(d, name_with("ffn_down", suffix).text)};
    if (find_row(d, gate.text)) matrices.gate = locate(d, gate.text);
    return matrices;
}

static value_id ffn_with(decoder *d, const char *suffix, value_id x) {
    ffn_matrices matrices = locate_ffn(d, suffix);
    return layer_ffn(d->net, &matrices, x, d->config->architecture->activation, OPTIONAL_BIAS);
}

value_id decoder_ffn(decoder *d, value_id x) {
    return ffn_with(d, "", x);
}

expert_choice decoder_route(decoder *d, value_id x) {
    value_id logits = decoder_linear(d, "ffn_gate_inp", x);
    const char *name = "exp_probs_b.bias";
    bool has_bias = d->config->router.is_sigmoid && decoder_has(d, name);
    value_id bias = has_bias ? decoder_vector(d, name) : NO_VALUE;
    return layer_route(d->net, logits, bias, d->layer->experts_used, &d->config->router);
}

value_id decoder_chosen_experts(decoder *d, value_id x, expert_choice choice) {
    ffn_matrices matrices = locate_ffn(d, "_exps");
    expert_settings settings = {.count = d->layer->experts,
                                .width = d->layer->expert_width,
                                .activation = d->config->architecture->activation,
                                .scales_shares = find_row(d, "ffn_down_exps.scale") != NULL};
    return layer_experts(d->net, &matrices, x, choice, &settings);
}

value_id decoder_add_shared_expert(decoder *d, value_id x, value_id sum) {
    if (!d->layer->shared_width) return sum;
    value_id h = ffn_with(d, "_shexp", x);
    if (find_row(d, "ffn_gate_inp_shexp")) {
        value_id gate = decoder_linear(d, "ffn_gate_inp_shexp", x);
        gate = build_activate(d->b, gate, ACTIVATION_SIGMOID);
        h = build_weighted_sum(d->b, h, gate);
    }
    return build_add(d->b, h, sum);
}

value_id decoder_experts(decoder *d, value_id x) {
    value_id sum = decoder_chosen_experts(d, x, decoder_route(d, x));
    return decoder_add_shared_expert(d, x, sum);
}
