/* Gives a model its LoRA adapters. */
#include <float.h>

#include "model/architectures.h"
#include "model/contents.h"

#define REMEDY_OTHER_ADAPTER "use an adapter that was trained on this model"

static keel_status read_adapter(const model *m, adapter *made, keel_error *err) {
    const char *path = gguf_path(made->file);
    slice type, kind, name;
    TRY(gguf_get_string_or(made->file, "general.type", "", &type, err));
    TRY(gguf_get_string_or(made->file, "adapter.type", "", &kind, err));
    TRY(gguf_get_string_or(made->file, "general.architecture", "", &name, err));
    if (!slice_is(type, "adapter") || !slice_is(kind, "lora"))
        return FAIL(err, KEEL_ERROR_FORMAT,
                    "give a file that llama.cpp's convert_lora_to_gguf.py made",
                    "%s is not a LoRA adapter", path);
    if (!slice_is(name, m->config.info.architecture))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_OTHER_ADAPTER,
                    "%s is an adapter for a %.*s model, and %s is a %s", path, SLICE_SHOWN(name),
                    gguf_path(m->file), m->config.info.architecture);
    if (gguf_find_value(made->file, "adapter.alora.invocation_tokens"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "use a plain LoRA adapter",
                    "%s is an activated LoRA, which applies only after certain tokens", path);
    return gguf_get_float_or(made->file, "adapter.lora.alpha", 0, FLT_MAX, 0, &made->alpha, err);
}

keel_status model_add_adapter(model *m, const char *path, float scale, keel_error *err) {
    if (m->adapter_count == MAX_ADAPTERS)
        return FAIL(err, KEEL_ERROR_LIMIT, "merge some of them into the model",
                    "there are more than %d adapters", MAX_ADAPTERS);
    adapter *made = &m->adapters[m->adapter_count];
    *made = (adapter){.scale = scale};
    TRY(gguf_open(path, &made->file, err));
    m->adapter_count++;
    keel_status status = read_adapter(m, made, err);
    if (status == KEEL_OK && (status = model_try_building(m, err)) != KEEL_OK &&
        status != KEEL_ERROR_MEMORY)
        error_remedy(err, REMEDY_OTHER_ADAPTER ", or merge it into the model");
    if (status != KEEL_OK || scale == 0) {
        gguf_close(made->file);
        m->adapter_count--;
    }
    return status;
}
