#include "nn/experts.h"

#include "nn/adapters.h"

/* Keeps a sum of sigmoids that have underflowed from being zero. */
#define SUM_EPSILON 1e-20f

expert_choice layer_route(network *net, value_id logits, value_id bias, size_t used,
                          const router_settings *router) {
    builder *b = &net->b;
    value_id scores = router->is_sigmoid ? build_activate(b, logits, ACTIVATION_SIGMOID) : logits;
    value_id ranks = bias == NO_VALUE ? scores : build_add(b, scores, bias);
    expert_choice choice;
    choice.ids = router->groups
                     ? build_top_k_in_groups(b, ranks, used,
                                             (group_settings){router->groups, router->groups_used})
                     : build_top_k(b, ranks, used);
    if (router->is_normalized)
        choice.shares = router->is_sigmoid
                            ? build_take(b, scores, choice.ids, TAKE_NORMALIZED, SUM_EPSILON)
                            : build_softmax_at(b, scores, choice.ids);
    else
        choice.shares =
            build_take(b, scores, choice.ids, router->is_sigmoid ? TAKE_PLAIN : TAKE_SOFTMAX, 0);
    if (router->scale != 1) choice.shares = build_scale(b, choice.shares, router->scale);
    return choice;
}

/* One of the three products, for every expert. */
typedef struct {
    projection matrix;
    size_t experts, cols;
    value_id ids;
} stack;

static stack stack_of(projection matrix, size_t experts, size_t rows, size_t cols, value_id ids) {
    if (!matrix.rows) matrix.rows = matrix.count = rows;
    return (stack){matrix, experts, cols, ids};
}

static bool has_part(const network *net, const stack *s, const char *suffix) {
    return network_has(net, name_with(s->matrix.stem, suffix).text);
}

static value_id multiply(network *net, const stack *s, value_id x) {
    const projection *matrix = &s->matrix;
    value_id weight = network_stack(net, name_with(matrix->stem, ".weight").text, s->experts,
                                    matrix->rows, s->cols, matrix->first, matrix->count);
    return build_expert_matmul(&net->b, weight, x, s->ids);
}

static value_id apply_scale(network *net, const stack *s, value_id y) {
    if (!has_part(net, s, ".scale")) return y;
    value_id scales = network_vector(net, name_with(s->matrix.stem, ".scale").text, s->experts);
    scales = build_take(&net->b, scales, s->ids, TAKE_PLAIN, 0);
    return build_mul(&net->b, y, scales);
}

static value_id finish(network *net, const stack *s, value_id x, value_id y) {
    const projection *matrix = &s->matrix;
    y = apply_scale(net, s, y);
    y = adapt_product(net, *matrix, s->experts, s->cols, x, s->ids, y);
    if (!has_part(net, s, ".bias")) return y;
    value_id biases = network_columns_of(net, name_with(matrix->stem, ".bias").text, s->experts,
                                         matrix->rows, matrix->first, matrix->count);
    biases = build_gather(&net->b, biases, s->ids);
    return build_add(&net->b, y, biases);
}

static value_id activated(network *net, const stack *gates, const stack *ups, value_id x,
                          activation_kind activation) {
    builder *b = &net->b;
    if (!gates->matrix.stem)
        return build_activate(b, finish(net, ups, x, multiply(net, ups, x)), activation);
    value_id gate = multiply(net, gates, x);
    value_id up = multiply(net, ups, x);
    gate = finish(net, gates, x, gate);
    up = finish(net, ups, x, up);
    if (activation == ACTIVATION_CLAMPED_GATE) up = build_activate(b, up, ACTIVATION_CLAMPED_UP);
    return build_glu(b, gate, up, activation);
}

value_id layer_experts(network *net, const ffn_matrices *matrices, value_id x, expert_choice choice,
                       const expert_settings *settings) {
    size_t count = settings->count, inner = settings->width, outer = network_cols(net, x);
    stack gates = stack_of(matrices->gate, count, inner, outer, choice.ids);
    stack ups = stack_of(matrices->up, count, inner, outer, choice.ids);
    stack downs = stack_of(matrices->down, count, outer, inner, choice.ids);
    /* With nothing to add after it, the last factor goes on the shares, which are far fewer. */
    bool is_folded =
        !has_part(net, &downs, ".bias") && (!net->adapter_count || settings->scales_shares);
    if (is_folded) choice.shares = apply_scale(net, &downs, choice.shares);
    net->b.is_expert = true;
    x = activated(net, &gates, &ups, x, settings->activation);
    value_id h = multiply(net, &downs, x);
    h = is_folded ? adapt_product(net, downs.matrix, count, inner, x, choice.ids, h)
                  : finish(net, &downs, x, h);
    h = build_weighted_sum(&net->b, h, choice.shares);
    net->b.is_expert = false;
    return h;
}
