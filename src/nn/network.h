/* A neural network: a graph, with its weights bound by name to the tensors of a GGUF file. It knows
 * nothing of devices. The engine runs a language model's, and runtime/runner.h any other.
 *
 * Set `file` and `title`, then build with graph/builder.h on `b`, and with nn/layers.h. As in the
 * builder, the first error is sticky, and network_finish reports it. Raise `b.layer` before each
 * layer. */
#pragma once

#include "base/name_map.h"
#include "graph/builder.h"
#include "nn/tensors.h"

typedef struct {
    char text[160];
} tensor_name;

/* Fills in a computed weight, which starts as zeros. */
typedef keel_status weight_maker(const gguf_file *file, const void *recipe, float *weights,
                                 keel_error *err);

typedef struct {
    value_id value;
    const void *data; /* in the file, or else `floats` */
    const void *
        *stack;    /* in its place for experts, or if it is computed: an address for each matrix */
    float *floats; /* a constant's for good; a computed weight's while a device needs them */
    weight_maker *make;
    void *recipe;
    const gguf_file *file; /* that it is made from */
    int32_t earlier; /* for a matrix: one more than the last one taken from its tensor, or zero */
} network_weight;

typedef struct network {
    const gguf_file *file;          /* outlives the network */
    const char *title;              /* for messages: "the VAE" */
    const struct adapter *adapters; /* they outlive it too */
    size_t adapter_count;
    builder b;
    tensor_name scope;       /* starts the name of every tensor */
    network_weight *weights; /* indexed by each weight's `source` */
    size_t weight_count, weight_capacity;
    name_map taken; /* the tensors that are bound, each with its next matrix's `earlier` */
    graph *graph;   /* NULL until it is finished */
} network;

keel_status network_finish(network *net, keel_error *err);
void network_free(network *net); /* finished or not */

/* Names follow the scope. */

void network_scope(network *net, const char *format, ...) PRINTF_LIKE(2, 3);
tensor_name network_name(const network *net, const char *name); /* with the scope */
tensor_name name_with(const char *stem, const char *suffix);

static inline bool network_failed(const network *net) {
    return net->b.error.status != KEEL_OK;
}

bool network_has(const network *net, const char *name);

/* Fails if the file lacks the tensor. */
void network_require(network *net, const char *name);

/* A side of a tensor, counted from the innermost: a matrix has columns 0 and rows 1. It is 1 after
 * any failure. */
size_t network_side(network *net, const char *name, int side);

/* A matrix in the file's own type, for products and OP_GATHER; or only some rows of it. Taking the
 * same rows again gives the same value. */
value_id network_matrix(network *net, const char *name, size_t rows, size_t cols);
value_id network_matrix_rows(network *net, const char *name, size_t rows, size_t cols, size_t first,
                             size_t count);

/* A stack of `matrices`, or only `count` of each one's rows from `first` on. Older files have
 * "ffn_up.0.weight" and so on, in place of "ffn_up_exps.weight". */
value_id network_stack(network *net, const char *name, size_t matrices, size_t rows, size_t cols,
                       size_t first, size_t count);

/* The one number in a tensor; 1 after any failure. */
float network_number(network *net, const char *name);

/* A matrix of any type as F32 [rows, count]: so many of its columns from `first` on. */
value_id network_columns_of(network *net, const char *name, size_t rows, size_t cols, size_t first,
                            size_t count);

/* A tensor of any type as F32 [1, count]. */
value_id network_vector(network *net, const char *name, size_t count);

/* A matrix of any type as F32 [1, cols * rows]: its first column, then its second, and so on. */
value_id network_columns(network *net, const char *name, size_t rows, size_t cols);

/* F32 [rows, cols], copied now. NULL gives zeros. */
value_id network_constant(network *net, const char *name, const float *data, size_t rows,
                          size_t cols);

/* A matrix of any type as F32 [1, rows * cols]. */
value_id network_flat(network *net, const char *name, size_t rows, size_t cols);

/* F32 [1, count], all `value`. */
value_id network_filled(network *net, const char *name, float value, size_t count);

/* F32 [rows, cols] that is worked out at each load. `recipe` is copied now. */
value_id network_computed(network *net, const char *name, size_t rows, size_t cols,
                          weight_maker *make, const void *recipe, size_t recipe_bytes);

/* The same for a stack, one matrix after another. */
value_id network_computed_stack(network *net, const char *name, size_t matrices, size_t rows,
                                size_t cols, weight_maker *make, const void *recipe,
                                size_t recipe_bytes);

/* Fails if the file has a tensor that is not bound, and that `is_excused` does not name. Such a
 * file describes some other network. */
void network_refuse_unbound(network *net, bool (*is_excused)(const void *user, slice name),
                            const void *user);

size_t network_cols(const network *net, value_id value); /* 1 after a failure to build */
