/* Scans and causal convolutions.
 *
 * A scan takes tokens one at a time, with the same arithmetic in a prompt, in generation and in a
 * replay. One pass over a strip applies a token's update, gives its result, and finds what the
 * state recalls for the next token's key. */
#pragma once

#include "backend/cpu/kernels/rows.h"

/* Wide vectors take rows in pairs, for enough separate sums to hide the latency. */
enum { STRIP_VECTORS = SCAN_STRIP / LANES, STRIP_WAYS = STRIP_VECTORS < 4 ? 2 : 1 };

typedef struct {
    vf of[STRIP_VECTORS];
} strip_row;

/* What a pass does. */
enum { UPDATES = 1, ANSWERS = 2, RECALLS = 4, FETCHES = 8 };

typedef struct {
    const float *from;
    float *to;
    size_t rows;
    float decay;
    const float *key, *query, *next_key, *ahead;
    strip_row change, answer, recalled;
} strip_pass;

ALWAYS_INLINE void pass_row(int jobs, const strip_pass *p, size_t i, strip_row *answer,
                            strip_row *recalled) {
    if (jobs & FETCHES) {
        __builtin_prefetch(p->ahead + i * SCAN_STRIP, 0, 2);
        __builtin_prefetch(p->ahead + i * SCAN_STRIP + SCAN_STRIP / 2, 0, 2);
    }
    vf key = splat_f(jobs & UPDATES ? p->key[i] : 0),
       query = splat_f(jobs & ANSWERS ? p->query[i] : 0);
    vf next_key = splat_f(jobs & RECALLS ? p->next_key[i] : 0);
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        vf state = load_f(p->from + i * SCAN_STRIP + v * LANES);
        if (jobs & UPDATES) {
            state = fma_f(key, p->change.of[v], state * p->decay);
            store_f(p->to + i * SCAN_STRIP + v * LANES, state);
        }
        if (jobs & ANSWERS) answer->of[v] = fma_f(query, state, answer->of[v]);
        if (jobs & RECALLS) recalled->of[v] = fma_f(next_key, state, recalled->of[v]);
    }
}

ALWAYS_INLINE void pass_over(int jobs, strip_pass *pass) {
    const strip_pass p = *pass;
    strip_row answer[2] = {0}, recalled[2] = {0};
    size_t i = 0;
    for (; i + STRIP_WAYS <= p.rows; i += STRIP_WAYS) {
        UNROLL
        for (int way = 0; way < STRIP_WAYS; way++)
            pass_row(jobs, &p, i + way, &answer[way], &recalled[way]);
    }
    if (i < p.rows) pass_row(jobs, &p, i, answer, recalled);
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        if (jobs & ANSWERS) pass->answer.of[v] = answer[0].of[v] + answer[1].of[v];
        if (jobs & RECALLS) pass->recalled.of[v] = recalled[0].of[v] + recalled[1].of[v];
    }
    if (jobs & UPDATES) pass->from = p.to;
}

#define PASS_KERNEL(name, jobs)                                    \
    __attribute__((noinline)) static void name(strip_pass *pass) { \
        pass_over(jobs, pass);                                     \
    }
PASS_KERNEL(only_recall, RECALLS)
PASS_KERNEL(replay_and_recall, UPDATES | RECALLS)
PASS_KERNEL(answer_and_recall, UPDATES | ANSWERS | RECALLS)
PASS_KERNEL(only_answer, UPDATES | ANSWERS)
PASS_KERNEL(answer_and_fetch, UPDATES | ANSWERS | FETCHES)

ALWAYS_INLINE strip_row load_strip(const float *from, size_t width) {
    strip_row row;
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        row.of[v] = v * LANES < width ? load_some(from + v * LANES, width - v * LANES) : (vf){0};
    return row;
}

ALWAYS_INLINE void store_strip(float *to, const strip_row *row, size_t width) {
    UNROLL
    for (size_t v = 0; v < STRIP_VECTORS; v++)
        if (v * LANES < width) store_some(to + v * LANES, row->of[v], width - v * LANES);
}

