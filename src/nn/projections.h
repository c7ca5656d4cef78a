/* Products with a file's matrices, and with all that a file may attach to one. */
#pragma once

#include "nn/network.h"

/* The matrix STEM.weight, or `count` of its `rows` from `first` on. */
typedef struct {
    const char *stem;
    size_t rows, first, count; /* all zero for the whole matrix */
    const char *part;          /* the stem that those rows would have by themselves; or NULL */
} projection;

typedef struct {
    projection gate, up, down; /* the gate has no stem if there is none */
} ffn_matrices;

typedef enum { NO_BIAS, OPTIONAL_BIAS } bias_rule;

/* `count` projections of one input, into `y`: all the products, and then what follows each. That is
 * a factor, where STEM.scale holds one number, as it does for NVFP4; the adapters' terms; and
 * STEM.bias. */
void layer_projections(network *net, const projection *matrices, size_t count, value_id x,
                       bias_rule rule, value_id *y);

/* The rows of STEM.weight, as a matrix that takes x. */
size_t projection_rows(network *net, const char *stem, value_id x);

/* Fails if the file has this tensor. `why` follows "which is". */
void refuse_tensor(network *net, const char *name, const char *why);
