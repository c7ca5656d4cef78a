/* Multi-token prediction blocks: finding one for a model, and building it. Qwen and GLM have one
 * more layer, in the model's file or in a second. Gemma 4 has an assistant. */
#include "base/alloc.h"
#include "model/contents.h"
#include "model/gemma4.h"

#define REMEDY_OTHER_BLOCK "use the MTP file that was published for this model, or none"

static bool has_tensor(const gguf_file *file, const model_config *config, uint32_t layer,
                       const char *name) {
    return gguf_find_tensor(file, name_with(table_scope(config, LAYER, layer).text, name).text);
}

static bool has_mtp_layer(const model *m) {
    const model_config *config = &m->config;
    if (!config->mtp_layers || !table_find(config->architecture->tensors, "nextn.eh_proj"))
        return false;
    const layer_config *layer = &config->layers[config->info.layers];
    return layer->kv_heads && !layer->window &&
           has_tensor(m->file, config, config->info.layers, "nextn.eh_proj.weight");
}

keel_status mtp_find(model *m, keel_error *err) {
    if (!has_mtp_layer(m) || !model_has_pool(&m->config.info, POOL_FULL)) return KEEL_OK;
    m->config.info.mtp.hidden_width = m->config.info.width;
    return table_check_mtp(m->file, &m->config, err);
}

static bool is_assistant(const gguf_file *file) {
    const gguf_value *name = gguf_find_value(file, "general.architecture");
    return name && name->kind == GGUF_STRING && name->count == 1 &&
           slice_is(gguf_next_string(name, &(size_t){0}), gemma4_assistant_architecture.name);
}

bool model_is_mtp_file(const gguf_file *file) {
    bool has_block = false;
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        slice name = gguf_tensor_at(file, i)->name;
        if (slice_starts_with(name, slice_of("blk.0."))) return is_assistant(file);
        has_block = has_block || slice_ends_with(name, slice_of(".nextn.eh_proj.weight"));
    }
    return has_block;
}

/* The last of the model's layers whose cache suits this layer of an assistant; or NULL. */
static const layer_config *lender_for(const model_config *config, const layer_config *layer) {
    for (uint32_t i = config->info.layers; i--;) {
        const layer_config *other = &config->layers[i];
        if (!other->window != !layer->window) continue;
        bool suits = other->window == layer->window && other->kv_heads == layer->kv_heads &&
                     other->head_size == layer->head_size;
        return suits ? other : NULL;
    }
    return NULL;
}

static bool suits(const model *m, const model *source) {
    const model_config *ours = &m->config, *theirs = &source->config;
    const gguf_tensor *embedding = gguf_find_tensor(source->file, EMBEDDING_TENSOR);
    if (embedding && embedding->dims[1] != ours->info.vocab_size) return false;
    if (!theirs->architecture->assists)
        return theirs->architecture == ours->architecture && has_mtp_layer(source) &&
               theirs->info.width == ours->info.width && model_has_pool(&ours->info, POOL_FULL);
    if (theirs->architecture->assists != ours->architecture) return false;
    for (const layer_config *each = theirs->layers; each < LAYERS_END(theirs); each++)
        if (!lender_for(ours, each)) return false;
    return theirs->info.mtp.hidden_width == ours->info.width;
}

static keel_status read_source(const model *m, model *source, keel_error *err) {
    const architecture *arch = m->config.architecture;
    slice name;
    TRY(gguf_get_string(source->file, "general.architecture", &name, err));
    if (is_assistant(source->file)) arch = &gemma4_assistant_architecture;
    if (slice_is(name, arch->name))
        TRY(model_config_read(source->file, arch, &source->config, err));
    if (!slice_is(name, arch->name) || !suits(m, source))
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_OTHER_BLOCK,
                    "%s is an MTP block for another model than %s", gguf_path(source->file),
                    gguf_path(m->file));
    source->config.info.vocab_size = m->config.info.vocab_size;
    TRY((arch->assists ? table_check_file : table_check_mtp)(source->file, &source->config, err));
    return rotations_read_divisors(source, err);
}

keel_status model_add_mtp(model *m, const gguf_file *file, keel_error *err) {
    model *source = NEW(model), *earlier = m->mtp_source;
    if (!source) return FAIL_MEMORY(err, "the MTP block's settings");
    source->file = file;
    mtp_info *info = &m->config.info.mtp, earlier_info = *info;
    keel_status status = read_source(m, source, err);
    if (status == KEEL_OK) {
        m->mtp_source = source;
        *info = (mtp_info){m->config.info.width, source->config.architecture->assists != NULL};
        status = model_try_building(m, err);
    }
    if (status != KEEL_OK) {
        m->mtp_source = earlier;
        *info = earlier_info;
    }
    model_close(status == KEEL_OK ? earlier : source);
    return status;
}

/* Building. `whole` has built the model, and `d` builds the block. */

typedef struct {
    decoder *whole, *d;
    const model *m, *source;
} block_builder;

