#include "model/architectures.h"

#include <stdio.h>

#define ROW(name) &name##_architecture,
static const architecture *const architectures[] = {EACH_ARCHITECTURE(ROW)};

const architecture *architecture_at(size_t index) {
    return index < COUNT_OF(architectures) ? architectures[index] : NULL;
}

const architecture *architecture_named(slice name) {
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (slice_is(name, architectures[i]->name)) return architectures[i];
    return NULL;
}

static keel_status check_is_model(const gguf_file *file, keel_error *err) {
    const char *path = gguf_path(file);
    slice type, name;
    TRY(gguf_get_string_or(file, "general.type", "model", &type, err));
    TRY(gguf_get_string_or(file, "general.architecture", "", &name, err));
    if (slice_is(name, "clip") || slice_is(type, "mmproj"))
        return FAIL(
            err, KEEL_ERROR_UNSUPPORTED,
            "give the model that it belongs to: the larger file, without mmproj in its name",
            "%s is a vision projector, not a language model", path);
    if (slice_starts_with(name, slice_of("acestep-")) || slice_starts_with(name, slice_of("mm3-")))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give its folder to `keel music --models`",
                    "%s is part of a music model, not a language model", path);
    if (slice_is(type, "adapter"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "merge it into its base model, as llama-export-lora does, and give the result",
                    "%s is a LoRA adapter, not a whole model", path);
    if (model_is_mtp_file(file))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give the model with -m, and this file with -md",
                    "%s is an MTP block, which drafts tokens for a model", path);
    if (slice_is(type, "imatrix"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give the model that it was measured on",
                    "%s is an importance matrix, not a model", path);
    if (gguf_tensor_count(file) == 0 && gguf_find_value(file, "tokenizer.ggml.tokens"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                    "give a whole model; keel tokenize can use this file",
                    "%s holds only a vocabulary, with no weights", path);
    return KEEL_OK;
}

keel_status model_architecture(const gguf_file *file, const architecture **found, keel_error *err) {
    TRY(check_is_model(file, err));
    slice name;
    TRY(gguf_get_string(file, "general.architecture", &name, err));
    *found = architecture_named(name);
    if (*found) return KEEL_OK;
    char remedy[sizeof err->remedy] = "use a model of one of these architectures:";
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        size_t used = strlen(remedy);
        snprintf(remedy + used, sizeof remedy - used, "%s %s", i ? "," : "",
                 architectures[i]->name);
    }
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, remedy, "%s: unsupported architecture %.*s",
                gguf_path(file), SLICE_SHOWN(name));
}