/* Some tokens of a run, ready for its strips. */
typedef struct {
    size_t first, count;
    float_rows queries, keys, changes;
    float decays[SCAN_TOKENS], rates[SCAN_TOKENS];
    recurrent_mark marks[SCAN_TOKENS];
} scan_tokens;

static void take_key(const scan_head *h, const float *x, float length, float *out) {
    float factor = 1;
    if (h->delta_rule) {
        vf squares = {0};
        for (size_t at = 0; at < h->key_size; at += LANES) {
            vf value = load_some(x + at, h->key_size - at);
            squares = fma_f(value, value, squares);
        }
        /* Squares that overflow would give zeros, and hide the fault. */
        float sum = sum_of_lanes(squares);
        factor = sum < INFINITY ? length / sqrtf(sum + h->epsilon) : NAN;
    }
    scale(x, factor, h->key_size, out);
}

static void take_tokens(const scan_head *h, scan_tokens *tokens) {
    float query_length = 1 / sqrtf((float)h->key_size);
    for (size_t t = 0, row = tokens->first; t < tokens->count; t++, row++) {
        take_key(h, row_at(h->queries, row), query_length, row_at(tokens->queries, t));
        take_key(h, row_at(h->keys, row), 1, row_at(tokens->keys, t));
        memcpy(row_at(tokens->changes, t), row_at(h->values, row), h->value_size * sizeof(float));
        tokens->decays[t] = *row_at(h->decays, row);
        tokens->rates[t] = *row_at(h->rates, row);
        memcpy(&tokens->marks[t], h->marks + row * h->mark_stride, sizeof(recurrent_mark));
    }
    MAP_ROW(tokens->decays, tokens->count, exp_f(ROW_AT(tokens->decays)));
}

static void save_strip(const scan_head *h, const float *strip, int32_t slot, size_t column,
                       size_t width) {
    float *to = row_at(h->slots, (size_t)slot) + column * h->key_size;
    if (width == SCAN_STRIP) {
        memmove(to, strip, h->key_size * sizeof(strip_row));
        return;
    }
    for (size_t i = 0; i < h->key_size; i++)
        memcpy(to + i * width, strip + i * SCAN_STRIP, width * sizeof *to);
}

/* Finds the strip as the run starts. A whole one is read, and replayed, where it lies. */
static void start_strip(const scan_head *h, size_t column, size_t width, strip_pass *p) {
    float *work = p->to;
    if (h->run.slot < 0 || width < SCAN_STRIP) memset(work, 0, h->key_size * sizeof(strip_row));
    if (h->run.slot < 0) return;
    float *stored = row_at(h->slots, (size_t)h->run.slot) + column * h->key_size;
    if (width == SCAN_STRIP)
        p->from = p->to = stored;
    else
        for (size_t i = 0; i < h->key_size; i++)
            memcpy(work + i * SCAN_STRIP, stored + i * width, width * sizeof *work);
    for (int32_t i = 0; i < h->run.replay; i++) {
        p->key = row_at(h->log, (size_t)h->run.log + i);
        p->change = load_strip(p->key + h->key_size + column, width);
        p->decay = p->key[h->key_size + h->value_size];
        replay_and_recall(p);
    }
    if (h->run.replay && width < SCAN_STRIP) save_strip(h, work, h->run.slot, column, width);
    p->to = work;
}

/* Asks for the strip's share of the rows that come next, which are far apart. */
ALWAYS_INLINE void fetch_token(const scan_head *h, size_t row, size_t column) {
    for (size_t at = column; at < column + SCAN_STRIP; at += 64 / sizeof(float)) {
        __builtin_prefetch(row_at(h->queries, row) + at, 0, 2);
        __builtin_prefetch(row_at(h->keys, row) + at, 0, 2);
        __builtin_prefetch(row_at(h->values, row) + at, 0, 2);
        __builtin_prefetch(row_at(h->out, row) + at, 0, 2);
    }
}

