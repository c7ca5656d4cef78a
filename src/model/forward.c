/* The forward pass of a decoder-only transformer. Back ends fuse only neighbouring nodes, so the
 * order of the statements here matters for speed. */
#include <stdio.h>

#include "base/alloc.h"
#include "model/contents.h"
#include "model/tensors.h"
#include "model/trunk.h"

typedef struct {
    const model *m;
    const model_config *config;
    const model_info *info;
    const forward_shape *shape;
    builder *b;
    tensor_binder tensors;
    forward_inputs in;
    value_id rope_tables[POOL_COUNT];
    char prefix[24]; /* of the tensors' names: "blk.3." */
} network;

typedef struct {
    char text[64];
} name_text;

static name_text name_of(const network *n, const char *stem, const char *suffix) {
    name_text name;
    if (n->info->is_trunk) stem = trunk_stem(stem);
    snprintf(name.text, sizeof name.text, "%s%s%s", n->prefix, stem, suffix);
    return name;
}

/* Blocks */

static value_id norm(network *n, const char *stem, value_id x, size_t size) {
    value_id gain = bind_vector(&n->tensors, name_of(n, stem, ".weight").text, size);
    return build_rms_norm(n->b, x, gain, n->config->norm_epsilon);
}

static value_id project(network *n, const char *stem, value_id x, size_t from, size_t to) {
    value_id weight = bind_matrix(&n->tensors, name_of(n, stem, ".weight").text, to, from);
    return build_matmul(n->b, weight, x);
}

static value_id add_bias_if_any(network *n, const char *stem, value_id x, size_t size) {
    name_text name = name_of(n, stem, ".bias");
    if (!gguf_find_tensor(n->m->file, name.text)) return x;
    return build_add(n->b, x, bind_vector(&n->tensors, name.text, size));
}

static value_id project_by_experts(network *n, const char *stem, value_id x, value_id chosen,
                                   size_t from, size_t to) {
    tensor_shape shape = {n->info->experts, to, from};
    value_id weight = bind_experts(&n->tensors, name_of(n, stem, "").text, shape);
    return build_expert_matmul(n->b, weight, x, chosen);
}

static attention_context store_in_cache(network *n, pool_kind pool, value_id k, value_id v) {
    size_t head_size = n->info->head_size, size = n->info->kv_heads * head_size;
    size_t pages = n->shape->pool_pages[pool];
    attention_context cache = {.positions = n->in.positions,
                               .sequences = n->in.sequences,
                               .lengths = n->in.lengths,
                               .pages = n->in.pages[pool]};
    cache.keys = build_kv_state(n->b, name_of(n, "keys", "").text, n->shape->key_type, pages, size);
    cache.values =
        build_kv_state(n->b, name_of(n, "values", "").text, n->shape->value_type, pages, size);
    build_store_keys(n->b, cache.keys, k, n->in.slots[pool], head_size);
    build_store_values(n->b, cache.values, v, n->in.slots[pool], head_size);
    return cache;
}

/* The pass */

static value_id attention_block(network *n, value_id x, pool_kind pool, bool last_layer) {
    const model_config *config = n->config;
    size_t width = n->info->width, head_size = n->info->head_size;
    size_t q_size = n->info->heads * head_size, kv_size = n->info->kv_heads * head_size;

    value_id h = norm(n, "attn_norm", x, width);
    value_id q = project(n, "attn_q", h, width, q_size);
    value_id k = project(n, "attn_k", h, width, kv_size);
    value_id v = project(n, "attn_v", h, width, kv_size);
    q = add_bias_if_any(n, "attn_q", q, q_size);
    k = add_bias_if_any(n, "attn_k", k, kv_size);
    v = add_bias_if_any(n, "attn_v", v, kv_size);
    if (config->head_norms) {
        q = norm(n, "attn_q_norm", q, head_size);
        k = norm(n, "attn_k_norm", k, head_size);
    }
    q = build_rope(n->b, q, n->rope_tables[pool], head_size, config->pairing);
    k = build_rope(n->b, k, n->rope_tables[pool], head_size, config->pairing);
    attention_context cache = store_in_cache(n, pool, k, v);

    /* With the last keys and values stored, only tokens whose logits are wanted still matter. */
    if (last_layer) {
        q = build_gather(n->b, q, n->in.output_rows);
        x = build_gather(n->b, x, n->in.output_rows);
        cache.positions = n->in.output_positions;
        cache.sequences = n->in.output_sequences;
    }

    attention_settings settings = {.heads = n->info->heads,
                                   .kv_heads = n->info->kv_heads,
                                   .scale = config->attention_scale,
                                   .causal = true,
                                   .window = pool == POOL_WINDOW ? n->info->window : 0};
    h = build_attention(n->b, q, &cache, &settings);
    h = project(n, "attn_output", h, q_size, width);
    h = add_bias_if_any(n, "attn_output", h, width);
    if (config->post_norms) h = norm(n, "post_attention_norm", h, width);
    return build_add(n->b, h, x);
}

static value_id dense_ffn(network *n, value_id h) {
    size_t width = n->info->width, inner = n->info->ffn_width;
    value_id gate = project(n, "ffn_gate", h, width, inner);
    value_id up = project(n, "ffn_up", h, width, inner);
    gate = add_bias_if_any(n, "ffn_gate", gate, inner);
    up = add_bias_if_any(n, "ffn_up", up, inner);
    h = build_glu(n->b, gate, up, n->config->activation);
    h = project(n, "ffn_down", h, inner, width);
    return add_bias_if_any(n, "ffn_down", h, width);
}

