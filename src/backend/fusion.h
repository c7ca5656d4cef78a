/* The patterns of neighbouring nodes that back ends run as one step. A back end states what its
 * kernels can take, and gets the longest match within those limits.
 *
 * Apart from the results that a pattern passes from node to node, a match reads only values that
 * were made before it. */
#pragma once

#include "backend/schedule.h"

/* Where a match starts, and the most nodes that it may take. */
typedef struct {
    const graph *graph;
    const graph_node *nodes;
    size_t node_limit;
} fusion_window;

/* The nodes of a match, as a step_offer gives them. The count is zero if nothing matched. */
typedef struct {
    size_t node_count;
    uint32_t hidden_results;
} fused_nodes;

static inline void offer_fused(step_offer *offer, fused_nodes fused) {
    offer->node_count = fused.node_count;
    offer->hidden_results = fused.hidden_results;
}

/* How many operands of these nodes share their memory with `id`. */
int32_t count_reads(const graph *g, const graph_node *nodes, size_t count, value_id id);

/* A match's addend, if its last result may be written on top of that. Else NO_VALUE. */
value_id overwritable_addend(fusion_window window, fused_nodes fused, value_id addend);

/* any node  [add] */

typedef struct {
    fused_nodes fused;
    value_id addend; /* or NO_VALUE */
    value_id result;
} addend_match;

addend_match match_addend(fusion_window window);

/* [rms_norm]  product...  [glu | add...],  where the products share their input and experts */

enum { MAX_FUSED_PRODUCTS = 3 };

typedef struct {
    value_id weight;
    value_id addend; /* or NO_VALUE */
    value_id result; /* of its addition if it has one; for the first, of the GLU if there is one */
} fused_product;

typedef struct {
    fused_nodes fused;
    const graph_node *norm;  /* of whole rows, applied to x on the way in; or NULL */
    const graph_node *first; /* the other products follow it */
    const graph_node *glu;   /* of a pair of products, or of `gate` and the only one; or NULL */
    value_id x;
    value_id ids, gate; /* each may be NO_VALUE */
    size_t count;
    fused_product products[MAX_FUSED_PRODUCTS];
} product_match;

typedef struct {
    size_t max_products;
    bool norm, norm_before_experts;
    bool addend_after_experts; /* a dense product that is alone may always have an addend */
    bool several_addends;      /* so may each of several */
    bool only_gated_pairs;     /* products are taken together only for a GLU */
    bool gated_pair_of_two_types;
    bool earlier_gate; /* a GLU may follow one product, and read its gate from memory */
    /* Whether the kernels can take this weight after the products so far, of which there may be
     * none. NULL for always. */
    bool (*takes_weight)(const void *context, const product_match *so_far,
                         const graph_value *weight);
    const void *context;
} product_limits;

product_match match_products(fusion_window window, const product_limits *limits);

/* Chains of  [rms_norm]  [rope]  [store],  which work a head at a time. They have the same rows,
 * and their nodes may be interleaved. */

enum { MAX_FUSED_CHAINS = 3 };

typedef struct {
    const graph_node *norm, *rope, *store; /* each may be NULL */
    const graph_node *first, *last;
    size_t head_size;
} head_chain;

typedef struct {
    fused_nodes fused;
    size_t count;
    head_chain chains[MAX_FUSED_CHAINS];
} heads_match;

typedef struct {
    size_t max_chains;
    bool norm;
    bool chained_values; /* a chain of several nodes may end by storing values, not only keys */
} heads_limits;

heads_match match_heads(fusion_window window, const heads_limits *limits);

/* [snake]  conv  [add]  [snake] */

typedef struct {
    fused_nodes fused;
    const graph_node *snake_before, *conv, *snake_after; /* either Snake may be NULL */
    value_id x, addend;                                  /* the addend may be NO_VALUE */
    value_id sum; /* of the convolution and the addend; NO_VALUE if only snake_after reads it */
} conv_match;

typedef struct {
    bool snake_before, snake_after;
} conv_limits;

conv_match match_conv(fusion_window window, const conv_limits *limits);
