/* An architecture's list of tensors. The loader checks a file against it, the layers take their
 * weights' names from it, and the converter writes what it lists. */
#pragma once

#include "model/config.h"

/* The sizes from which shapes are made. */
enum {
    NO_SIDE,
    ONE,
    VOCABULARY,
    WIDTH,
    TWO_WIDTHS,
    HEADS,
    QUERIES, /* of all heads */
    KEYS,    /* of all KV heads; zero in a layer that reads another's cache */
    HEAD,
    KEY_HEAD,       /* likewise zero in a layer that reads another's cache */
    HEAD_PAIRS,     /* that rotate, in the head that has the most */
    CONV,           /* the columns of a short convolution */
    CONV_AND_GATES, /* three times as many */
    TAPS,
    FFN,
    EXPERTS,
    EXPERT_FFN,
    SHARED_FFN,
    OWN_SIDE, /* an architecture numbers its own from here */
};

enum {
    /* A file may lack these. */
    OUTPUT_HEAD = 1 << 0,   /* without it, the embedding serves */
    ROPE_DIVISORS = 1 << 1, /* divides each frequency; the converter works it out */
    OPTIONAL = 1 << 11,     /* and so may a checkpoint */

    SPARE = 1 << 12,      /* where the row stands for no tensor, one is ignored */
    LOOKED_UP = 1 << 21,  /* read in the file by lookup_info.fill, and never loaded */
    WHOLE_NAME = 1 << 13, /* the GGUF's name takes no ".weight" */

    /* What the converter does to the source. For anything else, see checkpoint_class.locate. */
    PAIRED_ROWS = 1 << 2,  /* interleaves the halves of each head, for ROPE_NEIGHBOURS */
    PLUS_ONE = 1 << 3,     /* adds 1 to a gain */
    QUERY_GAIN = 1 << 4,   /* folds into a gain the attention scale that readers will not assume */
    FUSED_FIRST = 1 << 5,  /* may take it from the first half of each expert's gate_up_proj */
    FUSED_SECOND = 1 << 6, /* or from the second */
    DEPTHWISE = 1 << 7,    /* drops the side of 1 between a convolution's columns and its taps */
    UNQUANTIZED = 1 << 14, /* keeps a matrix in F32, as it does convolutions and routers */
    SHARDED = 1 << 20,     /* joins SOURCE.shard_0 and so on, wherever they are, less any padding */

    /* In a GGUF any projection may have a bias. In a checkpoint, these settings give it one. */
    QKV_BIAS = 1 << 8,
    OUTPUT_BIAS = 1 << 9,
    FFN_BIAS = 1 << 10,
};

/* An MTP layer has the tensors of a LAYER too. */
typedef enum { ONCE, LAYER, MTP } tensor_scope;

enum { MAX_SIDES = 3 };

/* A row stands for no tensor where one of its sides is zero, as for experts in a dense layer. */
typedef struct {
    tensor_scope scope;
    const char *name; /* GGUF's, without "blk.N." and ".weight" */
    /* transformers', likewise; a * stands for an expert's number. The converter skips a row that
     * has NULL. */
    const char *source;
    int shape[MAX_SIDES]; /* outermost first */
    unsigned flags;
} tensor_info; /* a table ends with a row that has no name */

enum { MAX_MERGED = 4 };

/* A file that lacks the first of `parts` may have them in one tensor, each one's rows after the
 * last's. For experts that holds within each matrix. */
typedef struct {
    const char *name;
    const char *source; /* if it is not NULL, the converter writes the merged tensor from this */
    const char *parts[MAX_MERGED];
} tensor_merge; /* a list ends with one that has no name */

typedef struct {
    size_t count, sides[MAX_SIDES];
} tensor_shape;

/* False if the row stands for no tensor. For a row that is ONCE, give any layer. */
bool table_shape(const tensor_info *row, const model_config *config, const layer_config *layer,
                 tensor_shape *shape);

/* Of the merged tensor; false if its first part stands for none. */
bool table_merged_shape(const tensor_merge *merge, const model_config *config,
                        const layer_config *layer, tensor_shape *shape);

/* Where the file has a row's matrix: in a tensor of its own, or in some rows of a merged one.
 * `prefix` is the scope's. */
projection table_locate(const gguf_file *file, const model_config *config,
                        const layer_config *layer, const char *prefix, const tensor_info *row);

static inline const char *table_suffix(const tensor_info *row) {
    return row->flags & WHOLE_NAME ? "" : ".weight";
}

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

/* Splits "blk.12.attn_v.weight" into 12 and "attn_v.weight". */
bool table_split_layer(slice name, uint64_t *layer, slice *role);

/* Fails if a tensor is missing or misshapen, or has a type that keel does not run. */
keel_status table_check_tensor(const gguf_file *file, const char *name, tensor_shape shape,
                               const gguf_tensor **found, keel_error *err);

/* The same for every tensor in the model's table, but for those of MTP layers. */
keel_status table_check_file(const gguf_file *file, const model_config *config, keel_error *err);

/* The same for the first MTP layer's. */
keel_status table_check_mtp(const gguf_file *file, const model_config *config, keel_error *err);

/* Whether the results are the same without this tensor, which no layer has bound. */
bool table_excuses(const model_config *config, slice name);
