/* Attention for any sizes and types, in F32. Each warp works alone, on a few heads of one token
 * that share their keys, over one split of the context. For a page's scores a lane takes a place,
 * and for its values a column, so neither sum crosses lanes. */
#include "states.h"

#define FOR_EACH_QUERY(q)                          \
    UNROLL                                         \
    for (uint32_t q = 0; (q) < MAX_QUERIES; (q)++) \
        if ((q) < CONSTANT(CONSTANT_QUERIES))
#define FOR_EACH_RUN(r)                               \
    UNROLL                                            \
    for (uint32_t r = 0; (r) < MAX_VALUE_RUNS; (r)++) \
        if ((r) < CONSTANT(CONSTANT_VALUE_RUNS))

/* The values of the widest heads would not fit in registers all at once. */
enum { PART_RUNS = MAX_VALUE_RUNS / 2 };
#define FOR_EACH_RUN_OF(part, r) \
    FOR_EACH_RUN (r)             \
        if ((r) / PART_RUNS == (part))

enum { KEY_RUNS = 8 }; /* octets that are loaded together */

typedef struct {
    const attention_arguments *a;
    uint32_t token, kv_head, first_head, heads;
    uint32_t shares_at, query_bytes; /* in shared memory, each query follows its page's weights */
    float highest[MAX_QUERIES], total[MAX_QUERIES]; /* `total` is this lane's part */
    float sums[MAX_QUERIES][MAX_VALUE_RUNS];
} attender;

DEVICE uint32_t shares_of(const attender *w, uint32_t q) {
    return w->shares_at + q * w->query_bytes;
}

DEVICE uint32_t query_of(const attender *w, uint32_t q) {
    return shares_of(w, q) + 4 * PAGE_PLACES;
}

DEVICE uint64_t result_of(const attender *w, uint32_t q) {
    return row_at(w->a->result, w->token) + (uint64_t)(w->first_head + q) * w->a->value_size * 4;
}

DEVICE void share_queries(const attender *w) {
    const attention_arguments *a = w->a;
    FOR_EACH_QUERY (q) {
        uint32_t first = (w->first_head + least(q, w->heads - 1)) * a->key_size;
        for (uint32_t col = lane_index(); col < a->key_size; col += WARP)
            share_float(query_of(w, q) + 4 * col,
                        load_float(row_at(a->queries, w->token), first + col));
    }
    warp_barrier();
}

DEVICE void load_shared_octet(uint32_t offset, float *values) {
    unpack_floats(shared_piece(offset), values);
    unpack_floats(shared_piece(offset + 16), values + 4);
}

DEVICE float dot_octets(const float *a, const float *b) {
    float sum = a[0] * b[0];
    UNROLL
    for (int i = 1; i < 8; i++) sum = fused(a[i], b[i], sum);
    return sum;
}

/* Where blocks are chosen, a lane whose place is not loads one that is, which costs nothing. */
DEVICE void score_page(const attender *w, uint32_t page, uint32_t seen, float *scores) {
    uint32_t type = CONSTANT(CONSTANT_KEY_TYPE), size = w->a->key_size, lane = lane_index();
    if (CONSTANT(CONSTANT_BLOCK_SIZE) && !(seen >> lane & 1)) lane = (uint32_t)__builtin_ctz(seen);
    uint64_t keys = head_at(w->a->keys, page, w->kv_head);
    FOR_EACH_QUERY (q) scores[q] = 0;
    UNROLL_BY(1)
    for (uint32_t first = 0; first < size / 8; first += KEY_RUNS) {
        float octets[KEY_RUNS][8];
        UNROLL
        for (uint32_t i = 0; i < KEY_RUNS; i++)
            load_key_octet(type, keys, size, least(first + i, size / 8 - 1), lane, octets[i]);
        UNROLL
        for (uint32_t i = 0; i < KEY_RUNS; i++) {
            if (first + i >= size / 8) continue;
            FOR_EACH_QUERY (q) {
                float query[8];
                load_shared_octet(query_of(w, q) + 32 * (first + i), query);
                scores[q] += dot_octets(octets[i], query);
            }
        }
    }
    UNROLL_BY(1)
    for (uint32_t col = size / 8 * 8; col < size; col++) {
        float key = load_key_number(type, keys, size, lane, col);
        FOR_EACH_QUERY (q)
            scores[q] = fused(key, shared_float(query_of(w, q) + 4 * col), scores[q]);
    }
}

