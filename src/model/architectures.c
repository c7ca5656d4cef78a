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

remedy_text architectures_remedy(void) {
    remedy_text remedy = {"use a model of one of these architectures:"};
    for (size_t i = 0; i < COUNT_OF(architectures); i++) {
        size_t used = strlen(remedy.text);
        snprintf(remedy.text + used, sizeof remedy.text - used, "%s %s", i ? "," : "",
                 architectures[i]->name);
    }
    return remedy;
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
                    "give its base model with -m, and this file with --lora",
                    "%s is a LoRA adapter, not a whole model", path);
    if (model_is_mtp_file(file))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give the model with -m, and this file with -md",
                    "%s is an MTP block, which drafts tokens for a model", path);
    for (size_t i = 0; i < gguf_value_count(file); i++)
        if (slice_starts_with(gguf_value_at(file, i)->key, slice_of("prism.hadamard.")))
            return FAIL(err, KEEL_ERROR_UNSUPPORTED,
                        "use a file of the model that it was made from, or PrismML's own llama.cpp",
                        "%s has rotated weights, as Bonsai 2 has (key %.*s), and keel would write "
                        "nonsense with them",
                        path, SLICE_SHOWN(gguf_value_at(file, i)->key));
    if (slice_is(name, "gptoss"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "run `ollama pull` again, or use -hf",
                    "%s is one of Ollama's first gpt-oss files, whose experts have another layout",
                    path);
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
    return FAIL(err, KEEL_ERROR_UNSUPPORTED, architectures_remedy().text,
                "%s: unsupported architecture %.*s", gguf_path(file), SLICE_SHOWN(name));
}
