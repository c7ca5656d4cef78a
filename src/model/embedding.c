#include "model/embedding.h"

#include "base/alloc.h"
#include "model/architectures.h"
#include "model/contents.h"

void config_read_embedding(key_reader *keys, model_config *config) {
    embedding_info *info = &config->info.embedding;
    const architecture *arch = config->architecture;
    /* Some files hold llama.cpp's -1, for "unspecified". A classifier's file may have no key. */
    uint32_t pooling = key_uint_or(keys, "pooling_type", 0, UINT32_MAX, UINT32_MAX);
    if (pooling <= POOLING_RANK)
        info->pooling = (pooling_kind)pooling;
    else if (arch->is_encoder && gguf_find_tensor(keys->file, "cls.output.weight"))
        info->pooling = POOLING_RANK;
    info->sees_ahead =
        !key_bool_or(keys, "attention.causal", !arch->is_encoder) || arch->is_encoder;
    if (info->sees_ahead && !arch->is_encoder && !info->pooling)
        keys->status = FAIL(keys->err, KEEL_ERROR_UNSUPPORTED, "use a model that generates text",
                            "%s is an embedding model: key %s is false", gguf_path(keys->file),
                            key_name(keys, "attention.causal").text);
}

keel_status model_check_writes(const model *m, keel_error *err) {
    const model_info *info = &m->config.info;
    if (!model_embeds(info)) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give it to `keel embed` or `keel serve`",
                "%s is %s, which writes no text", gguf_path(m->file),
                info->embedding.pooling == POOLING_RANK ? "a reranker" : "an embedding model");
}

static void check_layers(const model *m, network *net) {
    const model_info *info = &m->config.info;
    bool only_attends = !info->lookup.width && !m->config.indexer.heads;
    for (size_t i = 0; i < info->cache_count; i++)
        only_attends = only_attends && info->caches[i].kv_heads;
    if (!only_attends)
        error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED, "use an embedding model",
                  "%s: keel does not embed with a %s model", gguf_path(m->file),
                  info->architecture);
}

static void check_no_adapters(const model *m, network *net) {
    if (m->adapter_count)
        error_set(&net->b.error, KEEL_ERROR_UNSUPPORTED, "merge the adapter into the model",
                  "%s: keel applies no LoRA adapter while it embeds", gguf_path(m->file));
}

static void add_inputs(decoder *d, embedding_pass *pass) {
    row_count tokens = build_symbol(d->b, d->shape->tokens);
    row_count outputs = build_symbol(d->b, d->shape->outputs);
    row_count texts = fixed_rows(d->shape->sequences);
    forward_inputs *in = &d->in;
    in->embeddings = in->lookups = in->runs = in->marks = in->pages[POOL_WINDOW] = NO_VALUE;
    in->lengths = build_input(d->b, "lengths", TYPE_I32, texts, 1);
    in->pages[POOL_FULL] = build_input(d->b, "pages", TYPE_I32, texts, d->shape->table_pages);
    forward_add_row_inputs(d, tokens, outputs);
    in->rope_positions = in->positions;
    in->pages[POOL_WINDOW] = in->pages[POOL_FULL];
    in->slots[POOL_WINDOW] = in->slots[POOL_FULL];
    pass->token_types = d->token_types = d->config->info.embedding.token_types
                                             ? build_input(d->b, "token types", TYPE_I32, tokens, 1)
                                             : NO_VALUE;
    pass->token_symbol = tokens.symbol;
    pass->output_symbol = outputs.symbol;
    pass->inputs = *in;
}

static value_id project_if_present(network *net, const char *stem, value_id x) {
    if (network_has(net, name_with(stem, ".weight").text))
        layer_projections(net, &(projection){.stem = stem}, 1, x, OPTIONAL_BIAS, &x);
    return x;
}

