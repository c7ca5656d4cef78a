/* The tensors of a GGUF file, on the host. */
#pragma once

#include "gguf/gguf.h"

/* As PyTorch writes it, outermost first. Sides of 1 count for nothing, since writers drop them. */
typedef struct {
    size_t sides[GGUF_MAX_DIMS]; /* zero after the last */
} torch_shape;

#define SHAPE(...) ((torch_shape){{__VA_ARGS__}})

/* Fails if the tensor is missing, or does not hold real numbers of a type that keel reads. */
keel_status tensor_get(const gguf_file *file, const char *name, const gguf_tensor **tensor,
                       keel_error *err);

/* The same, and fails if it has another shape. */
keel_status tensor_get_shaped(const gguf_file *file, const char *name, torch_shape shape,
                              const gguf_tensor **tensor, keel_error *err);

/* Decodes all of it. A NaN or an infinity is KEEL_ERROR_NUMERIC. Free `floats` with mem_free. */
keel_status tensor_read_floats(const gguf_file *file, const char *name, torch_shape shape,
                               float **floats, keel_error *err);
