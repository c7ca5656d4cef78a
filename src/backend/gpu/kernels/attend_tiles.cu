/* Attention for prompts, on matrix instructions. A block takes 64 queries that share a KV head, and
 * each warp 16 of them, through the context a page at a time. Queries and the softmax's
 * weights are rounded to F16.
 *
 * It takes only the usual case. A query of another sequence than the block's last, or one that
 * meets a bad index, an overflow or a NaN (even in a place that it does not see), gets a result
 * that is not finite, and attend_rows.cu then computes those. */
#include "states.h"

#if GPU_TIER == TIER_MATRIX
#include FRAGMENTS_HEADER

enum {
    MAX_RUNS = MAX_TILED_HEAD / 16,
    MAX_OWN_RUNS = MAX_RUNS / 2,
    SPANS_AT = 0,
    PAGES_AT = 8 * TILE_QUERIES
};

#define FOR_EACH_RUN(r)                         \
    UNROLL                                      \
    for (uint32_t r = 0; (r) < MAX_RUNS; (r)++) \
        if ((r) < head_size() / 16)

#define FOR_EACH_OWN_RUN(r)                         \
    UNROLL                                          \
    for (uint32_t r = 0; (r) < MAX_OWN_RUNS; (r)++) \
        if ((r) < own_cols() / 16)

/* As a span's start, this marks a query that is left to attend_rows.cu. */
#define LEFT_OUT (~0u)

DEVICE uint32_t head_size(void) {
    return 32 * CONSTANT(CONSTANT_VALUE_RUNS);
}

/* Of a page's keys, or values, as F16. */
DEVICE uint32_t half_page_bytes(void) {
    return 2 * PAGE_PLACES * head_size();
}

DEVICE uint32_t has_two_buffers(void) {
    return head_size() <= DOUBLE_BUFFERED_HEAD;
}

/* The results of a wider head would not fit in registers, so two blocks take half each. */
DEVICE uint32_t own_cols(void) {
    return has_two_buffers() ? head_size() : head_size() / 2;
}

DEVICE uint32_t first_own_col(void) {
    return has_two_buffers() ? 0 : block_z() * own_cols();
}

typedef struct {
    uint32_t first[LEFT_SLOTS], end[LEFT_SLOTS];
    float highest[LEFT_SLOTS], total[LEFT_SLOTS]; /* a power of two; this lane's part */
    left_fragment queries[MAX_RUNS];
    float sums[MAX_OWN_RUNS][8];
    piece held[DOUBLE_BUFFERED_HEAD / 32][2]; /* of the next page's keys and values */
} attender;

/* Queries are counted through the heads of the group, then the tokens. */
DEVICE uint64_t query_row(const attention_arguments *a, gpu_rows rows, uint32_t query) {
    uint32_t head = block_y() * a->group + query % a->group;
    return row_at(rows, query / a->group) + head * head_size() * 4;
}

/* The queries lie in the first buffer, as [column / 8][query], until they are in registers. */
DEVICE void share_queries(const attention_arguments *a, uint32_t first, uint32_t last,
                          uint32_t sequence) {
    uint32_t thread = thread_index(), own = thread % TILE_QUERIES, query = least(first + own, last);
    if (thread < TILE_QUERIES) {
        token_span span = span_of(a, query / a->group);
        int is_taken = span.is_sound && span.sequence == sequence;
        share_u64(SPANS_AT + 8 * own, is_taken ? two_words(span.first, span.end) : LEFT_OUT);
    }
    uint64_t row = query_row(a, a->queries, query);
    FOR_EACH_RUN (r) {
        uint32_t run = 2 * r + thread / TILE_QUERIES;
        float values[8];
        load_octet(row, 8 * run, head_size(), values);
        share_piece(PAGES_AT + 16 * (run * TILE_QUERIES + own), round_to_halves(values));
    }
}

/* The pages [*first, *end) that some of `count` queries see. */
DEVICE void pages_of(uint32_t first_query, uint32_t count, uint32_t *first, uint32_t *end) {
    uint32_t below = 0, above = 0;
    for (uint32_t i = lane_index(); i < count; i += WARP) {
        uint64_t span = shared_u64(SPANS_AT + 8 * (first_query + i));
        if (word_of(span, 1)) below = most(below, ~word_of(span, 0));
        above = most(above, word_of(span, 1));
    }
    *first = ~same_in_warp(most_over_lanes(below, ALL_LANES)) / PAGE_PLACES;
    *end = runs_in(same_in_warp(most_over_lanes(above, ALL_LANES)), PAGE_PLACES);
}