static value_id expert_ffn(network *n, value_id h) {
    size_t width = n->info->width, inner = n->info->ffn_width;
    value_id scores = project(n, "ffn_gate_inp", h, width, n->info->experts);
    value_id chosen = build_top_k(n->b, scores, n->info->experts_used);
    value_id shares = build_softmax_at(n->b, scores, chosen);
    value_id gate = project_by_experts(n, "ffn_gate", h, chosen, width, inner);
    value_id up = project_by_experts(n, "ffn_up", h, chosen, width, inner);
    h = build_glu(n->b, gate, up, n->config->activation);
    h = project_by_experts(n, "ffn_down", h, chosen, inner, width);
    return build_weighted_sum(n->b, h, shares);
}

static value_id ffn_block(network *n, value_id x) {
    value_id h = norm(n, "ffn_norm", x, n->info->width);
    h = n->info->experts ? expert_ffn(n, h) : dense_ffn(n, h);
    if (n->config->post_norms) h = norm(n, "post_ffw_norm", h, n->info->width);
    return build_add(n->b, h, x);
}

static value_id trunk(network *n, value_id x) {
    bool alone = n->info->is_trunk;
    const char *prefix = alone ? n->config->trunk_prefix : "";
    for (uint32_t layer = 0; layer < n->info->layers; layer++) {
        snprintf(n->prefix, sizeof n->prefix, "%s%s.%u.", prefix, alone ? "layers" : "blk", layer);
        n->b->layer++;
        pool_kind pool = n->config->windowed[layer] ? POOL_WINDOW : POOL_FULL;
        x = attention_block(n, x, pool, layer + 1 == n->info->layers);
        x = ffn_block(n, x);
    }
    snprintf(n->prefix, sizeof n->prefix, "%s", prefix);
    n->b->layer++;
    return norm(n, "output_norm", x, n->info->width);
}

static value_id decoder(network *n) {
    const model_config *config = n->config;
    size_t width = n->info->width, vocab_size = n->info->vocab_size;

    value_id embedding = bind_matrix(&n->tensors, EMBEDDING_TENSOR, vocab_size, width);
    value_id x = build_gather(n->b, embedding, n->in.tokens);
    if (config->embedding_scale != 1) x = build_scale(n->b, x, config->embedding_scale);
    x = trunk(n, x);
    bool tied = !gguf_find_tensor(n->m->file, "output.weight");
    x = tied ? build_matmul(n->b, embedding, x) : project(n, "output", x, width, vocab_size);
    x = add_bias_if_any(n, "output", x, vocab_size);
    return config->logit_cap != 0 ? build_soft_cap(n->b, x, config->logit_cap) : x;
}

/* Inputs */

static value_id index_input(network *n, const char *name, row_count rows) {
    return build_input(n->b, name, TYPE_I32, rows, 1);
}

static void add_pool(network *n, pool_kind pool, row_count tokens) {
    n->in.slots[pool] = n->in.pages[pool] = NO_VALUE;
    if (!memchr(n->config->windowed, pool == POOL_WINDOW, n->info->layers)) return;
    snprintf(n->prefix, sizeof n->prefix, "%s", pool == POOL_WINDOW ? "window " : "");
    n->in.slots[pool] = index_input(n, name_of(n, "slots", "").text, tokens);
    n->in.pages[pool] = build_input(n->b, name_of(n, "pages", "").text, TYPE_I32,
                                    fixed_rows(n->shape->sequences), n->shape->table_pages);
    const rope_spectrum *rope = &n->m->rope[pool];
    value_id frequencies =
        bind_computed(&n->tensors, name_of(n, "rope frequencies", "").text, rope->frequencies,
                      n->info->head_size / 2, n->config->rope[pool].divisors);
    n->rope_tables[pool] = build_rope_table(n->b, n->in.positions, frequencies, rope->factor);
}

static void add_inputs(network *n, forward_pass *pass) {
    row_count tokens = build_symbol(n->b, n->shape->tokens);
    row_count outputs = build_symbol(n->b, n->shape->outputs);
    n->in.tokens = n->in.embeddings = NO_VALUE;
    if (n->info->is_trunk)
        n->in.embeddings = build_input(n->b, "embeddings", TYPE_F32, tokens, n->info->width);
    else
        n->in.tokens = index_input(n, "tokens", tokens);
    n->in.positions = index_input(n, "positions", tokens);
    n->in.sequences = index_input(n, "sequences", tokens);
    n->in.output_rows = index_input(n, "output rows", outputs);
    n->in.output_positions = index_input(n, "output positions", outputs);
    n->in.output_sequences = index_input(n, "output sequences", outputs);
    n->in.lengths = index_input(n, "lengths", fixed_rows(n->shape->sequences));
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) add_pool(n, pool, tokens);
    pass->token_symbol = tokens.symbol;
    pass->output_symbol = outputs.symbol;
    pass->inputs = n->in;
}

keel_status forward_build(const model *m, const forward_shape *shape, forward_pass *pass,
                          keel_error *err) {
    *pass = (forward_pass){0};
    builder b = {0};
    network n = {.m = m, .config = &m->config, .info = &m->config.info, .shape = shape, .b = &b};
    n.tensors =
        (tensor_binder){.file = m->file, .b = &b, .pass = pass, .is_trunk = n.info->is_trunk};
    add_inputs(&n, pass);
    pass->logits = n.info->is_trunk ? trunk(&n, n.in.embeddings) : decoder(&n);
    build_output(&b, "logits", pass->logits);
    bind_finish(&n.tensors);
    keel_status status = builder_finish(&b, &pass->graph, err);
    if (status != KEEL_OK) forward_free(pass);
    return status;
}

void forward_free(forward_pass *pass) {
    for (size_t i = 0; i < pass->weight_count; i++) mem_free(pass->weights[i].data);
    mem_free(pass->weights);
    graph_free(pass->graph);
    *pass = (forward_pass){0};
}
