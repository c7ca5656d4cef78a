/* The gated delta rule and Mamba-2, in chunks of eight tokens. A block takes 32 columns of one
 * head's state, and keeps them in registers through a whole run: a lane has one column, and a warp
 * a quarter of the rows.
 *
 * Within a chunk the state stays as it was, S. Token i adds outer(k_i, u_i) to it, where
 *
 *     u_i = beta_i * (v_i - d(0, i) k_i S - sum over j < i of d(j + 1, i) (k_i . k_j) u_j)
 *     y_i =                 d(0, i) q_i S + sum over j <= i of d(j + 1, i) (q_i . k_j) u_j
 *
 * and d(a, b) is the product of the decays of tokens a to b. Mamba-2's u_i is just beta_i * v_i. So
 * only these short sums are sequential. Keys and queries are kept as they come, and the delta
 * rule's norms are applied to the sums.
 *
 * A slot holds each head's state as [key][value]. A log row holds each head's k, u and g. */
#include "runs.h"

/* A chunk has two lines for each token: first all the keys, then all the queries. */
enum { LINES = 2 * SCAN_TOKENS, LINE_THREADS = SCAN_THREADS / LINES };
enum { SCALAR_DECAY, SCALAR_RATE, SCALAR_SLOT, SCALAR_LOG, SCALAR_KINDS };

enum {
    PARTS_AT = 0,                                    /* [line][column][warp]: the line times S */
    VALUES_AT = PARTS_AT + 4 * LINES * SCAN_THREADS, /* [token][column] */
    PAIRS_AT = VALUES_AT + 4 * SCAN_TOKENS * WARP,   /* [line][token]: decayed dots with keys */
    SCALARS_AT = PAIRS_AT + 4 * LINES * SCAN_TOKENS, /* [kind][token] */
    NORMS_AT = SCALARS_AT + 4 * SCALAR_KINDS * SCAN_TOKENS, /* [line] */
    SINCE_AT = NORMS_AT + 4 * LINES,                        /* [token]: d(0, i) */
    UNTIL_AT = SINCE_AT + 4 * SCAN_TOKENS,                  /* [token]: d(i + 1, last) */
    LINES_AT = SCAN_FIXED_BYTES,
};
typedef char fixed_part_fits[UNTIL_AT + 4 * SCAN_TOKENS <= LINES_AT ? 1 : -1];

#define FOR_EACH_QUAD(n) FOR_EACH_BELOW (n, MAX_KEY_QUADS, own_quads())

typedef struct {
    const recurrent_arguments *a;
    uint32_t head, col;
    int logs_keys; /* one block of each head does */
    float state[MAX_KEY_QUADS][4];

    /* This thread's share of the next chunk. */
    float quads[MAX_KEY_QUADS * SCAN_WARPS / LINE_THREADS][4], values[SCAN_TOKENS / SCAN_WARPS];
    uint32_t scalar;
} scanner;

DEVICE uint32_t own_quads(void) {
    return CONSTANT(CONSTANT_KEY_QUADS);
}

DEVICE uint32_t first_own_row(void) {
    return warp_index() * own_quads() * 4;
}

DEVICE uint32_t line_at(uint32_t line) {
    return LINES_AT + line * 16 * (SCAN_WARPS * own_quads() + 1);
}

DEVICE uint32_t scalar_at(uint32_t kind, uint32_t token) {
    return SCALARS_AT + 4 * (kind * SCAN_TOKENS + token);
}

DEVICE uint32_t safe_col(const scanner *s) {
    return least(s->col, s->a->value_size - 1);
}

/* States and the log */

DEVICE uint64_t own_state(const scanner *s, uint32_t slot) {
    const recurrent_arguments *a = s->a;
    uint64_t row = (uint64_t)s->head * a->key_size + first_own_row();
    return row_at(a->slots, slot) + 4 * (row * a->value_size + safe_col(s));
}

/* The count of this warp's rows. Worked out once, their tests and addresses would fill the
 * registers. */
DEVICE uint32_t own_rows(const scanner *s) {
    return afresh(s->a->key_size - least(first_own_row(), s->a->key_size));
}