/* This thread's octet `i` of a page's keys, and of its values. */
DEVICE void share_octets(uint64_t keys, uint64_t values, uint32_t thread, uint32_t i,
                         uint32_t buffer, piece *held) {
    uint32_t size = head_size(), octet = i * ATTEND_THREADS + thread, key_at = buffer + 16 * octet;
    uint64_t offset = 16 * (uint64_t)thread + 16 * i * ATTEND_THREADS;
    float numbers[8];
    if (CONSTANT(CONSTANT_KEY_TYPE) == STATE_F16) {
        start_copy(key_at, keys + offset, &held[0]);
    } else {
        load_key_octet(CONSTANT(CONSTANT_KEY_TYPE), keys, size, octet / PAGE_PLACES,
                       octet % PAGE_PLACES, numbers);
        share_piece(key_at, round_to_halves(numbers));
    }
    if (CONSTANT(CONSTANT_VALUE_TYPE) == STATE_F16) {
        start_copy(key_at + half_page_bytes(), values + offset, &held[1]);
    } else {
        load_value_octet(CONSTANT(CONSTANT_VALUE_TYPE), values, size, octet / size, octet % size,
                         numbers);
        share_piece(key_at + half_page_bytes(), round_to_halves(numbers));
    }
}

DEVICE void finish_octets(uint32_t i, uint32_t buffer, const piece *held) {
    uint32_t key_at = buffer + 16 * (i * ATTEND_THREADS + thread_index());
    if (CONSTANT(CONSTANT_KEY_TYPE) == STATE_F16) finish_copy(key_at, &held[0]);
    if (CONSTANT(CONSTANT_VALUE_TYPE) == STATE_F16)
        finish_copy(key_at + half_page_bytes(), &held[1]);
}

DEVICE void start_page(const attention_arguments *a, attender *w, uint32_t page, uint32_t buffer) {
    uint32_t runs = CONSTANT(CONSTANT_VALUE_RUNS), thread = afresh(thread_index()) % ATTEND_THREADS;
    page = least(page, a->keys.pages - 1);
    uint64_t keys = head_at(a->keys, page, block_y()), values = head_at(a->values, page, block_y());
    if (has_two_buffers()) {
        UNROLL
        for (uint32_t i = 0; i < DOUBLE_BUFFERED_HEAD / 32; i++)
            if (i < runs) share_octets(keys, values, thread, i, buffer, w->held[i]);
        return;
    }
    /* Wider heads leave no registers to unroll this. */
    UNROLL_BY(1)
    for (uint32_t i = 0; i < runs; i++) {
        share_octets(keys, values, thread, i, buffer, w->held[0]);
        finish_octets(i, buffer, w->held[0]);
    }
}

DEVICE void finish_page(const attender *w, uint32_t buffer) {
    UNROLL
    for (uint32_t i = 0; i < DOUBLE_BUFFERED_HEAD / 32; i++)
        if (has_two_buffers() && i < CONSTANT(CONSTANT_VALUE_RUNS))
            finish_octets(i, buffer, w->held[i]);
    wait_for_copies();
}

/* Scores as powers of two, for the two halves of a page. */
DEVICE void score_page(const attention_arguments *a, const attender *w, uint32_t keys,
                       uint32_t start, int is_sound, float *scores) {
    uint32_t lane = lane_index();
    UNROLL
    for (int i = 0; i < 16; i++) scores[i] = 0;
    FOR_EACH_RUN (r) UNROLL
    for (uint32_t half = 0; half < 2; half++)
        add_f16(
            scores + 8 * half, w->queries[r],
            load_right(lane, keys + 16 * (2 * r * PAGE_PLACES + 16 * half), 16, 16 * PAGE_PLACES));
    float scale = is_sound ? a->scale : NOT_A_NUMBER;
    if (a->soft_cap != 0) {
        /* The product with zero turns an overflow into NaN, which the cap would hide. */
        UNROLL
        for (int i = 0; i < 16; i++)
            scores[i] = fused(scores[i], 0, soft_capped(scores[i] * scale, a->soft_cap));
        scale = 1;
    }
    UNROLL
    for (int i = 0; i < 16; i++) scores[i] *= scale * LOG2_E;
    int sees_all = 1;
    UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++)
        sees_all &= w->first[slot] <= start && start + PAGE_PLACES <= w->end[slot];
    if (sees_all) return;
    UNROLL
    for (int i = 0; i < 16; i++) {
        uint32_t position = start + (uint32_t)i / 8 * 16 + right_row(lane, right_slot(i % 8));
        int slot = left_slot(i % 8);
        if (position < w->first[slot] || position >= w->end[slot]) scores[i] = -__builtin_inff();
    }
}

DEVICE left_fragment left_of_floats(const float *tile) {
    piece words = round_to_halves(tile);
    uint32_t halves[8];
    UNROLL
    for (int i = 0; i < 8; i++) halves[i] = words[i / 2] >> i % 2 * 16 & 0xffff;
    return left_of_tile(lane_index(), halves);
}

