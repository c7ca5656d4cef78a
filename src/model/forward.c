/* What the forward passes of all decoders share: the inputs, the embedding and the head. The layers
 * between are the architecture's. */
#include "base/alloc.h"
#include "model/architectures.h"
#include "model/contents.h"

static value_id index_input(decoder *d, const char *name, row_count rows) {
    return build_input(d->b, name, TYPE_I32, rows, 1);
}

static const char *const pool_names[POOL_COUNT] = {[POOL_FULL] = "", [POOL_WINDOW] = "window "};

void forward_add_row_inputs(decoder *d, row_count tokens, row_count outputs) {
    d->in.tokens = d->config->info.is_trunk ? NO_VALUE : index_input(d, "tokens", tokens);
    d->in.positions = index_input(d, "positions", tokens);
    d->in.rope_positions = index_input(d, "rope positions", tokens);
    d->in.sequences = index_input(d, "sequences", tokens);
    d->in.output_rows = index_input(d, "output rows", outputs);
    d->in.output_positions = index_input(d, "output positions", outputs);
    d->in.output_sequences = index_input(d, "output sequences", outputs);
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        d->in.slots[pool] = d->in.pages[pool] == NO_VALUE
                                ? NO_VALUE
                                : index_input(d, name_with(pool_names[pool], "slots").text, tokens);
}

static void add_inputs(decoder *d, forward_pass *pass) {
    const model_info *info = &d->config->info;
    row_count tokens = build_symbol(d->b, d->shape->tokens);
    row_count outputs = build_symbol(d->b, d->shape->outputs);
    row_count sequences = fixed_rows(d->shape->sequences);
    d->in.lengths = index_input(d, "lengths", sequences);
    for (pool_kind pool = 0; pool < (pool_kind)POOL_COUNT; pool++)
        d->in.pages[pool] = model_has_pool(info, pool)
                                ? build_input(d->b, name_with(pool_names[pool], "pages").text,
                                              TYPE_I32, sequences, d->shape->table_pages)
                                : NO_VALUE;
    forward_add_row_inputs(d, tokens, outputs);
    d->in.embeddings = d->in.lookups = d->in.runs = d->in.marks = NO_VALUE;
    if (info->is_trunk || d->shape->stage.before)
        d->in.embeddings = build_input(d->b, "embeddings", TYPE_F32, tokens,
                                       (size_t)info->width * MAX(d->config->streams, 1));
    if (info->lookup.width)
        d->in.lookups = build_input(d->b, "lookups", TYPE_F32, tokens, info->lookup.width);
    if (model_has_pool(info, POOL_RECURRENT)) {
        d->in.runs = build_input(d->b, "runs", TYPE_I32, sequences, RUN_FIELDS);
        d->in.marks = build_input(d->b, "marks", TYPE_I32, tokens, MARK_FIELDS);
    }
    pass->token_symbol = tokens.symbol;
    pass->output_symbol = outputs.symbol;
    pass->inputs = d->in;
}

static void add_picture_inputs(decoder *d, forward_pass *pass) {
    const model_config *config = d->config;
    picture_inputs in = {NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE};
    row_count tokens = {pass->token_symbol, 0};
    if (d->shape->picture_tokens) {
        in.rows = build_input(d->b, "pictures", TYPE_F32, tokens, picture_width(&config->info));
        in.keeps = build_input(d->b, "keeps", TYPE_F32, tokens, 1);
        if (config->rope_sections[1] || config->rope_sections[2])
            d->in.rope_positions = in.places = build_input(d->b, "places", TYPE_I32, tokens, 3);
        if (config->info.pictures.seen_whole)
            in.sights = build_input(d->b, "sights", TYPE_I32, tokens, 2);
    }
    d->pictures = pass->pictures = in;
}

/* A picture's rows take the place of its tokens' embeddings, and are not scaled. */
static value_id add_pictures(decoder *d, value_id x) {
    if (!d->shape->picture_tokens) return x;
    x = build_weighted_sum(d->b, x, d->pictures.keeps);
    return build_add(d->b, x, build_view_cols(d->b, d->pictures.rows, 0, d->config->info.width));
}

value_id forward_layers(decoder *d, value_id x) {
    const model_config *config = d->config;
    stage_range stage = d->shape->stage;
    if (config->architecture->start && !stage.before) x = config->architecture->start(d, x);
    for (uint32_t i = stage.before; i < config->info.layers - stage.after; i++) {
        network_scope(d->net, "%s", table_scope(config, LAYER, i).text);
        d->b->layer++;
        d->layer = &config->layers[i];
        x = config->architecture->layer(d, x);
    }
    network_scope(d->net, "%s", table_scope(config, ONCE, 0).text);
    if (stage.after) return x;
    d->b->layer++;
    if (config->architecture->finish) return config->architecture->finish(d, x);
    return decoder_norm(d, config->architecture->final_norm, x);
}

