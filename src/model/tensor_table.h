/* An architecture's list of tensors. The loader checks a file against it, the layers take their
 * weights' names from it, and the converter writes what it lists. */
#pragma once

#include "model/config.h"

/* The sizes from which shapes are made. */
typedef enum {
    NO_SIDE,
    VOCABULARY,
    WIDTH,
    QUERIES, /* of all heads */
    KEYS,    /* of all KV heads; zero in a layer that reads another's cache */
    HEAD,
    HEAD_PAIRS,     /* of the largest head */
    CONV,           /* the columns of a short convolution */
    CONV_AND_GATES, /* three times as many */
    TAPS,
    FFN,
    EXPERTS,
    EXPERT_FFN,
    SIDE_COUNT
} tensor_side;

enum {
    /* A file may lack these two, which the forward pass binds. */
    OUTPUT_HEAD = 1 << 0,   /* without it, the embedding serves */
    ROPE_DIVISORS = 1 << 1, /* divides each frequency; the converter works it out */

    /* What the converter does to the source. */
    PAIRED_ROWS = 1 << 2,  /* interleaves the halves of each head, for ROPE_NEIGHBOURS */
    PLUS_ONE = 1 << 3,     /* adds 1 to a gain */
    QUERY_GAIN = 1 << 4,   /* folds into a gain the attention scale that readers will not assume */
    FUSED_FIRST = 1 << 5,  /* may take it from the first half of each expert's gate_up_proj */
    FUSED_SECOND = 1 << 6, /* or from the second */
    DEPTHWISE = 1 << 7,    /* drops the side of 1 between a convolution's columns and its taps */

    /* In a GGUF any projection may have a bias. In a checkpoint, these settings give it one. */
    QKV_BIAS = 1 << 8,
    OUTPUT_BIAS = 1 << 9,
    FFN_BIAS = 1 << 10,
};

typedef enum { ONCE, LAYER } tensor_scope;

enum { MAX_SIDES = 3 };

/* A row stands for no tensor where one of its sides is zero, as for experts in a dense layer. */
typedef struct {
    tensor_scope scope;
    const char *name;             /* GGUF's, without "blk.N." and ".weight" */
    const char *source;           /* transformers', likewise; a * stands for an expert's number */
    tensor_side shape[MAX_SIDES]; /* outermost first */
    unsigned flags;
} tensor_info; /* a table ends with a row that has no name */

typedef struct {
    size_t count, sides[MAX_SIDES];
} tensor_shape;

/* False if the row stands for no tensor. For a row that is ONCE, give any layer. */
bool table_shape(const tensor_info *row, const model_info *info, const layer_config *layer,
                 tensor_shape *shape);

/* NULL if there is none. */
const tensor_info *table_find(const tensor_info *table, const char *name);

/* What a row's tensors are called in the model's file, within their scope. */
static inline const char *table_stem(const model_config *config, const tensor_info *row) {
    return config->source_prefix ? row->source : row->name;
}

typedef struct {
    char text[48];
} scope_text;

/* "blk.3.", or for a row that is ONCE, "". */
scope_text table_scope(const model_config *config, tensor_scope scope, uint32_t layer);

/* Fails if a tensor is missing or misshapen, or has a type that keel does not run. */
keel_status table_check_tensor(const gguf_file *file, const char *name, tensor_shape shape,
                               const gguf_tensor **found, keel_error *err);

/* The same for every tensor in the model's table. */
keel_status table_check_file(const gguf_file *file, const model_config *config, keel_error *err);
