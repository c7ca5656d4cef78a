/* A language model in a GGUF file: its settings, and the graph of its forward pass. */
#pragma once

#include "gguf/gguf.h"
#include "graph/graph.h"

/* Positions are exact in F32 up to MAX_CONTEXT. */
enum { MAX_LAYERS = 512, MAX_CONTEXT = 1 << 24 };

/* Caches that hold a whole sequence keep their pages apart from those that hold a window. All the
 * caches of a pool use the same page numbers. */
typedef enum { POOL_FULL, POOL_WINDOW, POOL_COUNT } pool_kind;

/* What one layer keeps of each token. Later layers may read it too. */
typedef struct {
    pool_kind pool;
    uint32_t window; /* zero in POOL_FULL */
    /* Zero for the F32 history of a convolution, whose window is its taps. */
    uint32_t kv_heads, head_size;
} cache_info;

/* Where the layers differ, a size is the largest of theirs. */
typedef struct {
    const char *architecture;
    uint32_t layers, width, ffn_width, vocab_size;
    uint32_t heads, kv_heads, head_size;
    uint32_t experts, experts_used; /* zero for a dense model */
    uint32_t trained_context;
    const cache_info *caches;
    size_t cache_count;
    uint32_t window; /* the longest of any cache; zero if none has one */
    bool is_trunk;   /* see model_open_trunk */
} model_info;

/* The values in one row of logits. */
static inline size_t output_size(const model_info *info) {
    return info->is_trunk ? info->width : info->vocab_size;
}

/* It borrows the file, and never changes once it is open. */
typedef struct model model;

/* Checks the keys, and every tensor's name, type and shape. It reads no large tensor's data. */
keel_status model_open(const gguf_file *file, model **opened, keel_error *err);

typedef struct {
    model_info info; /* the sizes, but for the vocabulary's */
    float norm_epsilon, rope_base;
    const char *prefix; /* of the tensors' names, such as "model."; it outlives the model */
} trunk_config;

/* A Qwen3's layers and last norm alone, under transformers' tensor names. It has no vocabulary: it
 * takes embeddings in place of tokens, and its logits are hidden states. */
keel_status model_open_trunk(const gguf_file *file, const trunk_config *config, model **opened,
                             keel_error *err);

void model_close(model *m); /* NULL does nothing */

const model_info *model_describe(const model *m);
const gguf_file *model_file(const model *m);

/* Reads every weight. A NaN or an infinity is KEEL_ERROR_NUMERIC, with the tensor's name. */
keel_status model_check_weights(const model *m, keel_error *err);

typedef struct {
    size_t tokens, outputs; /* the most that one run takes, and gives logits for */
    size_t sequences;
    size_t table_pages; /* entries in one sequence's page table */
    size_t pool_pages[POOL_COUNT];
    tensor_type key_type, value_type;
} forward_shape;

/* All but the first are I32. An input that the model has no use for is NO_VALUE. */
typedef struct {
    value_id embeddings; /* a trunk's, in place of the tokens */
    value_id tokens, positions, sequences, slots[POOL_COUNT]; /* a row for each token */
    value_id rope_positions; /* likewise: how far each is rotated, wherever the caches put it */
    value_id output_rows, output_positions, output_sequences; /* for each token with logits */
    value_id lengths, pages[POOL_COUNT];                      /* for each sequence */
} forward_inputs;

/* The nodes' layers are 0 for the embedding and the rotations, one for each of the model's layers,
 * and a last for the logits. */
typedef struct {
    struct network *net;
    const graph *graph; /* the network's */
    symbol_id token_symbol, output_symbol;
    forward_inputs inputs;
    value_id logits;
} forward_pass;

/* A failure leaves nothing to free. */
keel_status forward_build(const model *m, const forward_shape *shape, forward_pass *pass,
                          keel_error *err);
void forward_free(forward_pass *pass);