static value_id embedding_of(decoder *d) {
    return network_matrix(d->net, EMBEDDING_TENSOR, d->config->info.vocab_size,
                          d->config->info.width);
}

value_id forward_embed(decoder *d, value_id tokens) {
    value_id x = build_gather(d->b, embedding_of(d), tokens);
    x = adapt_gather(d->net, "token_embd", d->config->info.vocab_size, tokens, x);
    return d->config->embedding_scale != 1 ? build_scale(d->b, x, d->config->embedding_scale) : x;
}

value_id forward_head(decoder *d, value_id x) {
    const model_config *config = d->config;
    if (network_has(d->net, "output.weight"))
        x = decoder_linear(d, "output", x);
    else
        x = layer_optional_bias(d->net, "output", build_matmul(d->b, embedding_of(d), x));
    if (config->logit_scale != 1) x = build_scale(d->b, x, config->logit_scale);
    return config->logit_cap != 0 ? build_soft_cap(d->b, x, config->logit_cap) : x;
}

/* A later stage works out again what the architecture's `start` carries to its layers. Only inputs
 * for each layer depend on the embedding, and the streams are in the hidden states. */
static value_id first_rows(decoder *d) {
    const model_config *config = d->config;
    value_id x = d->in.embeddings;
    if (!d->shape->stage.before || config->per_layer_width)
        x = add_pictures(d, forward_embed(d, d->in.tokens));
    if (!d->shape->stage.before) return x;
    if (config->architecture->start && !config->streams) config->architecture->start(d, x);
    return d->in.embeddings;
}

/* From tokens to logits. An MTP block needs the hidden state of every token. */
static value_id add_whole_model(decoder *d, forward_pass *pass) {
    d->keeps_all_rows = d->shape->mtp_tokens > 0;
    value_id x = forward_layers(d, first_rows(d));
    if (d->shape->stage.after) return x;
    if (d->keeps_all_rows) {
        pass->hidden = x;
        build_output(d->b, "hidden states", x);
        x = build_gather(d->b, x, d->in.output_rows);
    }
    return forward_head(d, x);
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
    TRY(model_check_writes(m, err));
    kv_store *stores = NEW_ARRAY(kv_store, m->config.info.layers);
    network *net = stores ? NEW(network) : NULL;
    if (!net) {
        mem_free(stores);
        return FAIL_MEMORY(err, "the model's graph");
    }
    *net = (network){.file = m->file,
                     .title = "the model",
                     .adapters = m->adapters,
                     .adapter_count = m->adapter_count};
    pass->net = net;
    decoder d = {.net = net, .b = &net->b, .config = &m->config, .shape = shape, .stores = stores};
    add_inputs(&d, pass);
    add_picture_inputs(&d, pass);
    rotations_build(&d, m, shape->stage.before, m->config.info.layers - shape->stage.after);
    pass->logits =
        m->config.info.is_trunk ? forward_layers(&d, d.in.embeddings) : add_whole_model(&d, pass);
    build_output(d.b, "logits", pass->logits);
    if (shape->mtp_tokens) mtp_build(&d, m, &pass->mtp);
    mem_free(stores);
    bool is_whole = !shape->stage.before && !shape->stage.after;
    for (size_t i = 0; is_whole && i <= m->adapter_count; i++) {
        net->file = i < m->adapter_count ? m->adapters[i].file : m->file;
        network_refuse_unbound(net, is_used_elsewhere, m);
    }
    keel_status status = network_finish(d.net, err);
    pass->graph = net->graph;
    if (status != KEEL_OK) forward_free(pass);
    return status;
}

/* The layers from the last that fills a cache have only the wanted rows, so none starts a stage
 * after it. An assistant reads the last cache with a window, and the last without. */
bool model_can_cut(const model *m, uint32_t layer) {
    const model_config *config = &m->config;
    bool fills_cache = false, has_kind[2] = {0}, keeps_kind[2] = {0};
    for (uint32_t i = 0; i < config->info.layers; i++) {
        const layer_config *each = &config->layers[i];
        has_kind[each->window > 0] = true;
        if (i < layer) continue;
        if (i - each->cache_back < layer) return false;
        keeps_kind[each->window > 0] = true;
        fills_cache |= !each->cache_back && layer_has_mixer(each);
    }
    return fills_cache &&
           (!config->info.mtp.shares_cache || !memcmp(has_kind, keeps_kind, sizeof has_kind));
}

void forward_free(forward_pass *pass) {
    if (pass->net) network_free(pass->net);
    mem_free(pass->net);
    *pass = (forward_pass){0};
}
