/* Scans and causal convolutions.
 *
 * A scan takes tokens one at a time, with the same arithmetic in a prompt, in generation and in a
 * replay. One pass over a strip applies the last token's update, and multiplies the state by this
 * token's query and key. The result follows from those products, so generation passes over the
 * state once, and leaves its own update to be replayed. */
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
    strip_row change, answer, recalled;
    const float *from;
    float *to;
    size_t rows;
    const float *key, *query, *next_key, *ahead;
    float decay;
    bool is_pending; /* the update by decay, key and change is yet to be applied */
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
    if (jobs & UPDATES) pass->from = p.to, pass->is_pending = false;
}

#define PASS_KERNEL(name, jobs)                                    \
    __attribute__((noinline)) static void name(strip_pass *pass) { \
        pass_over(jobs, pass);                                     \
    }
PASS_KERNEL(update_strip, UPDATES)
PASS_KERNEL(read_strip, ANSWERS | RECALLS | FETCHES)
PASS_KERNEL(replay_pass, UPDATES | ANSWERS | RECALLS | FETCHES)
PASS_KERNEL(delta_pass, UPDATES | ANSWERS | RECALLS)
PASS_KERNEL(mamba_pass, UPDATES | ANSWERS)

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
    float overlaps[SCAN_TOKENS]; /* query times key */
    recurrent_mark marks[SCAN_TOKENS];
} scan_tokens;

ALWAYS_INLINE float dot_product(const float *a, const float *b, size_t count) {
    vf sums = {0};
    for (size_t at = 0; at < count; at += LANES)
        sums = fma_f(load_some(a + at, count - at), load_some(b + at, count - at), sums);
    return sum_of_lanes(sums);
}

static void take_key(const scan_head *h, const float *x, float length, float *out) {
    float factor = 1;
    if (h->delta_rule) {
        /* Squares that overflow would give zeros, and hide the fault. */
        float sum = dot_product(x, x, h->key_size);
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
        tokens->overlaps[t] =
            dot_product(row_at(tokens->queries, t), row_at(tokens->keys, t), h->key_size);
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

/* Finds the strip as the run starts. A whole one is read, and replayed, where it lies; its last
 * replay is left pending. */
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
        if (p->is_pending) update_strip(p);
        p->key = row_at(h->log, (size_t)h->run.log + i);
        p->change = load_strip(p->key + h->key_size + column, width);
        p->decay = p->key[h->key_size + h->value_size];
        p->is_pending = true;
    }
    if (!p->is_pending || width == SCAN_STRIP) return;
    update_strip(p);
    save_strip(h, work, h->run.slot, column, width);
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

/* Gives a token's result from the pass's products, and leaves its update pending. */
ALWAYS_INLINE void answer_token(const scan_head *h, const scan_tokens *tokens, size_t t,
                                size_t column, size_t width, strip_pass *p) {
    float *change = row_at(tokens->changes, t) + column;
    p->key = p->next_key;
    p->decay = tokens->decays[t];
    p->change = load_strip(change, width);
    p->is_pending = true;
    strip_row result;
    UNROLL
    for (int v = 0; v < STRIP_VECTORS; v++) {
        if (h->delta_rule) p->change.of[v] -= p->recalled.of[v] * p->decay;
        p->change.of[v] *= tokens->rates[t];
        store_f(change + v * LANES, p->change.of[v]);
        result.of[v] =
            fma_f(p->change.of[v], splat_f(tokens->overlaps[t]), p->answer.of[v] * p->decay);
    }
    store_strip(row_at(h->out, tokens->first + t) + column, &result, width);
}

static void scan_strip(const scan_head *h, const scan_tokens *tokens, size_t column) {
    size_t width = MIN(h->value_size - column, SCAN_STRIP), floats = h->key_size * SCAN_STRIP;
    size_t end = (size_t)h->run.first + h->run.count;
    float *work = h->scratch + (h->run.count > SCAN_TOKENS ? column * h->key_size : 0);
    strip_pass p = {.from = work, .to = work, .rows = h->key_size};
    if (tokens->first == (size_t)h->run.first) start_strip(h, column, width, &p);
    p.ahead = column + width < h->value_size || p.from == work ? p.from + floats : h->next_state;
    for (size_t t = 0, row = tokens->first; t < tokens->count; t++, row++) {
        if (row + SCAN_TOKENS < end) fetch_token(h, row + SCAN_TOKENS, column);
        p.query = row_at(tokens->queries, t);
        p.next_key = row_at(tokens->keys, t);
        (!p.is_pending   ? read_strip
         : !t            ? replay_pass
         : h->delta_rule ? delta_pass
                         : mamba_pass)(&p);
        p.to = work;
        answer_token(h, tokens, t, column, width, &p);
        bool saves = tokens->marks[t].slot >= 0;
        if (saves || (t + 1 == tokens->count && row + 1 < end)) update_strip(&p);
        if (saves) save_strip(h, work, tokens->marks[t].slot, column, width);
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