DEVICE void load_state(scanner *s, uint32_t slot) {
    uint64_t at = own_state(s, slot);
    uint32_t rows = slot == NO_ROW ? 0 : own_rows(s), step = 4 * afresh(s->a->value_size);
    FOR_EACH_QUAD (n) UNROLL
    for (uint32_t i = 0; i < 4; i++, at += step)
        s->state[n][i] = 4 * n + i < rows ? load_float(at, 0) : 0;
}

DEVICE void save_state(const scanner *s, uint32_t slot) {
    uint64_t at = own_state(s, slot);
    uint32_t rows = s->col < s->a->value_size ? own_rows(s) : 0,
             step = 4 * afresh(s->a->value_size);
    FOR_EACH_QUAD (n) UNROLL
    for (uint32_t i = 0; i < 4; i++, at += step)
        if (4 * n + i < rows) store_float(at, 0, s->state[n][i]);
}

DEVICE uint64_t own_log(const scanner *s, uint32_t row) {
    return row_at(s->a->log, row) + 4 * s->head * (s->a->key_size + s->a->value_size + 2);
}

DEVICE void replay_token(scanner *s, uint32_t row) {
    uint32_t size = s->a->key_size, rows = own_rows(s);
    uint64_t at = own_log(s, row), key = at + 4 * first_own_row();
    float update = load_float(at, size + safe_col(s));
    float decay = exponential(load_float(at, size + s->a->value_size));
    FOR_EACH_QUAD (n) UNROLL
    for (uint32_t i = 0; i < 4; i++)
        s->state[n][i] = fused(4 * n + i < rows ? load_float(key, 4 * n + i) : 0, update,
                               s->state[n][i] * decay);
}

DEVICE void log_token(const scanner *s, uint32_t token, float update) {
    const recurrent_arguments *a = s->a;
    uint32_t row = shared_u32(scalar_at(SCALAR_LOG, token));
    if (!is_marked(a, row, a->log_count)) return;
    uint64_t at = own_log(s, row);
    if (s->col < a->value_size) store_float(at, a->key_size + s->col, update);
    if (!s->logs_keys) return;
    for (uint32_t col = lane_index(); col < a->key_size; col += WARP)
        store_float(at, col, shared_float(line_at(token) + 4 * col));
    if (lane_index() == 0)
        store_float(at, a->key_size + a->value_size, shared_float(scalar_at(SCALAR_DECAY, token)));
}

/* Chunks. Past the run's last row, that row stands in. */

#define FOR_EACH_HELD(n)                                          \
    FOR_EACH_BELOW (n, MAX_KEY_QUADS * SCAN_WARPS / LINE_THREADS, \
                    runs_in(own_quads() * SCAN_WARPS, LINE_THREADS))

DEVICE void fetch_chunk(scanner *s, uint32_t first, uint32_t last) {
    const recurrent_arguments *a = s->a;
    uint32_t thread = afresh(thread_index()), line = thread / LINE_THREADS;
    uint32_t key_head =
        a->keys_cycle ? s->head % a->key_heads : s->head / (a->decays.cols / a->key_heads);
    uint32_t row = least(first + line % SCAN_TOKENS, last);
    uint64_t at = line < SCAN_TOKENS ? row_at(a->keys, row) : row_at(a->queries, row);
    FOR_EACH_HELD (n)
        load_quad(at + 4 * key_head * a->key_size, 4 * (n * LINE_THREADS + thread % LINE_THREADS),
                  a->key_size, s->quads[n]);
    UNROLL
    for (uint32_t i = 0; i < SCAN_TOKENS / SCAN_WARPS; i++)
        s->values[i] = load_float(row_at(a->x, least(first + i * SCAN_WARPS + warp_index(), last)),
                                  s->head * a->value_size + safe_col(s));
    uint32_t kind = thread / SCAN_TOKENS % SCALAR_KINDS;
    row = least(first + thread % SCAN_TOKENS, last);
    s->scalar = load_u32(kind == SCALAR_DECAY  ? row_at(a->decays, row) + 4 * s->head
                         : kind == SCALAR_RATE ? row_at(a->rates, row) + 4 * s->head
                                               : row_at(a->marks, row) + 4 * (kind - SCALAR_SLOT));
}

