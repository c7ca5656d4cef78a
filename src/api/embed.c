/* Embeddings and reranking. */
#include "embed/embed.h"

#include "api/boundary.h"
#include "api/model.h"
#include "base/alloc.h"
#include "os/pool.h"

struct keel_embedder {
    keel_model *source;
    device_set devices;
    embedder *e;
    keel_embedder_info info;
};

static keel_status read_pooling(const char *name, embed_options *wanted, keel_error *err) {
    static const char *const names[] = {
        [POOLING_MEAN] = "mean", [POOLING_FIRST] = "cls", [POOLING_LAST] = "last"};
    wanted->has_pooling = name != NULL;
    for (wanted->pooling = POOLING_MEAN; wanted->pooling < COUNT_OF(names); wanted->pooling++)
        if (!name || strcmp(name, names[wanted->pooling]) == 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, "give mean, cls or last", "unknown pooling \"%.100s\"",
                name);
}

static keel_status load(keel_embedder *made, const keel_embedder_options *given, keel_error *err) {
    embed_options options = {.longest = given->max_tokens, .batch = given->batch};
    TRY(read_pooling(given->pooling, &options, err));
    if (given->threads > POOL_MAX_THREADS)
        return FAIL(err, KEEL_ERROR_LIMIT, "choose fewer", "the number of threads cannot be %zu",
                    given->threads);
    TRY(embedder_open(made->source->network, made->source->vocab, options, &made->e, err));
    const embedder_info *info = embedder_describe(made->e);
    if (info->pooling == POOLING_NONE)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "choose one in the options",
                    "the model's file names no pooling");
    engine_options wanted = engine_defaults();
    if (given->gpu_layers) wanted.offload.layers = MIN(given->gpu_layers, LAYERS_ALL);
    wanted.offload.require_gpu = given->require_gpu;
    device_request request = {.names = given->devices,
                              .require_gpu = given->require_gpu,
                              .threads = (int)given->threads,
                              .helper = given->helper,
                              .progress = {given->progress, given->progress_user}};
    TRY(devices_open(&request, &made->devices, err));
    TRY(embedder_place(made->e, &made->devices, &wanted, err));
    made->info = (keel_embedder_info){.device = info->on->info.name,
                                      .dimensions = info->size,
                                      .max_tokens = info->longest,
                                      .is_reranker = info->pooling == POOLING_RANK};
    return embedder_load(made->e, request.progress, err);
}

keel_status keel_embedder_create(const keel_model *m, const keel_embedder_options *options,
                                 keel_embedder **created, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(created, err);
    *created = NULL;
    REQUIRE(m, err);
    keel_embedder_options own;
    TRY(COPY_SIZED(keel_embedder_options, &own, options, progress_user, err));
    keel_embedder *made = NEW(keel_embedder);
    if (!made) return FAIL_MEMORY(err, "the embedder");
    made->source = model_hold(m);
    keel_status status = load(made, &own, err);
    if (status == KEEL_OK)
        *created = made;
    else
        keel_embedder_free(made);
    return status;
}

void keel_embedder_free(keel_embedder *made) {
    if (!made) return;
    embedder_close(made->e);
    devices_close(&made->devices);
    keel_model_free(made->source);
    mem_free(made);
}

const keel_embedder_info *keel_embedder_describe(const keel_embedder *made) {
    return made ? &made->info : NULL;
}

static keel_status add_texts(embedder *e, const char *query, const char *const *texts, size_t count,
                             embed_inputs *inputs, keel_error *err) {
    for (size_t i = 0; i < count; i++) {
        keel_status status;
        if (!texts[i])
            status = FAIL(err, KEEL_ERROR_ARGUMENT, "give a string", "it is NULL");
        else if (query)
            status = embedder_add_pair(e, inputs, slice_of(query), slice_of(texts[i]), err);
        else
            status = embedder_add_text(e, inputs, slice_of(texts[i]), err);
        if (status == KEEL_OK) continue;
        error_prefix(err, "text %zu", i);
        return status;
    }
    return KEEL_OK;
}

static keel_status run(embedder *e, const char *query, const char *const *texts, size_t count,
                       uint32_t flags, float *results, keel_error *err) {
    if (flags & ~(uint32_t)(KEEL_EMBED_TRUNCATE | KEEL_EMBED_UNNORMALIZED))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a newer libkeel", "unknown flags 0x%x",
                    flags);
    embed_inputs inputs = {.truncates = flags & KEEL_EMBED_TRUNCATE};
    keel_status status = add_texts(e, query, texts, count, &inputs, err);
    if (status == KEEL_OK) status = embedder_run(e, &inputs, (cancel_check){0}, results, err);
    embed_inputs_free(&inputs);
    return status;
}

keel_status keel_embed(keel_embedder *made, const char *const *texts, size_t count, uint32_t flags,
                       float *vectors, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(made, err);
    if (count) REQUIRE(texts, err);
    if (count) REQUIRE(vectors, err);
    TRY(run(made->e, NULL, texts, count, flags, vectors, err));
    size_t size = made->info.dimensions;
    for (size_t i = 0; i < count && !(flags & KEEL_EMBED_UNNORMALIZED); i++)
        embedding_normalize(vectors + i * size, size, NORMALIZE_EUCLIDEAN);
    return KEEL_OK;
}

keel_status keel_rerank(keel_embedder *made, const char *query, const char *const *documents,
                        size_t count, uint32_t flags, float *scores, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(made, err);
    REQUIRE(query, err);
    if (count) REQUIRE(documents, err);
    if (count) REQUIRE(scores, err);
    return run(made->e, query, documents, count, flags, scores, err);
}
