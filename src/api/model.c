#include "api/model.h"

#include "api/boundary.h"
#include "base/alloc.h"

static keel_status read_model(keel_model *m, const char *path, const char *draft_path,
                              keel_error *err) {
    TRY(gguf_open(path, &m->file, err));
    TRY(model_open(m->file, &m->network, err));
    TRY(tokenizer_load(m->file, &m->vocab, err));
    if (draft_path) TRY(draft_source_open(m->network, draft_path, &m->draft, err));
    const model_info *info = model_describe(m->network);
    const tokenizer_info *vocab = tokenizer_describe(m->vocab);
    m->info = (keel_model_info){.architecture = info->architecture,
                                .layers = info->layers,
                                .trained_context = info->trained_context,
                                .vocab_size = info->vocab_size,
                                .bos = vocab->bos,
                                .eos = vocab->eos};
    return KEEL_OK;
}

static keel_status open_model(const char *path, const char *draft_path, keel_model **opened,
                              keel_error *err) {
    keel_model *m = NEW(keel_model);
    if (!m) return FAIL_MEMORY(err, "the model");
    keel_status status = read_model(model_hold(m), path, draft_path, err);
    if (status == KEEL_OK)
        *opened = m;
    else
        keel_model_free(m);
    return status;
}

keel_status keel_model_open(const char *path, keel_model **opened, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(opened, err);
    *opened = NULL;
    REQUIRE(path, err);
    return open_model(path, NULL, opened, err);
}

keel_status keel_model_open_with_draft(const char *path, const char *draft_path,
                                       keel_model **opened, keel_error *err) {
    ALLOW_NO_ERROR(err);
    REQUIRE(opened, err);
    *opened = NULL;
    REQUIRE(path, err);
    return open_model(path, draft_path, opened, err);
}

keel_model *model_hold(const keel_model *shared) {
    keel_model *held = (keel_model *)shared;
    atomic_fetch_add(&held->holders, 1);
    return held;
}

void keel_model_free(keel_model *m) {
    if (!m || atomic_fetch_sub(&m->holders, 1) > 1) return;
    tokenizer_free(m->vocab);
    model_close(m->network);
    draft_source_close(&m->draft);
    gguf_close(m->file);
    mem_free(m);
}

const keel_model_info *keel_model_describe(const keel_model *m) {
    return m ? &m->info : NULL;
}
