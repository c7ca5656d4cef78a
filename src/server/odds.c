#include "server/odds.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

bool odds_init(odds_table *table, size_t vocab_size) {
    *table = (odds_table){.vocab_size = vocab_size,
                          .list = {.items = NEW_ARRAY(choice, vocab_size)},
                          .none_skipped = NEW_ARRAY(uint32_t, vocab_size)};
    return table->list.items && table->none_skipped;
}

void odds_free(odds_table *table) {
    mem_free(table->list.items);
    mem_free(table->none_skipped);
}

static int best_first(const void *left, const void *right) {
    const choice *a = left, *b = right;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->token - b->token;
}

void odds_compute(odds_table *table, const float *logits, token_id picked, size_t top_count,
                  token_odds *odds) {
    shortlist *list = &table->list;
    size_t size = table->vocab_size;
    shortlist_gather(list, logits, table->none_skipped, size, MAX(top_count, 1), -FLT_MAX);
    qsort(list->items, list->count, sizeof *list->items, best_first);
    float best = list->items[0].logit;
    double log_total =
        best + log(sum_of_weights(logits, list->allowed, table->none_skipped, size, best));
    for (size_t i = 0; i <= top_count; i++) {
        token_id token = i ? list->items[i - 1].token : picked;
        odds[i] = (token_odds){token, (float)fmax(fmin(logits[token] - log_total, 0), -FLT_MAX)};
    }
}