/* Without its head a reranker still gives numbers, which mean nothing. */
static void require_head(network *net, const char *name) {
    if (!network_failed(net) && !network_has(net, name))
        error_set(&net->b.error, KEEL_ERROR_FORMAT,
                  "give -hf a reranker's original repository, which keel converts with its head",
                  "%s cannot rerank: it lacks the tensor %s of a reranker's head",
                  gguf_path(net->file), name);
}

static value_id add_ranking_head(decoder *d, value_id x) {
    require_head(d->net, "cls.output.weight");
    if (d->config->architecture->is_encoder) {
        require_head(d->net, "cls.weight");
        x = build_soft_cap(d->b, project_if_present(d->net, "cls", x), 1);
    }
    return project_if_present(d->net, "cls.output", x);
}

static void add_head(decoder *d, pooling_kind pooling, embedding_pass *pass) {
    row_count texts = build_symbol(d->b, d->shape->sequences);
    pass->pooled_symbol = texts.symbol;
    pass->pooled = pass->result = NO_VALUE;
    pass->size = d->config->info.width;
    if (pooling != POOLING_RANK && (!pooling || !network_has(d->net, "dense_2.weight"))) return;
    value_id x = pass->pooled = build_input(d->b, "pooled", TYPE_F32, texts, pass->size);
    if (pooling == POOLING_RANK)
        x = add_ranking_head(d, x);
    else
        x = project_if_present(d->net, "dense_3", project_if_present(d->net, "dense_2", x));
    build_output(d->b, "results", x);
    pass->result = x;
    pass->size = network_cols(d->net, x);
}

/* The heads that another pooling would use. */
static bool is_excused(const void *config, slice name) {
    static const char *const starts[] = {"output.", "cls.", "dense_2.", "dense_3."};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (slice_starts_with(name, slice_of(starts[i]))) return true;
    return table_excuses(config, name);
}

void embedding_build(const model *m, const embedding_shape *shape, network *net,
                     embedding_pass *pass) {
    /* Each text starts a page. */
    size_t pages = ceil_div(shape->tokens, PAGE_TOKENS) + shape->texts;
    forward_shape sizes = {.tokens = shape->tokens,
                           .outputs = shape->texts,
                           .sequences = shape->texts,
                           .table_pages = ceil_div(shape->longest, PAGE_TOKENS),
                           .pool_pages = {pages, pages},
                           .key_type = shape->cache_type,
                           .value_type = shape->cache_type};
    *pass = (embedding_pass){.table_pages = sizes.table_pages,
                             .keeps_all_rows = shape->pooling <= POOLING_MEAN};
    decoder d = {.net = net,
                 .b = &net->b,
                 .config = &m->config,
                 .shape = &sizes,
                 .keeps_all_rows = pass->keeps_all_rows,
                 .shares_stores = true,
                 .stores = NEW_ARRAY(kv_store, m->config.info.layers)};
    check_layers(m, net);
    check_no_adapters(m, net);
    if (!d.stores) (void)FAIL_MEMORY(&net->b.error, "the model's graph");
    if (d.stores && !network_failed(net)) {
        add_inputs(&d, pass);
        rotations_build(&d, m, 0, m->config.info.layers);
        pass->hidden = forward_layers(&d, forward_embed(&d, d.in.tokens));
        build_output(d.b, "hidden states", pass->hidden);
        add_head(&d, shape->pooling, pass);
        network_refuse_unbound(net, is_excused, &m->config);
    }
    mem_free(d.stores);
}

keel_status embedding_try_building(const model *m, keel_error *err) {
    network *net = NEW(network);
    if (!net) return FAIL_MEMORY(err, "the model's graph");
    *net = (network){.file = m->file, .title = "the model"};
    embedding_shape smallest = {1, 1, 1, m->config.info.embedding.pooling, TYPE_F32};
    embedding_build(m, &smallest, net, &(embedding_pass){0});
    keel_status status = network_finish(net, err);
    network_free(net);
    mem_free(net);
    return status;
}