DEVICE void share_chunk(const scanner *s) {
    uint32_t thread = thread_index();
    FOR_EACH_HELD (n) {
        uint32_t quad = n * LINE_THREADS + thread % LINE_THREADS;
        if (quad < own_quads() * SCAN_WARPS)
            share_piece(line_at(thread / LINE_THREADS) + 16 * quad, piece_of_floats(s->quads[n]));
    }
    UNROLL
    for (uint32_t i = 0; i < SCAN_TOKENS / SCAN_WARPS; i++)
        share_float(VALUES_AT + 4 * (i * SCAN_THREADS + thread), s->values[i]);
    if (thread < SCALAR_KINDS * SCAN_TOKENS) share_u32(SCALARS_AT + 4 * thread, s->scalar);
}

/* A chunk ends at a token whose state is saved. */
DEVICE uint32_t count_tokens(uint32_t left) {
    uint32_t count = least(left, SCAN_TOKENS);
    UNROLL
    for (uint32_t i = 0; i < SCAN_TOKENS; i++)
        if (shared_u32(scalar_at(SCALAR_SLOT, i)) != NO_ROW) count = least(count, i + 1);
    return same_in_warp(count);
}

/* Of the tokens [first, end). */
DEVICE float decay_over(uint32_t first, uint32_t end) {
    float sum = 0;
    UNROLL
    for (uint32_t i = 0; i < SCAN_TOKENS; i++) {
        float decay = shared_float(scalar_at(SCALAR_DECAY, i));
        sum += i >= first && i < end ? decay : 0;
    }
    return exponential(sum);
}

/* A thread takes one line and one key. */
DEVICE void share_pairs(const recurrent_arguments *a, uint32_t count) {
    uint32_t line = thread_index() / SCAN_TOKENS, other = thread_index() % SCAN_TOKENS;
    uint32_t token = line % SCAN_TOKENS;
    if (token >= count || other > token) return;
    float dots[4] = {0, 0, 0, 0}, squares[4] = {0, 0, 0, 0};
    UNROLL_BY(1)
    for (uint32_t first = 0; first < own_quads() * SCAN_WARPS; first += SCAN_WARPS) {
        UNROLL
        for (uint32_t n = 0; n < SCAN_WARPS; n++) {
            uint32_t quad = first + n;
            float own[4], key[4];
            unpack_floats(shared_piece(line_at(line) + 16 * quad), own);
            unpack_floats(shared_piece(line_at(other) + 16 * quad), key);
            UNROLL
            for (int i = 0; i < 4; i++) {
                dots[i] = fused(own[i], key[i], dots[i]);
                squares[i] = fused(own[i], own[i], squares[i]);
            }
        }
    }
    share_float(PAIRS_AT + 4 * thread_index(),
                (dots[0] + dots[1] + (dots[2] + dots[3])) * decay_over(other + 1, token + 1));
    if (other) return;
    int is_key = line < SCAN_TOKENS;
    float square = squares[0] + squares[1] + (squares[2] + squares[3]) + a->epsilon;
    share_float(NORMS_AT + 4 * line,
                CONSTANT(CONSTANT_DELTA_RULE)
                    ? 1 / square_root(square * (is_key ? 1 : (float)a->key_size))
                    : 1);
    share_float((is_key ? (uint32_t)SINCE_AT : (uint32_t)UNTIL_AT) + 4 * token,
                decay_over(is_key ? 0 : token + 1, is_key ? token + 1 : count));
}

DEVICE void share_part(const scanner *s, uint32_t line) {
    float sums[4] = {0, 0, 0, 0};
    FOR_EACH_QUAD (n) {
        float numbers[4];
        unpack_floats(shared_piece(line_at(line) + 4 * first_own_row() + 16 * n), numbers);
        UNROLL
        for (int i = 0; i < 4; i++) sums[i] = fused(numbers[i], s->state[n][i], sums[i]);
    }
    share_float(PARTS_AT + 4 * (line * SCAN_THREADS + lane_index() * SCAN_WARPS + warp_index()),
                sums[0] + sums[1] + (sums[2] + sums[3]));
}

