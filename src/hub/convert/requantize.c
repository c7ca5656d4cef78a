#include "hub/convert/requantize.h"

#include <stdio.h>

#include "model/architectures.h"

/* An absent key gives 0, and so does one that has a number for each layer. */
static keel_status read_count(const gguf_file *file, slice family, const char *name,
                              uint32_t *count, keel_error *err) {
    char key[96];
    snprintf(key, sizeof key, "%.*s.%s", (int)family.size, family.data, name);
    const gguf_value *value = gguf_find_value(file, key);
    *count = 0;
    if (value && value->is_array) return KEEL_OK;
    return gguf_get_uint_or(file, key, 0, UINT32_MAX, 0, count, err);
}

static keel_status read_outline(const gguf_file *file, model_outline *outline, keel_error *err) {
    slice kind, family;
    TRY(gguf_get_string_or(file, "general.type", "model", &kind, err));
    if (!slice_is(kind, "model"))
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "give the language model's own file",
                    "%s is not a model: its general.type is \"%.*s\"", gguf_path(file),
                    SLICE_SHOWN(kind));
    TRY(gguf_get_string(file, "general.architecture", &family, err));
    /* Other architectures have matrices that must not be quantized, and we would not know which. */
    const architecture *arch = architecture_named(family);
    if (!arch)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, "convert it with llama-quantize",
                    "%s has the unsupported architecture \"%.*s\"", gguf_path(file),
                    SLICE_SHOWN(family));
    if (gguf_tensor_count(file) == 0)
        return FAIL(err, KEEL_ERROR_FORMAT, "give a file that has the model's weights",
                    "%s has no tensors", gguf_path(file));
    model_sizes sizes = {0};
    TRY(read_count(file, family, "block_count", &sizes.layers, err));
    TRY(read_count(file, family, "expert_count", &sizes.experts, err));
    TRY(read_count(file, family, "attention.head_count", &sizes.heads, err));
    TRY(read_count(file, family, "attention.head_count_kv", &sizes.kv_heads, err));
    if (!sizes.kv_heads) sizes.kv_heads = sizes.heads;
    *outline = recipe_outline(arch, &sizes);
    return KEEL_OK;
}

static keel_status plan_tensor(const gguf_file *file, const gguf_tensor *from, tensor_plan *plan,
                               keel_error *err) {
    TRY(gguf_check_type(file, from, err));
    planned_tensor tensor = {.dim_count = from->dim_count, .type = from->type};
    if (from->name.size >= sizeof tensor.name || memchr(from->name.data, 0, from->name.size))
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "%s: the name of tensor %.*s is over %zu bytes, or holds a NUL",
                    gguf_path(file), SLICE_SHOWN(from->name), sizeof tensor.name - 1);
    memcpy(tensor.name, from->name.data, from->name.size);
    memcpy(tensor.dims, from->dims, sizeof tensor.dims);
    TRY(tensor_plan_add(plan, &tensor, err));
    tensor_part part = {.data = from->data,
                        .type = from->type,
                        .rows = from->weights / from->dims[0],
                        .row_weights = from->dims[0],
                        .is_mapped = true};
    return tensor_plan_add_part(plan, part, err);
}

static void warn_if_quantized(const gguf_file *file) {
    for (size_t i = 0; i < gguf_tensor_count(file); i++) {
        const type_info *type = type_info_of(gguf_tensor_at(file, i)->type);
        if (type->scheme.block_weights == 1) continue;
        log_line(LOG_WARNING,
                 "%s is already quantized (it has %s tensors), so the result will be worse than "
                 "one made from the original weights",
                 gguf_path(file), type->name);
        return;
    }
}

static bool is_kept(slice key, bool is_copy) {
    if (is_copy) return slice_starts_with(key, slice_of("tokenizer."));
    return !slice_is(key, "general.file_type") && !slice_is(key, "general.quantization_version");
}

static keel_status convert_file(const conversion *job, const gguf_file *file, bool is_copy,
                                tensor_plan *plan, keel_error *err) {
    for (size_t i = 0; i < gguf_shard_count(file); i++)
        TRY(check_not_output(gguf_shard_path(file, i), job->options->output, err));
    TRY(read_outline(file, &plan->outline, err));
    for (size_t i = 0; i < gguf_tensor_count(file); i++)
        TRY(plan_tensor(file, gguf_tensor_at(file, i), plan, err));
    if (!is_copy) warn_if_quantized(file);
    for (size_t i = 0; i < gguf_value_count(file); i++) {
        const gguf_value *value = gguf_value_at(file, i);
        if (is_kept(value->key, is_copy)) gguf_copy_value(job->writer, value);
    }
    TRY(stream_tensors(job, plan, err));
    return gguf_check_unchanged(file, err);
}

static keel_status convert_path(const conversion *job, const char *path, bool is_copy,
                                keel_error *err) {
    gguf_file *file;
    TRY(gguf_open(path, &file, err));
    tensor_plan plan = {0};
    keel_status status = convert_file(job, file, is_copy, &plan, err);
    tensor_plan_free(&plan);
    gguf_close(file);
    return status;
}

keel_status requantize_gguf(const conversion *job, keel_error *err) {
    return convert_path(job, job->options->input, false, err);
}

keel_status copy_tokenizer_and_tensors(const conversion *job, const char *path, keel_error *err) {
    return convert_path(job, path, true, err);
}
