/* A tier's kernels for the recurrent operations. */
#pragma once

#include "graph/graph.h"

/* The columns of a scan's state do not mix, so it is stored and updated in strips [key size][width]
 * that stay in the L1 cache. Only the last strip is narrower than SCAN_STRIP. Tokens pass over a
 * strip SCAN_TOKENS at a time. */
enum { SCAN_STRIP = 32, SCAN_TOKENS = 16 };

typedef struct {
    float *first;
    size_t stride; /* in floats */
} float_rows;

static inline float *row_at(float_rows rows, size_t row) {
    return rows.first + row * rows.stride;
}

/* One head of one run; each of the rows starts at that head. A log row holds the key, the change
 * that it is multiplied by, and the decay. */
typedef struct {
    size_t key_size, value_size;
    bool delta_rule;
    float epsilon;
    recurrent_run run;
    float_rows queries, keys, values, decays, rates, out, slots, log;
    const uint8_t *marks;
    size_t mark_stride;
    const float *next_state; /* likely to be read next; it is only fetched into the cache */
    float *scratch;          /* of scan_scratch_floats */
} scan_head;

static inline size_t scan_scratch_floats(size_t key_size, size_t value_size) {
    size_t columns = round_up(value_size, SCAN_STRIP);
    return key_size * columns + SCAN_TOKENS * (2 * round_up(key_size, SCAN_STRIP) + columns);
}

typedef struct {
    void (*scan)(const scan_head *head);
    /* out = bias + the sum over the taps of inputs[tap] * weights' row; the bias may be NULL */
    void (*weigh_taps)(const float *const *inputs, float_rows weights, size_t taps,
                       const float *bias, size_t count, float *out);
} recurrent_kernels;
