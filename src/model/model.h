/* A language model in a GGUF file: its settings, and the graph of its forward pass. */
#pragma once

#include "gguf/gguf.h"
#include "graph/graph.h"

/* Positions are exact in F32 up to MAX_CONTEXT. */
enum { MAX_LAYERS = 512, MAX_CONTEXT = 1 << 24 };

/* Caches that hold a whole sequence keep their pages apart from those that hold a window. All the
 * caches of a pool use the same page numbers. Recurrent states have slots in place of pages, so
 * POOL_COUNT counts only the first two. */
typedef enum { POOL_FULL, POOL_WINDOW, POOL_RECURRENT } pool_kind;
enum { POOL_COUNT = POOL_RECURRENT };

/* What one layer keeps of a sequence. Later layers may read it too. The engine learns the sizes
 * from the graph's states, so one entry may stand for several of them in one pool. */
typedef struct {
    pool_kind pool;
    uint32_t window; /* zero outside POOL_WINDOW */
    /* Zero for a recurrent state, and for a convolution's F32 history, whose window is its taps. */
    uint32_t kv_heads, head_size;
} cache_info;

/* It borrows the file, and never changes once it is open. */
typedef struct model model;

enum { MAX_LOOKBACK = 8, LOOKUP_BEFORE_START = -1, LOOKUP_EMBEDDED = -2 };

/* An input that the host works out for each token, from tensors that are too large to load. */
typedef struct {
    uint32_t width;    /* zero if the model has none */
    uint32_t lookback; /* how many tokens before its own a row depends on: under MAX_LOOKBACK */
    /* ids[i] is the token i places back, or one of the two numbers above. */
    void (*fill)(const model *m, const int32_t *ids, float *row);
} lookup_info;

/* A multi-token prediction block. From a token, and the model's hidden state for the token before
 * it, it gives logits for the next token, and a hidden state with which to go on. */
typedef struct {
    uint32_t hidden_width; /* zero if the model has none */
    /* It reads the model's caches, and so takes every token of a draft at the first one's position.
     * Otherwise it has a cache in POOL_FULL, and must see every token of the sequence. */
    bool shares_cache;
} mtp_info;

/* Which layers let a picture's token see the later tokens of that picture. */
typedef enum { WHOLE_IN_NO_LAYER, WHOLE_IN_WINDOWS, WHOLE_IN_ALL_LAYERS } whole_pictures;

/* How a model takes the embeddings of a picture. */
typedef struct {
    whole_pictures seen_whole;
    uint32_t deep_layers; /* so many first layers each gain one more width of a token's row */
} picture_info;

/* How a text's hidden states become one. The numbers are GGUF's. A reranker takes the first if it
 * sees ahead, or else the last, and gives that to its head. */
typedef enum { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST, POOLING_RANK } pooling_kind;

typedef struct {
    bool sees_ahead; /* a token attends to the later ones too */
    pooling_kind pooling;
    uint32_t token_types; /* that tell the texts of a pair apart; zero if it has none */
} embedding_info;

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
    lookup_info lookup;
    mtp_info mtp;
    picture_info pictures;
    embedding_info embedding;
} model_info;

/* Such a model writes no text: model/embedding.h builds its graph, and forward_build fails. */
static inline bool model_embeds(const model_info *info) {
    return info->embedding.sees_ahead || info->embedding.pooling != POOLING_NONE;
}

static inline size_t picture_width(const model_info *info) {
    return (size_t)info->width * (1 + info->pictures.deep_layers);
}

static inline bool model_has_pool(const model_info *info, pool_kind pool) {
    for (size_t i = 0; i < info->cache_count; i++)
        if (info->caches[i].pool == pool) return true;
    return false;
}

/* The values in one row of logits. */
static inline size_t output_size(const model_info *info) {
    return info->is_trunk ? info->width : info->vocab_size;
}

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

enum { MAX_ADAPTERS = 16 };

/* Opens a LoRA adapter for the model, before any pass is built. It has its full effect at a scale
 * of 1. */
keel_status model_add_adapter(model *m, const char *path, float scale, keel_error *err);

/* Whether the file is an MTP block for some model, and no model itself. */
bool model_is_mtp_file(const gguf_file *file);

/* Gives the model that block, before any pass is built. The file must outlive the model. */
keel_status model_add_mtp(model *m, const gguf_file *file, keel_error *err);