/* Turns scores into weights in shared memory, and scales what came before to match. */
DEVICE void weigh_page(attender *w, const float *scores, int is_seen) {
    FOR_EACH_QUERY (q) {
        float score = scores[q] * w->a->scale;
        if (w->a->soft_cap != 0) score = soft_capped(score, w->a->soft_cap);
        float highest = largest_over_lanes(is_seen ? score : LOWEST_SCORE, ALL_LANES);
        highest = larger(highest, w->highest[q]);
        float shrink = exponential(w->highest[q] - highest);
        float share = is_seen ? exponential(score - highest) : 0;
        w->highest[q] = highest;
        w->total[q] = fused(w->total[q], shrink, share);
        FOR_EACH_RUN (r) w->sums[q][r] *= shrink;
        share_float(shares_of(w, q) + 4 * lane_index(), share);
    }
}

/* Bit p of `seen` is for place p. The other places may hold NaN, which a weight of zero would keep.
 */
DEVICE void add_values(attender *w, uint32_t page, uint32_t seen, uint32_t part) {
    uint32_t size = w->a->value_size;
    uint64_t values = head_at(w->a->values, page, w->kv_head);
    UNROLL_BY(2)
    for (uint32_t run = 0; run < PAGE_PLACES / 8; run++) {
        if (CONSTANT(CONSTANT_BLOCK_SIZE) && !(seen >> 8 * run & 0xff)) continue;
        float shares[MAX_QUERIES][8], octets[MAX_VALUE_RUNS][8];
        uint32_t lane = afresh(lane_index());
        FOR_EACH_RUN_OF (part, r)
            load_value_octet(CONSTANT(CONSTANT_VALUE_TYPE), values, size, run,
                             least(WARP * r + lane, size - 1), octets[r]);
        FOR_EACH_QUERY (q) load_shared_octet(shares_of(w, q) + 32 * run, shares[q]);
        if (~seen) {
            FOR_EACH_RUN_OF (part, r) UNROLL
            for (uint32_t i = 0; i < 8; i++)
                octets[r][i] = seen >> (8 * run + i) & 1 ? octets[r][i] : 0;
        }
        FOR_EACH_RUN_OF (part, r)
            FOR_EACH_QUERY (q) w->sums[q][r] += dot_octets(octets[r], shares[q]);
    }
}

/* Values that are part of the keys lie as those do, so they are taken a place at a time. */
DEVICE void add_latent_values(attender *w, uint32_t page, uint32_t seen) {
    const attention_arguments *a = w->a;
    uint64_t keys = head_at(a->keys, page, w->kv_head);
    UNROLL_BY(1)
    for (; seen; seen &= seen - 1) {
        uint32_t place = (uint32_t)__builtin_ctz(seen), lane = afresh(lane_index());
        float shares[MAX_QUERIES], values[MAX_VALUE_RUNS];
        FOR_EACH_RUN (r)
            values[r] = load_key_number(CONSTANT(CONSTANT_KEY_TYPE), keys, a->key_size, place,
                                        least(WARP * r + lane, a->value_size - 1));
        FOR_EACH_QUERY (q) shares[q] = shared_float(shares_of(w, q) + 4 * place);
        FOR_EACH_RUN (r)
            FOR_EACH_QUERY (q) w->sums[q][r] = fused(values[r], shares[q], w->sums[q][r]);
    }
}

