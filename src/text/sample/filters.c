#include "text/sample/filters.h"

#include <float.h>
#include <math.h>

float best_logit(const shortlist *list) {
    float best = -FLT_MAX;
    for (size_t i = 0; i < list->count; i++) best = MAX(best, list->items[i].logit);
    return best;
}

double weigh(shortlist *list, float best) {
    double total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += list->items[i].weight = expf(list->items[i].logit - best);
    return total;
}

float clamp_finite(double value) {
    return (float)fmax(-FLT_MAX, fmin(value, FLT_MAX));
}

float floor_for(float best, double least_weight) {
    return clamp_finite(best + log(least_weight));
}

static void keep_from(shortlist *list, float floor) {
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].logit >= floor) list->items[kept++] = list->items[i];
    list->count = kept;
}

void filter_top_k(shortlist *list, size_t count) {
    if (list->count <= count) return;
    for (size_t i = 0; i < list->count; i++) list->items[i].weight = 1;
    shortlist_keep(list, (double)count);
}

void filter_top_p(shortlist *list, double mass) {
    shortlist_keep(list, mass * weigh(list, best_logit(list)));
}

void filter_min_p(shortlist *list, double share) {
    keep_from(list, floor_for(best_logit(list), share));
}

void filter_top_n_sigma(shortlist *list, double deviations) {
    double sum = 0, squares = 0, count = (double)list->count;
    float best = best_logit(list);
    for (size_t i = 0; i < list->count; i++) {
        double below = (double)best - list->items[i].logit;
        sum += below;
        squares += below * below;
    }
    double variance = fmax(squares / count - sum * sum / (count * count), 0);
    keep_from(list, clamp_finite(best - deviations * sqrt(variance)));
}

/* In nats. It weighs the list, and gives the logit of a token of probability 1. */
static double entropy_of(shortlist *list, double *certain) {
    float best = best_logit(list);
    double total = weigh(list, best), entropy = 0;
    *certain = best + log(total);
    for (size_t i = 0; i < list->count; i++)
        entropy += list->items[i].weight / total * (*certain - list->items[i].logit);
    return entropy;
}

double relative_entropy(shortlist *list) {
    double certain;
    return list->count > 1 ? entropy_of(list, &certain) / log((double)list->count) : 0;
}

/* The selection goes by logit, so for a while each is minus the token's distance. */
void filter_typical(shortlist *list, double mass, float *logits) {
    double certain, entropy = entropy_of(list, &certain), total = 0;
    for (choice *item = list->items; item < list->items + list->count; item++) {
        total += item->weight;
        logits[item->token] = item->logit;
        item->logit = clamp_finite(-fabs(certain - item->logit - entropy));
    }
    shortlist_keep(list, mass * total);
    for (choice *item = list->items; item < list->items + list->count; item++)
        item->logit = logits[item->token];
}

void filter_xtc(shortlist *list, double threshold) {
    double least = threshold * weigh(list, best_logit(list));
    choice last = {.token = NO_TOKEN};
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        choice item = list->items[i];
        if (item.weight < least)
            list->items[kept++] = item;
        else if (last.token == NO_TOKEN || item.logit < last.logit)
            last = item;
    }
    if (last.token != NO_TOKEN) list->items[kept++] = last;
    list->count = kept;
}

/* Keeps the end tokens, and the others whose weight reaches `least`. Returns their weight. */
static double keep_likely(shortlist *list, const tokenizer *tok, double least) {
    size_t kept = 0;
    double total = 0;
    for (size_t i = 0; i < list->count; i++) {
        choice item = list->items[i];
        if (item.weight < least && !tokenizer_is_end(tok, item.token)) continue;
        list->items[kept++] = item;
        total += item.weight;
    }
    list->count = kept;
    return total;
}

static void sort_by_weight(shortlist *list) {
    for (size_t i = 1; i < list->count; i++) {
        choice item = list->items[i];
        size_t at = i;
        for (; at && list->items[at - 1].weight < item.weight; at--)
            list->items[at] = list->items[at - 1];
        list->items[at] = item;
    }
}

/* Where one token's text starts another's, the likelier gets the weight of both. */
static void pool_prefixes(shortlist *list, const tokenizer *tok) {
    for (choice *a = list->items, *end = a + list->count; a < end; a++) {
        slice start = tokenizer_piece(tok, a->token, false);
        for (choice *b = list->items; b < end && a->weight > 0 && start.size; b++) {
            if (a == b || b->weight == 0 ||
                !slice_starts_with(tokenizer_piece(tok, b->token, false), start))
                continue;
            choice *winner = b->weight > a->weight ? b : a, *loser = winner == a ? b : a;
            winner->weight += loser->weight;
            loser->weight = 0;
        }
    }
}

bool filter_infill(shortlist *list, const tokenizer *tok) {
    enum { MOST_POOLED = 256 };
    static const double likely = 0.2;
    double total = weigh(list, best_logit(list)), ending = 0;
    for (size_t i = 0; i < list->count; i++)
        if (tokenizer_is_end(tok, list->items[i].token)) ending += list->items[i].weight;
    if (3 * ending * (double)list->count > total - ending) {
        keep_likely(list, tok, INFINITY);
        return true;
    }
    filter_top_k(list, MOST_POOLED);
    weigh(list, best_logit(list));
    sort_by_weight(list);
    pool_prefixes(list, tok);
    size_t texts = 0;
    for (size_t i = 0; i < list->count; i++)
        texts +=
            list->items[i].weight >= likely * total && !tokenizer_is_end(tok, list->items[i].token);
    if (!texts) return false;
    keep_likely(list, tok, keep_likely(list, tok, likely * total) / (double)(texts + 1));
    return true;
}