void model_close(model *m); /* NULL does nothing */

const model_info *model_describe(const model *m);
const gguf_file *model_file(const model *m);

/* A number that changes with any of its files, its keys and its adapters. */
uint64_t model_stamp(const model *m);

/* The same on any machine for copies of the model's file and adapters. It covers the keys, the
 * table of tensors, and a sample of each tensor. */
uint64_t model_fingerprint(const model *m);

/* Fails for a model that embeds. */
keel_status model_check_writes(const model *m, keel_error *err);

/* Reads every weight. A NaN or an infinity is KEEL_ERROR_NUMERIC, with the tensor's name. */
keel_status model_check_weights(const model *m, keel_error *err);

/* A pipeline's stage: the model without so many of its first and last layers. {0} is all of it. */
typedef struct {
    uint32_t before, after;
} stage_range;

/* Whether a stage may start at this layer. Layers that share a cache stay together. */
bool model_can_cut(const model *m, uint32_t layer);

typedef struct {
    size_t tokens, outputs; /* the most that one run takes, and gives logits for */
    size_t sequences;
    size_t table_pages; /* entries in one sequence's page table */
    size_t pool_pages[POOL_COUNT];
    tensor_type key_type, value_type;
    size_t state_slots, log_rows;   /* of each recurrent state */
    size_t mtp_tokens, mtp_outputs; /* as the first two, for the MTP block; zero to leave it out */
    size_t snapshots;               /* that the slots and the window's pool have room for */
    size_t picture_tokens;          /* the most in one span of embeddings; zero if it takes none */
    /* With layers before it, the pass takes their hidden states as its embeddings. With layers
     * after it, its logits are hidden states, one for each token. */
    stage_range stage;
} forward_shape;

/* The least of everything, which is enough to check a model's tensors by. */
static inline forward_shape smallest_shape(const model_info *info) {
    size_t mtp = info->mtp.hidden_width > 0;
    return (forward_shape){1, 1, 1, 1, {1, 1}, TYPE_F32, TYPE_F32, 1, 1, mtp, mtp, 0, 0, {0}};
}

/* The columns of forward_inputs.runs and .marks. */
enum { RUN_FIELDS = 5, MARK_FIELDS = 2 };

/* All but the first two are I32. An input that the model has no use for is NO_VALUE. */
typedef struct {
    value_id embeddings; /* a trunk's, in place of the tokens; or an MTP block's hidden states */
    value_id lookups;    /* see lookup_info */
    value_id tokens, positions, sequences, slots[POOL_COUNT]; /* a row for each token */
    value_id rope_positions; /* likewise: how far each is rotated, wherever the caches put it */
    value_id output_rows, output_positions, output_sequences; /* for each token with logits */
    value_id lengths, pages[POOL_COUNT];                      /* for each sequence */
    value_id runs, marks; /* as the recurrent operations take them */
} forward_inputs;

/* A row for each token, if the shape has picture_tokens. The last two may be NO_VALUE. */
typedef struct {
    value_id rows, keeps; /* a picture's embedding and 0; or for text, zeros and 1 */
    value_id places;      /* I32 [T, 3], in place of rope_positions: time, row and column */
    value_id sights;      /* I32 [T, 2]: its position, and the last that it sees */
} picture_inputs;

/* An MTP block is in the model's graph, so as to share its weights, but has its own counts of rows.
 * A run gives rows to the model or to the block, and none to the other. */
typedef struct {
    symbol_id token_symbol, output_symbol;
    forward_inputs inputs;   /* those with a row for each sequence are the model's */
    value_id logits, hidden; /* a row for each output */
} mtp_pass;

/* The nodes' layers are 0 for the embedding and the rotations, one for each of the model's layers,
 * and a last for the logits. */
typedef struct {
    struct network *net;
    const graph *graph; /* the network's */
    symbol_id token_symbol, output_symbol;
    forward_inputs inputs;
    picture_inputs pictures;
    value_id logits;
    /* Only if the shape has mtp_tokens: the hidden state of every token, and the block. */
    value_id hidden;
    mtp_pass mtp;
} forward_pass;

/* A failure leaves nothing to free. */
keel_status forward_build(const model *m, const forward_shape *shape, forward_pass *pass,
                          keel_error *err);
void forward_free(forward_pass *pass);