DEVICE void attend_pages(attender *w, token_span span, uint32_t first, uint32_t end) {
    const attention_arguments *a = w->a;
    uint32_t next = load_id(a->pages, span.sequence, first);
    share_queries(w);
    UNROLL_BY(1)
    for (uint32_t index = first; index < end; index++) {
        uint32_t page = next, seen = places_seen(span, index) & places_chosen(a, w->token, index);
        if (index + 1 < end) next = load_id(a->pages, span.sequence, index + 1);
        if (!seen) continue;
        if (page >= a->keys.pages) {
            report_fault(a->frame);
            return;
        }
        float scores[MAX_QUERIES];
        score_page(w, page, seen, scores);
        warp_barrier();
        weigh_page(w, scores, (int)(seen >> lane_index() & 1));
        warp_barrier();
        if (CONSTANT(CONSTANT_LATENT)) {
            add_latent_values(w, page, seen);
            continue;
        }
        add_values(w, page, seen, 0);
        if (CONSTANT(CONSTANT_VALUE_RUNS) > PART_RUNS) add_values(w, page, seen, 1);
    }
}

DEVICE int results_are_finite(const attender *w) {
    uint32_t reach = 0;
    for (uint32_t col = lane_index(); col < w->heads * w->a->value_size; col += WARP)
        reach = most(reach, magnitude_bits(load_float(result_of(w, 0), col)));
    return most_over_lanes(reach, ALL_LANES) < 0x7f800000;
}

DEVICE void write_heads(const attender *w, int saw_any) {
    const attention_arguments *a = w->a;
    FOR_EACH_QUERY (q) {
        float total = sum_over_lanes(w->total[q], ALL_LANES);
        if (q >= w->heads) continue;
        float factor =
            total != 0 ? 1 / (total + sink_weight(a, w->first_head + q, w->highest[q])) : 0;
        uint64_t to = result_of(w, q);
        if (a->splits > 1) {
            to = partial_at(a, w->token, w->first_head + q, block_y());
            if (lane_index() < 2)
                store_float(to, lane_index(), lane_index() ? total : w->highest[q]);
            if (!saw_any) continue;
            to += PARTIAL_HEADER_BYTES;
            factor = 1;
        }
        FOR_EACH_RUN (r)
            if (WARP * r + lane_index() < a->value_size)
                store_float(to, WARP * r + lane_index(), w->sums[q][r] * factor);
    }
}

KERNEL(attend_rows, attention_arguments, ATTEND_THREADS, 2) {
    uint32_t queries = CONSTANT(CONSTANT_QUERIES), parts = runs_in(a.group, queries);
    uint32_t item = block_x() * (ATTEND_THREADS / WARP) + warp_index();
    uint32_t count = load_u32(a.frame.count), skipped = item % parts * queries;
    attender w;
    w.a = &a;
    w.token = item / parts / a.kv_heads;
    w.kv_head = item / parts % a.kv_heads;
    w.first_head = w.kv_head * a.group + skipped;
    w.heads = least(queries, a.group - skipped);
    w.query_bytes = 4 * (PAGE_PLACES + runs_in(a.key_size, 4) * 4);
    w.shares_at = warp_index() * queries * w.query_bytes;
    wait_for_earlier_kernels();
    if (w.token >= count || (a.mends && results_are_finite(&w))) return;

    FOR_EACH_QUERY (q) {
        w.highest[q] = LOWEST_SCORE;
        w.total[q] = 0;
        FOR_EACH_RUN (r) w.sums[q][r] = 0;
    }
    token_span span = span_of(&a, w.token);
    if (!span.is_sound) report_fault(a.frame);
    uint32_t first = span.first / PAGE_PLACES, end = runs_in(span.end, PAGE_PLACES);
    uint32_t share = runs_in(end - first, a.splits);
    first += block_y() * share;
    end = least(end, first + share);
    if (first < end) attend_pages(&w, span, first, end);
    write_heads(&w, first < end);
}
