#include "generate/logprobs.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"

bool logprobs_init(logprob_table *table, size_t vocab_size) {
    *table = (logprob_table){.vocab_size = vocab_size,
                             .list = {.items = NEW_ARRAY(choice, vocab_size)},
                             .none_skipped = NEW_ARRAY(uint32_t, vocab_size)};
    return table->list.items && table->none_skipped;
}

void logprobs_free(logprob_table *table) {
    mem_free(table->list.items);
    mem_free(table->none_skipped);
}

static int best_first(const void *left, const void *right) {
    const choice *a = left, *b = right;
    return a->logit != b->logit ? (a->logit > b->logit ? -1 : 1) : a->token - b->token;
}

void logprobs_compute(logprob_table *table, const float *logits, token_id picked, size_t top_count,
                      token_logprob *logprobs) {
    shortlist *list = &table->list;
    size_t size = table->vocab_size;
    shortlist_gather(list, logits, table->none_skipped, size, MAX(top_count, 1), -FLT_MAX);
    qsort(list->items, list->count, sizeof *list->items, best_first);
    float best = list->items[0].logit;
    double log_total =
        best + log(sum_of_weights(logits, list->allowed, table->none_skipped, size, best));
    for (size_t i = 0; i <= top_count; i++) {
        token_id token = i ? list->items[i - 1].token : picked;
        logprobs[i] =
            (token_logprob){token, (float)fmax(fmin(logits[token] - log_total, 0), -FLT_MAX)};
    }
}
