#include "runtime/guess.h"

#include <math.h>

/* The fixed inner loop vectorizes. */
static size_t largest_of(const float *values, size_t count) {
    enum { LANES = 32 };
    size_t best = 0, i = 0;
    while (i < count) {
        int any = i + LANES > count;
        if (!any)
            for (size_t lane = 0; lane < LANES; lane++) any |= values[i + lane] > values[best];
        size_t end = MIN(i + LANES, count);
        for (; any && i < end; i++)
            if (values[i] > values[best]) best = i;
        i = end;
    }
    return best;
}

void guess_extend(guess *g, const float *logits, size_t vocab_size, float least) {
    size_t best = largest_of(logits, vocab_size);
    float sum = 0;
    for (size_t i = 0; least > 0 && i < vocab_size; i++) sum += expf(logits[i] - logits[best]);
    if (isfinite(logits[best]) && sum * least <= 1)
        g->tokens[g->count + g->length++] = (token_id)best;
    else
        g->most = g->length;
}
