#include "backend/cpu/routing.h"

#include <math.h>

#include "base/rounded_math.h"

static bool ranks_above(float a, float b) {
    return !(a <= b) && !isnan(b);
}

/* Sorts columns [first, end) into the `held` best so far, and returns how many that makes. */
static size_t keep_best(const float *x, size_t first, size_t end, size_t held, size_t k,
                        int32_t *ids) {
    for (size_t col = first; col < end; col++) {
        size_t place = held;
        for (; place && ranks_above(x[col], x[ids[place - 1]]); place--)
            if (place < k) ids[place] = ids[place - 1];
        if (place < k) ids[place] = (int32_t)col;
        held += held < k;
    }
    return held;
}

static uint64_t best_groups(const float *x, size_t size, group_settings groups) {
    float scores[MAX_GROUPS_OF_EXPERTS];
    int32_t best[MAX_GROUPS_OF_EXPERTS] = {0};
    for (size_t group = 0; group < groups.count; group++) {
        keep_best(x, group * size, (group + 1) * size, 0, 2, best);
        scores[group] = x[best[0]] + x[best[1]];
    }
    uint64_t used = 0;
    for (size_t i = keep_best(scores, 0, groups.count, 0, groups.used, best); i--;)
        used |= (uint64_t)1 << best[i];
    return used;
}

void route_top_k(const float *x, size_t cols, group_settings groups, size_t k, int32_t *ids) {
    size_t size = cols / MAX(groups.count, 1), held = 0;
    uint64_t used = groups.count ? best_groups(x, size, groups) : 1;
    for (size_t first = 0; first < cols; first += size, used >>= 1)
        if (used & 1) held = keep_best(x, first, first + size, held, k, ids);
}

/* Makes `out` its share of the softmax of `all`, which may be the same array. */
static void softmax_of(const float *all, size_t count, float *out, size_t k) {
    float top = -INFINITY, total = 0;
    for (size_t i = 0; i < count; i++) top = MAX(top, all[i]);
    for (size_t i = 0; i < count; i++) total += rounded_exp(all[i] - top);
    for (size_t j = 0; j < k; j++) out[j] = rounded_exp(out[j] - top) / total;
}

void route_weights(const cpu_run *run, const graph_node *node, const float *x, const int32_t *ids,
                   float *out) {
    size_t cols = run_value(run, node->operands[0])->cols, k = run_value(run, node->result)->cols;
    float total = 0;
    for (size_t j = 0; j < k; j++) {
        if (!in_range(run, ids[j], cols)) return;
        total += out[j] = x[ids[j]];
    }
    if (node->op == OP_SOFTMAX_AT) softmax_of(out, k, out, k);
    if (node->take == TAKE_SOFTMAX) softmax_of(x, cols, out, k);
    if (node->take == TAKE_NORMALIZED)
        for (size_t j = 0; j < k; j++) out[j] /= total + node->epsilon;
}
