#include "model/tensors.h"

#include <stdio.h>

#include "base/alloc.h"
#include "model/trunk.h"

typedef struct {
    char text[96];
} dims_text;

static dims_text format_dims(const size_t dims[GGUF_MAX_DIMS]) {
    int count = GGUF_MAX_DIMS, used = 0;
    while (count > 1 && dims[count - 1] == 1) count--;
    dims_text shown;
    for (int i = 0; i < count; i++)
        used += snprintf(shown.text + used, sizeof shown.text - used, i ? ", %zu" : "%zu", dims[i]);
    return shown;
}

keel_status tensor_find(const gguf_file *file, const char *name, tensor_shape shape,
                        const gguf_tensor **found, keel_error *err) {
    const gguf_tensor *tensor = gguf_find_tensor(file, name);
    if (!tensor)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED, "%s: tensor %s is missing",
                    gguf_path(file), name);
    TRY(gguf_check_type(file, tensor, err));
    if (tensor->type == TYPE_I32)
        return FAIL(err, KEEL_ERROR_UNSUPPORTED, REMEDY_DAMAGED,
                    "%s: unsupported type I32 in tensor %s", gguf_path(file), name);
    size_t wanted[GGUF_MAX_DIMS] = {shape.cols, shape.rows, shape.matrices, 1};
    if (memcmp(tensor->dims, wanted, sizeof wanted) != 0)
        return FAIL(err, KEEL_ERROR_FORMAT, REMEDY_DAMAGED,
                    "%s: tensor %s has shape [%s], but the file's keys call for [%s]",
                    gguf_path(file), name, format_dims(tensor->dims).text,
                    format_dims(wanted).text);
    *found = tensor;
    return KEEL_OK;
}

static bool has_failed(const tensor_binder *t) {
    return t->b->error.status != KEEL_OK;
}

static void fail_memory(tensor_binder *t) {
    (void)FAIL_MEMORY(&t->b->error, "the list of the model's tensors");
}

static void mark_used(tensor_binder *t, const gguf_tensor *tensor) {
    if (!name_map_put(&t->used, tensor->name, 0)) fail_memory(t);
}

/* NULL after any failure. */
static const gguf_tensor *take_tensor(tensor_binder *t, const char *name, tensor_shape shape) {
    const gguf_tensor *tensor = NULL;
    if (has_failed(t) || tensor_find(t->file, name, shape, &tensor, &t->b->error) != KEEL_OK)
        return NULL;
    mark_used(t, tensor);
    return has_failed(t) ? NULL : tensor;
}

/* The caller fills in the addresses. NULL after any failure. */
static model_weight *add_weight(tensor_binder *t, const char *name, tensor_type type,
                                tensor_shape shape, value_id *value) {
    forward_pass *pass = t->pass;
    *value = build_weight(t->b, name, (int32_t)pass->weight_count, type, shape.matrices, shape.rows,
                          shape.cols);
    if (has_failed(t)) return NULL;
    const void **data = NEW_ARRAY(const void *, shape.matrices);
    if (!data || !RESERVE(pass->weights, t->weight_capacity, pass->weight_count + 1)) {
        mem_free(data);
        fail_memory(t);
        return NULL;
    }
    model_weight *weight = &pass->weights[pass->weight_count++];
    *weight = (model_weight){"", type, shape.matrices, shape.rows, shape.cols, data, true};
    snprintf(weight->name, sizeof weight->name, "%s", name);
    return weight;
}

static value_id bind_stack(tensor_binder *t, const char *name, tensor_shape shape) {
    const gguf_tensor *tensor = take_tensor(t, name, shape);
    if (!tensor) return NO_VALUE;
    value_id value;
    model_weight *weight = add_weight(t, name, tensor->type, shape, &value);
    for (size_t i = 0; weight && i < shape.matrices; i++)
        weight->data[i] = tensor->data + i * (tensor->bytes / shape.matrices);
    return value;
}

value_id bind_matrix(tensor_binder *t, const char *name, size_t rows, size_t cols) {
    return bind_stack(t, name, (tensor_shape){1, rows, cols});
}