/* The line of a token, times the state after the chunk's first `count` updates. */
DEVICE float times_state(uint32_t line, const float *updates, uint32_t count) {
    float parts[SCAN_WARPS];
    unpack_floats(shared_piece(PARTS_AT + 4 * (line * SCAN_THREADS + lane_index() * SCAN_WARPS)),
                  parts);
    float sum = (parts[0] + parts[1] + (parts[2] + parts[3])) *
                shared_float(SINCE_AT + line % SCAN_TOKENS * 4);
    FOR_EACH_BELOW (j, SCAN_TOKENS, count)
        sum = fused(shared_float(PAIRS_AT + 4 * (line * SCAN_TOKENS + j)), updates[j], sum);
    return sum * shared_float(NORMS_AT + 4 * line);
}

/* Every warp needs all the updates, and each writes some of the results. */
DEVICE void finish_chunk(scanner *s, uint32_t first, uint32_t count) {
    const recurrent_arguments *a = s->a;
    float updates[SCAN_TOKENS], decay = shared_float(SINCE_AT + 4 * (count - 1));
    FOR_EACH_QUAD (n) UNROLL
    for (int i = 0; i < 4; i++) s->state[n][i] *= decay;
    FOR_EACH_BELOW (t, SCAN_TOKENS, count) {
        float value = shared_float(VALUES_AT + 4 * (t * WARP + lane_index()));
        if (CONSTANT(CONSTANT_DELTA_RULE)) value -= times_state(t, updates, t);
        updates[t] =
            value * shared_float(scalar_at(SCALAR_RATE, t)) * shared_float(NORMS_AT + 4 * t);
        if (t % SCAN_WARPS == warp_index()) {
            float result = times_state(SCAN_TOKENS + t, updates, t + 1);
            if (s->col < a->value_size)
                store_float(row_at(a->result, first + t), s->head * a->value_size + s->col, result);
            log_token(s, t, updates[t]);
        }
        float weight = updates[t] * shared_float(UNTIL_AT + 4 * t);
        FOR_EACH_QUAD (n) {
            float key[4];
            unpack_floats(shared_piece(line_at(t) + 4 * first_own_row() + 16 * n), key);
            UNROLL
            for (int i = 0; i < 4; i++) s->state[n][i] = fused(key[i], weight, s->state[n][i]);
        }
    }
}

DEVICE void scan_run(scanner *s, token_run run) {
    uint32_t end = run.first + run.count;
    fetch_chunk(s, run.first, end - 1);
    load_state(s, run.slot);
    UNROLL_BY(1)
    for (uint32_t i = 0; i < run.replay; i++) replay_token(s, run.log + i);
    if (run.replay) save_state(s, run.slot);
    UNROLL_BY(1)
    for (uint32_t first = run.first, count; first < end; first += count) {
        block_barrier();
        share_chunk(s);
        block_barrier();
        count = count_tokens(end - first);
        if (first + count < end) fetch_chunk(s, first + count, end - 1);
        share_pairs(s->a, count);
        UNROLL_BY(1)
        for (uint32_t t = 0; t < count; t++) {
            if (CONSTANT(CONSTANT_DELTA_RULE)) share_part(s, t);
            share_part(s, SCAN_TOKENS + t);
        }
        block_barrier();
        finish_chunk(s, first, count);
        uint32_t slot = shared_u32(scalar_at(SCALAR_SLOT, count - 1));
        if (is_marked(s->a, slot, s->a->slot_count)) save_state(s, slot);
    }
}

KERNEL(scan, recurrent_arguments, SCAN_THREADS, 2) {
    uint32_t blocks = runs_in(a.value_size, WARP), rows = load_u32(a.frame.count);
    uint32_t runs = rows ? load_u32(a.run_count) : 0;
    scanner s;
    s.a = &a;
    s.head = block_x() / blocks;
    s.col = block_x() % blocks * WARP + lane_index();
    s.logs_keys = block_x() % blocks == 0;
    wait_for_earlier_kernels();
    UNROLL_BY(1)
    for (uint32_t index = block_y(); index < runs; index += a.run_step) {
        token_run run = run_at(&a, index, rows);
        if (run.count) scan_run(&s, run);
    }
}
