/* Turns a file's tensors into a graph's weights, by name. Errors are the builder's, so are sticky.
 */
#pragma once

#include "base/name_map.h"
#include "graph/builder.h"
#include "model/model.h"

typedef struct {
    size_t matrices, rows, cols;
} tensor_shape;

/* Fails if the tensor is missing or misshapen, or has a type that keel does not run. */
keel_status tensor_find(const gguf_file *file, const char *name, tensor_shape shape,
                        const gguf_tensor **found, keel_error *err);

typedef struct {
    const gguf_file *file;
    builder *b;
    forward_pass *pass; /* gains the weights */
    size_t weight_capacity;
    name_map used;
    bool is_trunk; /* so vectors may be of any type, and the embedding and the head go unbound */
} tensor_binder;

value_id bind_matrix(tensor_binder *t, const char *name, size_t rows, size_t cols);
value_id bind_vector(tensor_binder *t, const char *name, size_t cols); /* F32 */

/* "STEM_exps.weight", or as older files have it, "STEM.0.weight" and so on. */
value_id bind_experts(tensor_binder *t, const char *stem, tensor_shape shape);

/* A vector that the model worked out, from the tensor `made_from` if that is not NULL. */
value_id bind_computed(tensor_binder *t, const char *name, const float *data, size_t cols,
                       const char *made_from);

/* Fails if the file has a tensor that was not bound, and frees what the binder holds. */
void bind_finish(tensor_binder *t);
