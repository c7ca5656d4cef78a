/* An embedder's life, and the computing of one batch. */
#include "embed/embedder.h"

#include <math.h>

#include "base/alloc.h"

enum { DEFAULT_BATCH = 2048, READ_ROWS = 256 };

static keel_status build(embedder *e, embed_options options, keel_error *err) {
    const model_info *info = model_describe(e->m);
    const gguf_file *file = model_file(e->m);
    if (!options.has_pooling && !model_embeds(info))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "use an embedding model, or choose a pooling",
                    "%s is a model that writes text, and its file names no pooling",
                    gguf_path(file));
    e->info.pooling = options.has_pooling ? options.pooling : info->embedding.pooling;
    e->info.longest = MIN(info->trained_context, MAX_BATCH);
    if (options.longest) e->info.longest = MIN(e->info.longest, options.longest);
    e->batch_tokens = options.batch ? MIN(options.batch, MAX_BATCH) : DEFAULT_BATCH;
    embedding_shape shape = {MAX(e->batch_tokens, e->info.longest), MAX_BATCH_TEXTS,
                             e->info.longest, e->info.pooling, TYPE_F16};
    TRY(runner_create(file, "the embedding model", &e->run, err));
    embedding_build(e->m, &shape, &e->run->net, &e->pass);
    TRY(runner_finish(e->run, err));
    e->info.size = e->info.pooling == POOLING_RANK ? 1 : e->pass.size;
    e->indices = NEW_ARRAY(int32_t, MAX(shape.tokens, MAX_BATCH_TEXTS * e->pass.table_pages));
    e->rows =
        NEW_ARRAY(float, MAX(READ_ROWS * (size_t)info->width, MAX_BATCH_TEXTS * e->pass.size));
    e->pooled = NEW_ARRAY(float, MAX_BATCH_TEXTS *(size_t)info->width);
    e->lock = monitor_create();
    return e->indices && e->rows && e->pooled && e->lock ? KEEL_OK
                                                         : FAIL_MEMORY(err, "the embedding model");
}

keel_status embedder_open(const model *m, const tokenizer *vocab, embed_options options,
                          embedder **opened, keel_error *err) {
    *opened = NULL;
    embedder *e = NEW(embedder);
    if (!e) return FAIL_MEMORY(err, "the embedding model");
    e->m = m;
    e->vocab = vocab;
    keel_status status = build(e, options, err);
    if (status == KEEL_OK)
        *opened = e;
    else
        embedder_close(e);
    return status;
}

void embedder_close(embedder *e) {
    if (!e) return;
    runner_free(e->run);
    monitor_free(e->lock);
    mem_free(e->indices);
    mem_free(e->rows);
    mem_free(e->pooled);
    mem_free(e);
}

const embedder_info *embedder_describe(const embedder *e) {
    return &e->info;
}

keel_status embedder_place(embedder *e, const device_set *devices, const engine_options *wanted,
                           keel_error *err) {
    memory_room room = memory_room_of(devices, &wanted->offload);
    for (size_t place = 0; place <= devices->gpu_count; place++)
        room.available[place] -= MIN(room.available[place], wanted->set_aside[place]);
    keel_status status = runner_place(e->run, &room, err);
    if (status == KEEL_ERROR_MEMORY)
        error_remedy(err, "free some memory, or lower -ngl, or the longest input with -c");
    TRY(status);
    memory_choice *memory = &e->info.memory;
    *memory = (memory_choice){.layout.share = e->run->share, .needs.context = e->info.longest};
    for (size_t place = 0; place <= devices->gpu_count; place++) {
        memory_needs *needs = &memory->on[place];
        *needs = e->run->needs[place];
        needs->context = e->info.longest;
        memory->needs.weights += needs->weights;
        memory->needs.kv_cache += needs->kv_cache;
        memory->needs.buffers += needs->buffers;
        if (place == HOST || memory_total(needs)) e->info.on = device_at(devices, place);
    }
    return KEEL_OK;
}

keel_status embedder_plan(const model *m, const device_set *devices, const engine_options *wanted,
                          memory_choice *choice, keel_error *err) {
    embedder *e;
    TRY(embedder_open(m, NULL, (embed_options){.longest = wanted->context}, &e, err));
    keel_status status = embedder_place(e, devices, wanted, err);
    *choice = e->info.memory;
    embedder_close(e);
    return status;
}

typedef struct {
    runner *run;
    progress_handler progress;
} load_order;

static keel_status load(void *user, keel_error *err) {
    const load_order *order = user;
    return runner_load(order->run, order->progress, err);
}

keel_status embedder_load(embedder *e, progress_handler progress, keel_error *err) {
    return gguf_use(model_file(e->m), load, &(load_order){e->run, progress}, err);
}

/* A batch. Each text starts on the page after the last one's. */

typedef enum { TOKEN, TOKEN_TYPE, POSITION, TEXT, SLOT } token_column;

static keel_status write_column(embedder *e, value_id input, token_column column, bool is_narrowed,
                                keel_error *err) {
    const embedding_info *kind = &model_describe(e->m)->embedding;
    bool takes_first =
        e->info.pooling == POOLING_FIRST || (e->info.pooling == POOLING_RANK && kind->sees_ahead);
    int32_t *next = e->indices;
    for (size_t t = 0, slot = 0; t < e->batch.count; t++) {
        const batch_text *text = &e->batch.texts[t];
        size_t first = is_narrowed && !takes_first ? text->count - 1 : 0;
        for (size_t at = first; at < (is_narrowed ? first + 1 : text->count); at++) {
            const size_t columns[] = {(size_t)text->ids[at],
                                      kind->token_types > 1 && at >= text->query_count, at, t,
                                      slot + at};
            *next++ = (int32_t)columns[column];
        }
        slot += ceil_div(text->count, PAGE_TOKENS) * PAGE_TOKENS;
    }
    return runner_write(e->run, input, e->indices, err);
}

