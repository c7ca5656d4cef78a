#include "nn/tensors.h"

#include <stdio.h>

#include "base/alloc.h"
#include "quant/types.h"

keel_status tensor_get(const gguf_file *file, const char *name, const gguf_tensor **tensor,
                       keel_error *err) {
    const gguf_tensor *found = gguf_find_tensor(file, name);
    if (!found)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: tensor %s is missing",
                    gguf_path(file), name);
    TRY(gguf_check_type(file, found, err));
    if (found->type == TYPE_I32)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_DAMAGED,
                    "%s: unsupported type I32 in tensor %s", gguf_path(file), name);
    if (!found->weights)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: tensor %s is empty",
                    gguf_path(file), name);
    *tensor = found;
    return KEEL_OK;
}

typedef struct {
    char text[96];
} shape_text;

/* Without the sides of 1, so equal texts are equal shapes. */
static shape_text format_shape(torch_shape shape) {
    shape_text shown = {"1"};
    for (size_t i = 0, used = 0; i < GGUF_MAX_DIMS && shape.sides[i]; i++)
        if (shape.sides[i] != 1)
            used += (size_t)snprintf(shown.text + used, sizeof shown.text - used,
                                     used ? ", %zu" : "%zu", shape.sides[i]);
    return shown;
}

keel_status tensor_get_shaped(const gguf_file *file, const char *name, torch_shape shape,
                              const gguf_tensor **tensor, keel_error *err) {
    const gguf_tensor *found;
    TRY(tensor_get(file, name, &found, err));
    const size_t *dims = found->dims;
    shape_text stored = format_shape(SHAPE(dims[3], dims[2], dims[1], dims[0]));
    shape_text wanted = format_shape(shape);
    if (strcmp(stored.text, wanted.text) != 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "%s: tensor %s has shape [%s], but the rest of the model calls for [%s]",
                    gguf_path(file), name, stored.text, wanted.text);
    *tensor = found;
    return KEEL_OK;
}

keel_status tensor_read_floats(const gguf_file *file, const char *name, torch_shape shape,
                               float **floats, keel_error *err) {
    *floats = NULL;
    const gguf_tensor *tensor;
    TRY(tensor_get_shaped(file, name, shape, &tensor, err));
    if (!type_row_is_finite(tensor->type, tensor->data, tensor->weights))
        return FAIL(err, KEEL_ERROR_NUMERIC, REMEDY_DAMAGED,
                    "%s: tensor %s holds a NaN or an infinity", gguf_path(file), name);
    *floats = NEW_ARRAY(float, tensor->weights);
    if (!*floats) return FAIL_MEMORY(err, name);
    type_decode_row(tensor->type, tensor->data, tensor->weights, *floats);
    return KEEL_OK;
}