/* The values follow the address in one allocation, so the pass frees them with it. */
static value_id bind_widened(tensor_binder *t, const char *name, size_t cols) {
    const gguf_tensor *tensor = take_tensor(t, name, (tensor_shape){1, 1, cols});
    if (!tensor) return NO_VALUE;
    value_id value;
    model_weight *weight = add_weight(t, name, TYPE_F32, (tensor_shape){1, 1, cols}, &value);
    if (!weight) return NO_VALUE;
    mem_free(weight->data);
    weight->data = mem_alloc(1, sizeof(void *) + cols * sizeof(float));
    if (!weight->data) {
        fail_memory(t);
        return NO_VALUE;
    }
    type_decode_row(tensor->type, tensor->data, cols, (float *)(weight->data + 1));
    weight->data[0] = weight->data + 1;
    weight->in_file = false;
    return value;
}

value_id bind_vector(tensor_binder *t, const char *name, size_t cols) {
    if (t->is_trunk) return bind_widened(t, name, cols);
    value_id value = bind_matrix(t, name, 1, cols);
    if (has_failed(t)) return NO_VALUE;
    uint32_t type = gguf_find_tensor(t->file, name)->type;
    if (type != TYPE_F32)
        error_set(&t->b->error, KEEL_ERROR_UNSUPPORTED, "convert the model again",
                  "%s: unsupported type %s in tensor %s: norms and biases must be F32",
                  gguf_path(t->file), type_name(type), name);
    return value;
}

value_id bind_experts(tensor_binder *t, const char *stem, tensor_shape shape) {
    char stacked[96], name[96];
    snprintf(stacked, sizeof stacked, "%s_exps.weight", stem);
    snprintf(name, sizeof name, "%s.0.weight", stem);
    if (gguf_find_tensor(t->file, stacked) || !gguf_find_tensor(t->file, name))
        return bind_stack(t, stacked, shape);

    value_id value = NO_VALUE;
    model_weight *weight = NULL;
    for (size_t i = 0; i < shape.matrices; i++) {
        snprintf(name, sizeof name, "%s.%zu.weight", stem, i);
        const gguf_tensor *tensor = take_tensor(t, name, (tensor_shape){1, shape.rows, shape.cols});
        if (tensor && i == 0) weight = add_weight(t, stem, tensor->type, shape, &value);
        if (!tensor || !weight) return NO_VALUE;
        if (tensor->type != weight->type) {
            error_set(&t->b->error, KEEL_ERROR_UNSUPPORTED, "use a newer conversion of the model",
                      "%s: tensor %s is %s, but the experts before it are %s", gguf_path(t->file),
                      name, type_name(tensor->type), type_name(weight->type));
            return NO_VALUE;
        }
        weight->data[i] = tensor->data;
    }
    return value;
}

value_id bind_computed(tensor_binder *t, const char *name, const float *data, size_t cols,
                       const char *made_from) {
    value_id value;
    model_weight *weight = add_weight(t, name, TYPE_F32, (tensor_shape){1, 1, cols}, &value);
    if (!weight) return NO_VALUE;
    weight->data[0] = data;
    weight->in_file = false;
    const gguf_tensor *origin = made_from ? gguf_find_tensor(t->file, made_from) : NULL;
    if (origin) mark_used(t, origin);
    return value;
}

void bind_finish(tensor_binder *t) {
    for (size_t i = 0; i < gguf_tensor_count(t->file) && !has_failed(t); i++) {
        slice name = gguf_tensor_at(t->file, i)->name;
        if (name_map_get(&t->used, name) >= 0 || (t->is_trunk && is_beside_trunk(name))) continue;
        error_set(&t->b->error, KEEL_ERROR_UNSUPPORTED,
                  "use a text-only file of a supported model; if this is one, download it again",
                  "%s: tensor %.*s is no part of the model that the file's keys describe, and the "
                  "results could be wrong without it",
                  gguf_path(t->file), SLICE_SHOWN(name));
    }
    name_map_free(&t->used);
}