/* Of each text, the one token whose hidden state is wanted. */
static keel_status write_outputs(embedder *e, keel_error *err) {
    const forward_inputs *in = &e->pass.inputs;
    TRY(write_column(e, in->output_sequences, TEXT, true, err));
    TRY(write_column(e, in->output_positions, POSITION, true, err));
    for (size_t t = 0, row = 0; t < e->batch.count; row += e->batch.texts[t++].count)
        e->indices[t] += (int32_t)row;
    return runner_write(e->run, in->output_rows, e->indices, err);
}

static keel_status write_pages(embedder *e, keel_error *err) {
    const forward_inputs *in = &e->pass.inputs;
    for (size_t t = 0; t < MAX_BATCH_TEXTS; t++)
        e->indices[t] = t < e->batch.count ? (int32_t)e->batch.texts[t].count : 0;
    TRY(runner_write(e->run, in->lengths, e->indices, err));
    memset(e->indices, 0, MAX_BATCH_TEXTS * e->pass.table_pages * sizeof *e->indices);
    for (size_t t = 0, page = 0; t < e->batch.count; t++)
        for (size_t i = 0; i < ceil_div(e->batch.texts[t].count, PAGE_TOKENS); i++)
            e->indices[t * e->pass.table_pages + i] = (int32_t)page++;
    return runner_write(e->run, in->pages[POOL_FULL], e->indices, err);
}

static keel_status run_layers(embedder *e, keel_error *err) {
    const embedding_pass *pass = &e->pass;
    symbol_sizes sizes = {0};
    sizes.of[pass->token_symbol] = e->batch.tokens;
    sizes.of[pass->output_symbol] = e->batch.count;
    TRY(runner_begin(e->run, sizes, err));
    const value_id inputs[] = {pass->inputs.tokens, pass->token_types, pass->inputs.positions,
                               pass->inputs.sequences, pass->inputs.slots[POOL_FULL]};
    for (token_column column = 0; column < COUNT_OF(inputs); column++)
        if (inputs[column] != NO_VALUE) TRY(write_column(e, inputs[column], column, false, err));
    if (!pass->keeps_all_rows) TRY(write_outputs(e, err));
    TRY(write_pages(e, err));
    return runner_run(e->run, err);
}

static void add_share(float *restrict sum, const float *restrict row, float share, size_t size) {
    for (size_t i = 0; i < size; i++) sum[i] += share * row[i];
}

static keel_status pool_means(embedder *e, size_t width, keel_error *err) {
    memset(e->pooled, 0, e->batch.count * width * sizeof *e->pooled);
    for (size_t t = 0, row = 0; t < e->batch.count; t++) {
        size_t count = e->batch.texts[t].count;
        for (size_t end = row + count; row < end; row++) {
            if (row % READ_ROWS == 0)
                TRY(runner_read(e->run, e->pass.hidden, row, MIN(READ_ROWS, e->batch.tokens - row),
                                e->rows, err));
            add_share(e->pooled + t * width, e->rows + row % READ_ROWS * width, 1 / (float)count,
                      width);
        }
    }
    return KEEL_OK;
}

static keel_status run_head(embedder *e, keel_error *err) {
    symbol_sizes sizes = {0};
    sizes.of[e->pass.pooled_symbol] = e->batch.count;
    TRY(runner_begin(e->run, sizes, err));
    TRY(runner_write(e->run, e->pass.pooled, e->pooled, err));
    TRY(runner_run(e->run, err));
    return runner_read(e->run, e->pass.result, 0, e->batch.count, e->rows, err);
}

static keel_status read_every_token(embedder *e, keel_error *err) {
    for (size_t t = 0, row = 0; t < e->batch.count; row += e->batch.texts[t++].count)
        TRY(runner_read(e->run, e->pass.hidden, row, e->batch.texts[t].count,
                        e->batch.texts[t].result, err));
    return KEEL_OK;
}

static keel_status compute(void *self, keel_error *err) {
    embedder *e = self;
    const model_info *info = model_describe(e->m);
    TRY(run_layers(e, err));
    if (e->info.pooling == POOLING_NONE) return read_every_token(e, err);
    if (e->info.pooling == POOLING_MEAN)
        TRY(pool_means(e, info->width, err));
    else
        TRY(runner_read(e->run, e->pass.hidden, 0, e->batch.count, e->pooled, err));
    if (e->pass.result != NO_VALUE) TRY(run_head(e, err));
    /* A decoder's score is the probability of "yes" over "no". */
    bool chooses =
        e->info.pooling == POOLING_RANK && !info->embedding.sees_ahead && e->pass.size == 2;
    for (size_t t = 0; t < e->batch.count; t++) {
        const float *row = (e->pass.result != NO_VALUE ? e->rows : e->pooled) + t * e->pass.size;
        memcpy(e->batch.texts[t].result, row, e->info.size * sizeof *row);
        if (chooses) *e->batch.texts[t].result = 1 / (1 + expf(row[1] - row[0]));
    }
    return KEEL_OK;
}

keel_status embedder_compute(embedder *e, keel_error *err) {
    return gguf_use(model_file(e->m), compute, e, err);
}
