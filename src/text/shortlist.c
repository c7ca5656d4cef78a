#include "text/shortlist.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/random.h"

/* Every 64-bit CPU has vectors of this width. */
typedef float floats __attribute__((vector_size(16)));
typedef int32_t ints __attribute__((vector_size(16)));

enum { LANES = 4, BLOCK = MASK_WORD_BITS };

static bool is_better(choice a, choice b) {
    return (a.logit > b.logit) | ((a.logit == b.logit) & (a.token < b.token));
}

static void swap(choice *a, choice *b) {
    choice first = *a;
    *a = *b;
    *b = first;
}

/* Moves the items that are better than the last one before it, and returns its new place. */
static size_t partition(choice *items, size_t low, size_t high) {
    choice pivot = items[high - 1];
    size_t place = low;
    for (size_t i = low; i + 1 < high; i++) {
        bool better = is_better(items[i], pivot);
        swap(&items[i], &items[place]);
        place += better;
    }
    swap(&items[place], &items[high - 1]);
    return place;
}

/* Quickselect by weight. It leaves the worst of the items that it keeps last. */
void shortlist_keep(shortlist *list, double weight) {
    choice *items = list->items;
    rng pivots = {0};
    size_t low = 0, high = list->count;
    while (low < high) {
        swap(&items[low + rng_below(&pivots, (uint32_t)(high - low))], &items[high - 1]);
        size_t place = partition(items, low, high);
        double better = 0;
        for (size_t i = low; i < place; i++) better += items[i].weight;
        if (place > low && better >= weight) {
            high = place;
            continue;
        }
        weight -= better + items[place].weight;
        low = place + 1;
        if (weight <= 0) break;
    }
    list->count = low;
}

/* All ones in the lanes whose bits are set among the lowest of `bits`. */
static ints lanes_of(uint32_t bits) {
    return (ints)(((ints){1, 2, 4, 8} & (int32_t)(bits & 15)) != 0);
}

/* Whether a block's logits are all finite and below `floor`, as those of nearly every block are. */
static bool block_is_dull(const float *logits, float floor) {
    ints dull = ~(ints){0};
#pragma GCC unroll 8
    for (size_t i = 0; i < BLOCK; i += LANES) {
        floats values;
        memcpy(&values, logits + i, sizeof values);
        dull &= (ints)(values < floor) & (ints)(values >= -FLT_MAX);
    }
    return dull[0] & dull[1] & dull[2] & dull[3];
}

token_id shortlist_gather(shortlist *list, const float *logits, const uint32_t *skipped,
                          size_t size, size_t wanted, float floor) {
    list->count = 0;
    for (size_t start = 0; start < size; start += BLOCK) {
        size_t end = MIN(start + BLOCK, size);
        uint32_t allowed = mask_word(list->allowed, start);
        if (end - start == BLOCK && block_is_dull(logits + start, allowed ? floor : INFINITY))
            continue;
        for (size_t id = start; id < end; id++, allowed >>= 1) {
            if (!isfinite(logits[id])) return (token_id)id;
            if (allowed & (logits[id] >= floor) && !(skipped && skipped[id]))
                list->items[list->count++] = (choice){logits[id], (token_id)id, 1};
        }
        if (list->count >= 2 * wanted) {
            shortlist_keep(list, (double)wanted);
            floor = nextafterf(list->items[wanted - 1].logit, INFINITY);
        }
    }
    return NO_TOKEN;
}

/* For -80 < x <= 0, as 2^n * e^r with a small r; the relative error is about 1e-7. */
static floats exp_of(floats x) {
    const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
    floats shifted = x * (float)M_LOG2E + rounder, n = shifted - rounder;
    floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2, in two parts */
    floats tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
    floats series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * tail)));
    return series * (floats)((((ints)shifted + 127) & 0xff) << 23);
}

double sum_of_weights(const float *logits, token_mask allowed, const uint32_t *skipped, size_t size,
                      float best) {
    double total = 0;
    size_t id = 0;
    for (; id + BLOCK <= size; id += BLOCK) {
        floats sum = {0};
        uint32_t bits = mask_word(allowed, id);
        for (size_t i = id; bits; i += LANES, bits >>= LANES) {
            floats values;
            ints skip;
            memcpy(&values, logits + i, sizeof values);
            memcpy(&skip, skipped + i, sizeof skip);
            values -= best;
            ints counted = lanes_of(bits) & (ints)(skip == 0) & (ints)(values > -80.0f);
            sum += (floats)((ints)exp_of((floats)((ints)values & counted)) & counted);
        }
        total += (sum[0] + sum[1]) + (sum[2] + sum[3]);
    }
    for (; id < size; id++)
        total += skipped[id] || !mask_has(allowed, id) ? 0 : expf(logits[id] - best);
    return total;
}
