#include "runtime/draft_source.h"

/* Models of one family pad their vocabularies to different sizes. */
enum { MOST_PADDING = 1024 };

#define TOKENS_KEY "tokenizer.ggml.tokens"

static keel_status check_vocabulary(const model *target, const gguf_file *file, keel_error *err) {
    const gguf_value *ours, *theirs;
    TRY(gguf_get_array(model_file(target), TOKENS_KEY, GGUF_STRINGS, &ours, err));
    TRY(gguf_get_array(file, TOKENS_KEY, GGUF_STRINGS, &theirs, err));
    size_t shared = MIN(ours->count, theirs->count), different = 0;
    for (size_t i = 0, in_ours = 0, in_theirs = 0; i < shared; i++)
        different +=
            !slice_equal(gguf_next_string(ours, &in_ours), gguf_next_string(theirs, &in_theirs));
    /* A base model and its tuned one may name a few reserved tokens differently. */
    if (MAX(ours->count, theirs->count) - shared <= MOST_PADDING && different <= shared / 100)
        return KEEL_OK;
    return FAIL(
        err, KEEL_ERROR_ARGUMENT, "use a draft model of the same family, or none",
        "the draft model %s has another vocabulary: %zu tokens against the model's %zu, and "
        "%zu of the ids stand for other text",
        gguf_path(file), theirs->count, ours->count, different);
}

keel_status draft_source_open(model *target, const char *path, draft_source *draft,
                              keel_error *err) {
    TRY(gguf_open(path, &draft->file, err));
    if (model_is_mtp_file(draft->file)) return model_add_mtp(target, draft->file, err);
    TRY(model_open(draft->file, &draft->m, err));
    return check_vocabulary(target, draft->file, err);
}

void draft_source_close(draft_source *draft) {
    model_close(draft->m);
    gguf_close(draft->file);
    *draft = (draft_source){0};
}
