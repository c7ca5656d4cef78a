/* What the forward passes of all decoders share: the inputs, the embedding and the head. The layers
 * between are the architecture's. */
#include "base/alloc.h"
#include "model/architectures.h"
#include "model/contents.h"

static value_id index_input(decoder *d, const char *name, row_count rows) {
    return build_input(d->b, name, TYPE_I32, rows, 1);
}

static void add_page_inputs(decoder *d, row_count tokens) {
    const model_info *info = &d->config->info;
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        d->in.slots[pool] = d->in.pages[pool] = NO_VALUE;
    for (size_t i = 0; i < info->cache_count; i++) {
        pool_kind pool = info->caches[i].pool;
        if (pool == POOL_RECURRENT || d->in.slots[pool] != NO_VALUE) continue;
        const char *kind = pool == POOL_WINDOW ? "window " : "";
        d->in.slots[pool] = index_input(d, name_with(kind, "slots").text, tokens);
        d->in.pages[pool] = build_input(d->b, name_with(kind, "pages").text, TYPE_I32,
                                        fixed_rows(d->shape->sequences), d->shape->table_pages);
    }
}

static void add_inputs(decoder *d, forward_pass *pass) {
    const model_info *info = &d->config->info;
    row_count tokens = build_symbol(d->b, d->shape->tokens);
    row_count outputs = build_symbol(d->b, d->shape->outputs);
    d->in.tokens = d->in.embeddings = NO_VALUE;
    if (info->is_trunk)
        d->in.embeddings = build_input(d->b, "embeddings", TYPE_F32, tokens, info->width);
    else
        d->in.tokens = index_input(d, "tokens", tokens);
    d->in.positions = index_input(d, "positions", tokens);
    d->in.rope_positions = index_input(d, "rope positions", tokens);
    d->in.sequences = index_input(d, "sequences", tokens);
    d->in.output_rows = index_input(d, "output rows", outputs);
    d->in.output_positions = index_input(d, "output positions", outputs);
    d->in.output_sequences = index_input(d, "output sequences", outputs);
    d->in.lengths = index_input(d, "lengths", fixed_rows(d->shape->sequences));
    add_page_inputs(d, tokens);
    d->in.lookups = d->in.runs = d->in.marks = NO_VALUE;
    if (info->lookup.width)
        d->in.lookups = build_input(d->b, "lookups", TYPE_F32, tokens, info->lookup.width);
    if (model_has_pool(info, POOL_RECURRENT)) {
        row_count runs = fixed_rows(d->shape->sequences);
        d->in.runs = build_input(d->b, "runs", TYPE_I32, runs, RUN_FIELDS);
        d->in.marks = build_input(d->b, "marks", TYPE_I32, tokens, MARK_FIELDS);
    }
    pass->token_symbol = tokens.symbol;
    pass->output_symbol = outputs.symbol;
    pass->inputs = d->in;
}

/* From embeddings to hidden states. */
static value_id add_layers(decoder *d, value_id x) {
    const model_config *config = d->config;
    if (config->architecture->start) x = config->architecture->start(d, x);
    for (uint32_t i = 0; i < config->info.layers; i++) {
        network_scope(d->net, "%s", table_scope(config, LAYER, i).text);
        d->b->layer++;
        d->layer = &config->layers[i];
        x = config->architecture->layer(d, x);
    }
    network_scope(d->net, "%s", table_scope(config, ONCE, 0).text);
    d->b->layer++;
    if (config->architecture->finish) return config->architecture->finish(d, x);
    return decoder_norm(d, config->architecture->final_norm, x);
}

/* From tokens to logits. */
static value_id add_whole_model(decoder *d) {
    const model_config *config = d->config;
    value_id embedding =
        network_matrix(d->net, EMBEDDING_TENSOR, config->info.vocab_size, config->info.width);
    value_id x = build_gather(d->b, embedding, d->in.tokens);
    if (config->embedding_scale != 1) x = build_scale(d->b, x, config->embedding_scale);
    x = add_layers(d, x);
    if (network_has(d->net, "output.weight"))
        x = decoder_linear(d, "output", x);
    else
        x = layer_optional_bias(d->net, "output", build_matmul(d->b, embedding, x));
    if (config->logit_scale != 1) x = build_scale(d->b, x, config->logit_scale);
    return config->logit_cap != 0 ? build_soft_cap(d->b, x, config->logit_cap) : x;
}

static bool is_used_elsewhere(const void *user, slice name) {
    const model *m = user;
    if (!m->config.info.is_trunk) return table_excuses(&m->config, name);
    return slice_ends_with(name, slice_of("embed_tokens.weight")) ||
           slice_is(name, "lm_head.weight");
}

keel_status forward_build(const model *m, const forward_shape *shape, forward_pass *pass,
                          keel_error *err) {
    *pass = (forward_pass){0};
    kv_store *stores = NEW_ARRAY(kv_store, m->config.info.layers);
    network *net = stores ? NEW(network) : NULL;
    if (!net) {
        mem_free(stores);
        return FAIL_MEMORY(err, "the model's graph");
    }
    *net = (network){.file = m->file, .title = "the model"};
    pass->net = net;
    decoder d = {.net = net, .b = &net->b, .config = &m->config, .shape = shape, .stores = stores};
    add_inputs(&d, pass);
    rotations_build(&d, m, 0, m->config.info.layers);
    pass->logits = m->config.info.is_trunk ? add_layers(&d, d.in.embeddings) : add_whole_model(&d);
    build_output(d.b, "logits", pass->logits);
    mem_free(stores);
    network_refuse_unbound(d.net, is_used_elsewhere, m);
    keel_status status = network_finish(d.net, err);
    pass->graph = net->graph;
    if (status != KEEL_OK) forward_free(pass);
    return status;
}

void forward_free(forward_pass *pass) {
    if (pass->net) network_free(pass->net);
    mem_free(pass->net);
    *pass = (forward_pass){0};
}
