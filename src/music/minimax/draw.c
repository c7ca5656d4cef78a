#include "music/minimax/draw.h"

#include <math.h>
#include <stdlib.h>

static int by_token(const void *a, const void *b) {
    return ((const choice *)a)->token - ((const choice *)b)->token;
}

int32_t draw_code(code_drawer *drawer, float *logits, size_t count, draw_order order) {
    bool has_guidance = drawer->guidance != 1;
    for (size_t i = 0; has_guidance && order == GUIDE_THEN_CUT && i < count; i++)
        logits[i] = guided(logits[i], logits[count + i], drawer->guidance);
    shortlist *list = &drawer->list;
    shortlist_gather(list, logits, NULL, count, drawer->top_k, BARRED / 2);
    shortlist_keep(list, (double)drawer->top_k);
    qsort(list->items, list->count, sizeof *list->items, by_token);

    choice *end = list->items + list->count;
    float best = -INFINITY;
    for (choice *item = list->items; item < end; item++) {
        if (has_guidance && order == CUT_THEN_GUIDE)
            item->logit = guided(item->logit, logits[count + item->token], drawer->guidance);
        best = MAX(best, item->logit);
    }
    double total = 0;
    for (choice *item = list->items; item < end; item++)
        total += item->weight = expf(item->logit - best);
    double point = rng_unit(&drawer->random) * total;
    int32_t code = 0;
    for (choice *item = list->items; item < end && point >= 0; item++) {
        code = item->token;
        point -= item->weight;
    }
    return code;
}