/* Names now stand for the model's own tensors. */
static decoder *in_model(const block_builder *block) {
    block->d->net->file = block->m->file;
    block->d->net->adapter_count = block->m->adapter_count;
    network_scope(block->d->net, "%s", "");
    return block->whole;
}

static decoder *in_block(const block_builder *block, tensor_scope scope, uint32_t layer) {
    decoder *d = block->d;
    d->net->file = block->source->file;
    /* An assistant has the names of the model's first layers, and none of their adapters. */
    if (d->config->architecture->assists) d->net->adapter_count = 0;
    d->layer = &d->config->layers[layer];
    network_scope(d->net, "%s", table_scope(d->config, scope, layer).text);
    return d;
}

/* It runs where the model's own embedding does, so that no GPU needs a copy of the table. */
static value_id embed(const block_builder *block) {
    uint32_t layer = block->d->b->layer;
    block->d->b->layer = 0;
    value_id x = forward_embed(in_model(block), block->d->in.tokens);
    block->d->b->layer = layer;
    return x;
}

static void add_mtp_layer(const block_builder *block, mtp_pass *pass) {
    uint32_t index = block->source->config.info.layers;
    decoder *d = in_block(block, MTP, index);
    const model_info *info = &d->config->info;
    rotations_build(d, block->source, index, index + 1);
    value_id x;
    if (decoder_has(d, "nextn.embed_tokens")) {
        x = network_matrix(d->net, "nextn.embed_tokens.weight", info->vocab_size, info->width);
        x = build_gather(d->b, x, d->in.tokens);
    } else {
        x = embed(block);
    }
    x = decoder_norm(in_block(block, MTP, index), "nextn.enorm", x);
    x = build_concat(d->b, x, decoder_norm(d, "nextn.hnorm", d->in.embeddings), 1);
    x = d->config->architecture->layer(d, decoder_linear(d, "nextn.eh_proj", x));

    bool has_head = decoder_has(d, "nextn.shared_head_head");
    pass->hidden = decoder_has(d, "nextn.shared_head_norm")
                       ? decoder_norm(d, "nextn.shared_head_norm", x)
                       : decoder_norm(in_model(block), d->config->architecture->final_norm, x);
    pass->logits = has_head ? decoder_linear(in_block(block, MTP, index), "nextn.shared_head_head",
                                             pass->hidden)
                            : forward_head(in_model(block), pass->hidden);
}

static void add_assistant(const block_builder *block, mtp_pass *pass) {
    const model_config *config = &block->source->config, *lenders = &block->m->config;
    const architecture *arch = config->architecture;
    value_id x = embed(block);
    decoder *d = in_block(block, ONCE, 0);
    rotations_build(d, block->source, 0, config->info.layers);
    x = arch->start(d, build_concat(d->b, x, d->in.embeddings, 1));
    for (uint32_t i = 0; i < config->info.layers; i++) {
        d->stores[i] =
            block->whole->stores[lender_for(lenders, &config->layers[i]) - lenders->layers];
        x = arch->layer(in_block(block, LAYER, i), x);
    }
    x = decoder_norm(in_block(block, ONCE, 0), arch->final_norm, x);
    pass->hidden = arch->finish(d, x);
    pass->logits = decoder_linear(d, "token_embd", x);
}

/* A second file repeats the model's embeddings and head. An assistant may come with an index that
 * finds likely tokens without all of its head. */
static bool is_spare(const void *user, slice name) {
    const model_config *config = user;
    if (!config->architecture->assists && !slice_starts_with(name, slice_of("blk."))) return true;
    return slice_starts_with(name, slice_of("masked_embd_")) || table_excuses(config, name);
}

void mtp_build(decoder *whole, const model *m, mtp_pass *pass) {
    const model *source = m->mtp_source ? m->mtp_source : m;
    const model_config *config = &source->config;
    decoder d = {.net = whole->net, .b = whole->b, .config = config, .shape = whole->shape};
    d.stores = NEW_ARRAY(kv_store, config->info.layers + 1);
    if (!d.stores) {
        if (!network_failed(d.net)) (void)FAIL_MEMORY(&d.b->error, "the MTP block's graph");
        return;
    }
    row_count tokens = build_symbol(d.b, d.shape->mtp_tokens);
    row_count outputs = build_symbol(d.b, d.shape->mtp_outputs);
    d.in = whole->in;
    forward_add_row_inputs(&d, tokens, outputs);
    d.in.embeddings = build_input(d.b, "hidden states", TYPE_F32, tokens, m->config.info.width);
    d.in.lookups = d.in.runs = d.in.marks = NO_VALUE;
    *pass = (mtp_pass){tokens.symbol, outputs.symbol, .inputs = d.in};

    block_builder block = {whole, &d, m, source};
    (config->architecture->assists ? add_assistant : add_mtp_layer)(&block, pass);
    build_output(d.b, "draft logits", pass->logits);
    build_output(d.b, "draft hidden states", pass->hidden);
    if (source != m) network_refuse_unbound(in_block(&block, ONCE, 0)->net, is_spare, config);
    in_model(&block);
    mem_free(d.stores);
}