static void scan_strip(const scan_head *h, const scan_tokens *tokens, size_t column) {
    size_t width = MIN(h->value_size - column, SCAN_STRIP), floats = h->key_size * SCAN_STRIP;
    size_t end = (size_t)h->run.first + h->run.count;
    float *work = h->scratch + (h->run.count > SCAN_TOKENS ? column * h->key_size : 0);
    bool starts = tokens->first == (size_t)h->run.first;
    strip_pass p = {.from = work, .to = work, .rows = h->key_size, .next_key = tokens->keys.first};
    if (starts) start_strip(h, column, width, &p);
    p.ahead = column + width < h->value_size ? p.from + floats : h->next_state;
    if (h->delta_rule && !(starts && h->run.replay)) only_recall(&p);
    for (size_t t = 0, row = tokens->first; t < tokens->count; t++, row++) {
        if (row + SCAN_TOKENS < end) fetch_token(h, row + SCAN_TOKENS, column);
        float *change = row_at(tokens->changes, t) + column;
        p.decay = tokens->decays[t];
        p.change = load_strip(change, width);
        UNROLL
        for (int v = 0; v < STRIP_VECTORS; v++) {
            if (h->delta_rule) p.change.of[v] -= p.recalled.of[v] * p.decay;
            p.change.of[v] *= tokens->rates[t];
            store_f(change + v * LANES, p.change.of[v]);
        }
        p.key = row_at(tokens->keys, t);
        p.query = row_at(tokens->queries, t);
        p.next_key = row_at(tokens->keys, t + 1);
        if (t + 1 == tokens->count && starts)
            answer_and_fetch(&p);
        else
            (h->delta_rule && t + 1 < tokens->count ? answer_and_recall : only_answer)(&p);
        store_strip(row_at(h->out, row) + column, &p.answer, width);
        if (tokens->marks[t].slot >= 0) save_strip(h, work, tokens->marks[t].slot, column, width);
    }
}

static void log_tokens(const scan_head *h, const scan_tokens *tokens) {
    for (size_t t = 0; t < tokens->count; t++) {
        if (tokens->marks[t].log < 0) continue;
        float *entry = row_at(h->log, (size_t)tokens->marks[t].log);
        memcpy(entry, row_at(tokens->keys, t), h->key_size * sizeof *entry);
        memcpy(entry + h->key_size, row_at(tokens->changes, t), h->value_size * sizeof *entry);
        entry[h->key_size + h->value_size] = tokens->decays[t];
    }
}

static void scan(const scan_head *h) {
    size_t columns = round_up(h->value_size, SCAN_STRIP), keys = round_up(h->key_size, SCAN_STRIP);
    float *rows = h->scratch + h->key_size * columns;
    scan_tokens tokens = {.queries = {rows, keys},
                          .keys = {rows + SCAN_TOKENS * keys, keys},
                          .changes = {rows + 2 * SCAN_TOKENS * keys, columns}};
    size_t end = (size_t)h->run.first + h->run.count;
    for (tokens.first = (size_t)h->run.first; tokens.first < end; tokens.first += SCAN_TOKENS) {
        tokens.count = MIN(end - tokens.first, SCAN_TOKENS);
        take_tokens(h, &tokens);
        for (size_t column = 0; column < h->value_size; column += SCAN_STRIP)
            scan_strip(h, &tokens, column);
        log_tokens(h, &tokens);
    }
}

ALWAYS_INLINE vf taps_at(const float *const *inputs, float_rows weights, size_t taps,
                         const float *bias, size_t at, size_t lanes) {
    vf sum = bias ? ROW_AT(bias) : (vf){0};
#pragma GCC unroll 4
    for (size_t j = 0; j < taps; j++)
        sum = fma_f(ROW_AT(inputs[j]), ROW_AT(row_at(weights, j)), sum);
    return sum;
}

static void weigh_taps(const float *const *inputs, float_rows weights, size_t taps,
                       const float *bias, size_t count, float *out) {
    if (taps == 4) {
        const float *four[] = {inputs[0], inputs[1], inputs[2], inputs[3]};
        MAP_ROW(out, count, taps_at(four, weights, 4, bias, at, lanes));
    } else {
        MAP_ROW(out, count, taps_at(inputs, weights, taps, bias, at, lanes));
    }
}

static const recurrent_kernels recurrent_table = {scan, weigh_taps};
