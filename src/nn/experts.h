/* A mixture of experts: a router that chooses some for each row, and their FFNs. */
#pragma once

#include "nn/projections.h"

typedef struct {
    bool is_sigmoid;    /* an expert's score is that of its logit, and not the softmax of all */
    bool is_normalized; /* the chosen scores are divided by their sum */
    float scale;        /* and then multiplied by this */
    /* Experts come only from the groups whose two best scores have the largest sums. */
    uint32_t groups, groups_used; /* zero for no groups */
} router_settings;

typedef struct {
    value_id ids, shares; /* a column for each expert that a row takes */
} expert_choice;

/* `bias` is added to the scores only for choosing, and may be NO_VALUE. It and groups need the
 * sigmoid. */
expert_choice layer_route(network *net, value_id logits, value_id bias, size_t used,
                          const router_settings *router);

typedef struct {
    size_t count, width;
    activation_kind activation;
    bool scales_shares; /* the last matrix's factors are the router's, and so scale adapters too */
} expert_settings;

/* The sum of the chosen experts' FFNs, each times its share. The matrices are stacks. STEM.scale
 * and STEM.bias, where the file has them, hold a factor and a bias for each expert. */
value_id layer_experts(network *net, const ffn_matrices *matrices, value_id x, expert_choice choice,
                       const expert_settings *settings);