DEVICE void add_page(attender *w, uint32_t values, const float *scores) {
    uint32_t lane = lane_index();
    float shrink[LEFT_SLOTS], shares[16];
    UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++) {
        float highest = LOWEST_SCORE;
        UNROLL
        for (int i = 0; i < 16; i++)
            if (left_slot(i % 8) == slot) highest = larger(highest, scores[i]);
        highest = largest_over_lanes(highest, ROW_LANE_BITS) - WEIGHT_EXPONENT;
        highest = larger(highest, w->highest[slot]);
        shrink[slot] = power_of_two(w->highest[slot] - highest);
        w->highest[slot] = highest;
        w->total[slot] *= shrink[slot];
    }
    UNROLL
    for (int i = 0; i < 16; i++) {
        shares[i] = power_of_two(scores[i] - w->highest[left_slot(i % 8)]);
        w->total[left_slot(i % 8)] += shares[i];
    }
    left_fragment weights[2] = {left_of_floats(shares), left_of_floats(shares + 8)};
    FOR_EACH_OWN_RUN (r) {
        UNROLL
        for (int i = 0; i < 8; i++) w->sums[r][i] *= shrink[left_slot(i)];
        UNROLL
        for (uint32_t half = 0; half < 2; half++)
            add_f16(w->sums[r], weights[half],
                    load_right(lane, values + 16 * (2 * half * head_size() + 16 * r), 16,
                               16 * head_size()));
    }
}

DEVICE void attend_pages(const attention_arguments *a, attender *w, uint32_t sequence) {
    uint32_t first, end, own_first, own_end;
    pages_of(0, TILE_QUERIES, &first, &end);
    pages_of(16 * warp_index(), 16, &own_first, &own_end);
    if (first >= end) return;
    uint32_t page = load_id(a->pages, sequence, first);
    uint32_t next = load_id(a->pages, sequence, least(first + 1, end - 1));
    uint32_t buffer = PAGES_AT, both = 2 * PAGES_AT + has_two_buffers() * 2 * half_page_bytes();
    block_barrier();
    start_page(a, w, page, buffer);
    UNROLL_BY(1)
    for (uint32_t index = first; index < end; index++) {
        uint32_t after_next = load_id(a->pages, sequence, least(index + 2, end - 1));
        finish_page(w, buffer);
        block_barrier();
        if (has_two_buffers() && index + 1 < end) start_page(a, w, next, both - buffer);
        if (index >= own_first && index < own_end) {
            float scores[16];
            score_page(a, w, buffer, index * PAGE_PLACES, page < a->keys.pages, scores);
            /* With the constant size here, ptxas spills for the widest heads. */
            add_page(w, buffer + 2 * PAGE_PLACES * a->key_size + 16 * first_own_col(), scores);
        }
        if (!has_two_buffers() && index + 1 < end) {
            block_barrier();
            start_page(a, w, next, buffer);
        }
        buffer = both - buffer;
        page = next;
        next = after_next;
    }
}

DEVICE void write_queries(const attention_arguments *a, const attender *w, uint32_t first,
                          uint32_t last) {
    uint32_t lane = lane_index();
    UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++) {
        float total = sum_over_lanes(w->total[slot], ROW_LANE_BITS);
        uint32_t query = first + 16 * warp_index() + left_row(lane, slot);
        if (query > last) continue;
        total += sink_weight(a, block_y() * a->group + query % a->group, w->highest[slot] / LOG2_E);
        float factor = w->first[slot] == LEFT_OUT ? NOT_A_NUMBER : w->end[slot] ? 1 / total : 0;
        uint64_t row = query_row(a, a->result, query) + 4 * (first_own_col() + right_row(lane, 0));
        FOR_EACH_OWN_RUN (r) UNROLL
        for (int i = 0; i < 8; i++)
            if (left_slot(i) == slot)
                store_float(row, 16 * r + right_row(0, right_slot(i)), w->sums[r][i] * factor);
    }
}

/* The last queries see the most, so they start first. */
KERNEL(attend_tiles, attention_arguments, ATTEND_THREADS, 2) {
    uint32_t first = (blocks_x() - 1 - block_x()) * TILE_QUERIES, lane = lane_index();
    uint32_t count = load_u32(a.frame.count) * a.group;
    wait_for_earlier_kernels();
    if (first >= count) return;
    uint32_t last = least(first + TILE_QUERIES, count) - 1;
    uint32_t sequence = load_id(a.sequences, last / a.group, 0);
    share_queries(&a, first, last, sequence);
    block_barrier();

    attender w;
    UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++) {
        uint64_t span = shared_u64(SPANS_AT + 8 * (16 * warp_index() + left_row(lane, slot)));
        w.first[slot] = word_of(span, 0);
        w.end[slot] = word_of(span, 1);
        w.highest[slot] = LOWEST_SCORE;
        w.total[slot] = 0;
    }
    FOR_EACH_RUN (r)
        w.queries[r] = load_left(lane, PAGES_AT + 16 * (2 * r * TILE_QUERIES + 16 * warp_index()),
                                 16, 16 * TILE_QUERIES);
    FOR_EACH_OWN_RUN (r) UNROLL
    for (int i = 0; i < 8; i++) w.sums[r][i] = 0;
    attend_pages(&a, &w, sequence);
    write_queries(&a, &w, first, last);
}
#endif
