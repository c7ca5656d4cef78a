/* Attention for a few tokens and an F16 cache, on NVIDIA's matrix instructions. A block takes up to
 * eight heads of one token that share their keys, over one split of the context, and each warp some
 * of its pages. The block that ends last merges the splits.
 *
 * Keys and values go from device memory straight into the right factor. The left one has a row for
 * each query as rounded to F16, and one for what that lost; so have the softmax's weights. */
#include "states.h"

#if GPU_TIER == TIER_MATRIX && defined(HAS_MMA)

/* A run is 32 columns. As a phase, it has fewer registers to load them into. */
#ifdef GPU_PHASE
enum { RUNS_AT_ONCE = 2 };
#else
enum { RUNS_AT_ONCE = 4 };
#endif
enum { MAX_RUNS = MAX_TILED_HEAD / 32, MERGED_AT_ONCE = 8 };
enum { FACTORS_AT = 0, TICKET_AT = 4 * MMA_QUERIES, QUERIES_AT = MMA_HEADER_BYTES };

#define FOR_EACH_RUN(r, first, end)                \
    UNROLL                                         \
    for (uint32_t r = (first); (r) < (end); (r)++) \
        if ((r) < CONSTANT(CONSTANT_VALUE_RUNS))

DEVICE uint32_t head_size(void) {
    return 32 * CONSTANT(CONSTANT_VALUE_RUNS);
}

/* A part is a head's weighted values, then its highest score and the sum of its weights. */
DEVICE uint32_t part_bytes(void) {
    return 4 * head_size() + MMA_PART_TAIL;
}

DEVICE uint32_t shared_part(uint32_t warp, uint32_t query) {
    return QUERIES_AT + MMA_QUERIES * 4 * head_size() + (warp * MMA_QUERIES + query) * part_bytes();
}

typedef struct {
    const attention_arguments *a;
    uint32_t token, kv_head, first_head, heads;
    token_span span;
    uint32_t first, end; /* the block's pages */
} attender;

/* Of the lane's query. */
typedef struct {
    float highest, total; /* a power of two; this lane's share */
    float sums[4 * MAX_RUNS][2];
} softmax;

/* Two numbers as rounded, and what that lost. */
DEVICE void split_pair(float first, float second, uint32_t *words) {
    words[0] = two_halves(first, second);
    words[1] = two_halves(first - widen(words[0], 0, 0), second - widen(words[0], 1, 0));
}

/* Each query is brought near the top of F16's range by a power of two. */
DEVICE void share_query(const attender *w, uint32_t query) {
    uint32_t octet = lane_index(), head = w->first_head + least(query, w->heads - 1), reach = 0;
    float values[8];
    load_octet(row_at(w->a->queries, w->token) + head * head_size() * 4, 8 * octet, head_size(),
               values);
    UNROLL
    for (int i = 0; i < 8; i++) reach = most(reach, magnitude_bits(values[i]));
    uint32_t exponent = most(most_over_lanes(reach, ALL_LANES) >> 23, 15) - 14, words[8];
    float factor = as_float((254 - exponent) << 23);
    UNROLL
    for (int i = 0; i < 8; i += 2)
        split_pair(values[i] * factor, values[i + 1] * factor, words + i);
    if (octet == 0) share_float(FACTORS_AT + 4 * query, as_float(exponent << 23));
    if (8 * octet >= head_size()) return;
    uint32_t at = QUERIES_AT + (octet / 4 * 2 * WARP + 4 * query + octet % 4) * 16;
    share_piece(at, piece_of(words));
    share_piece(at + 16 * WARP, piece_of(words + 4));
}

DEVICE void add_half_piece(float *sums, piece left, piece right, int half) {
    uint32_t lefts[4] = {left[0], left[1], left[2], left[3]};
    uint32_t rights[2] = {right[2 * half], right[2 * half + 1]};
    mma_f16(sums, lefts, rights, sums);
}

/* The places are so dealt that lane 4q + i ends with query q's scores for places 8i to 8i + 7,
 * which is how it needs their weights. */
DEVICE void score_page(uint64_t keys, float *scores) {
    uint32_t lane = lane_index(), place = lane / 8 * 8 + lane / 4 % 2;
    uint32_t runs = CONSTANT(CONSTANT_VALUE_RUNS);
    keys += (lane % 4 * PAGE_PLACES + place) * 16;
    UNROLL
    for (int i = 0; i < 8; i++) scores[i] = 0;
    /* Unrolled, this would have ptxas load more of a wide head than it has registers for. */
    UNROLL_BY(1)
    for (uint32_t first = 0; first < runs; first += RUNS_AT_ONCE) {
        piece octets[RUNS_AT_ONCE][4];
        FOR_EACH_RUN (r, 0, RUNS_AT_ONCE) UNROLL
        for (uint32_t tile = 0; tile < 4; tile++)
            octets[r][tile] =
                load_piece(keys + (4 * least(first + r, runs - 1) * PAGE_PLACES + 2 * tile) * 16);
        FOR_EACH_RUN (r, 0, RUNS_AT_ONCE) {
            if (first + r >= runs) continue;
            uint32_t at = QUERIES_AT + (2 * (first + r) * WARP + lane) * 16;
            piece queries[2] = {shared_piece(at), shared_piece(at + 16 * WARP)};
            /* Matrix instructions cut off their sums where F32 would round, so each starts anew. */
            UNROLL
            for (int tile = 0; tile < 4; tile++) {
                float fresh[4] = {0, 0, 0, 0};
                UNROLL
                for (int half = 0; half < 2; half++)
                    add_half_piece(fresh, queries[half], octets[r][tile], half);
                UNROLL
                for (int i = 0; i < 2; i++) scores[2 * tile + i] += fresh[i] + fresh[i + 2];
            }
        }
    }
}

/* Bit i of `seen` is for the lane's place i. Returns what earlier sums must be multiplied by. */
DEVICE float weigh_scores(const attention_arguments *a, softmax *state, float *scores,
                          uint32_t seen, piece *weights) {
    float scale = a->scale * shared_float(FACTORS_AT + lane_index() / 4 * 4),
          highest = LOWEST_SCORE;
    UNROLL
    for (int i = 0; i < 8; i++) {
        scores[i] *= scale;
        if (a->soft_cap != 0) scores[i] = soft_capped(scores[i], a->soft_cap);
        scores[i] = seen >> i & 1 ? scores[i] * LOG2_E : -__builtin_inff();
        highest = larger(highest, scores[i]);
    }
    highest = larger(largest_over_lanes(highest, 3) - WEIGHT_EXPONENT, state->highest);
    float shrink = power_of_two(state->highest - highest);
    state->highest = highest;
    state->total *= shrink;
    uint32_t words[8];
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        float first = power_of_two(scores[i] - highest),
              second = power_of_two(scores[i + 1] - highest);
        state->total += first + second;
        split_pair(first, second, words + i);
    }
    weights[0] = piece_of(words);
    weights[1] = piece_of(words + 4);
    return shrink;
}

DEVICE void add_page(const attender *w, softmax *state, uint32_t index, uint32_t page) {
    const attention_arguments *a = w->a;
    uint32_t lane = lane_index(), seen = places_seen(w->span, index) >> lane % 4 * 8 & 0xff;
    uint64_t values =
        head_at(a->values, page, w->kv_head) + (lane % 4 * head_size() + lane / 4) * 16;
    float scores[8], shrink = 1;
    piece weights[2];
    score_page(head_at(a->keys, page, w->kv_head), scores);
    UNROLL
    for (uint32_t first = 0; first < MAX_RUNS; first += RUNS_AT_ONCE) {
        piece octets[RUNS_AT_ONCE][4];
        FOR_EACH_RUN (r, first, first + RUNS_AT_ONCE) UNROLL
        for (uint32_t tile = 0; tile < 4; tile++)
            octets[r - first][tile] = load_piece(values + (4 * r + tile) * 8 * 16);
        if (!first) shrink = weigh_scores(a, state, scores, seen, weights);
        /* A place that is not seen may hold NaN, which a weight of zero would keep. */
        piece mask = mask_of_halves(seen);
        FOR_EACH_RUN (r, first, first + RUNS_AT_ONCE) UNROLL
        for (uint32_t tile = 0; tile < 4; tile++) {
            float fresh[4] = {0, 0, 0, 0}, *sums = state->sums[4 * r + tile];
            UNROLL
            for (int half = 0; half < 2; half++)
                add_half_piece(fresh, weights[half], octets[r - first][tile] & mask, half);
            UNROLL
            for (int i = 0; i < 2; i++) sums[i] = fused(sums[i], shrink, fresh[i] + fresh[i + 2]);
        }
    }
}

/* The page at an index of the block's, which is prefetched; past the block's last, page 0. */
DEVICE uint32_t look_ahead(const attender *w, uint32_t index) {
    const attention_arguments *a = w->a;
    if (index >= w->end) return 0;
    uint32_t page = uniform(load_id(a->pages, w->span.sequence, index));
    if (page >= a->keys.pages) return page;
    prefetch_run(head_at(a->keys, page, w->kv_head), a->keys.head_bytes);
    prefetch_run(head_at(a->values, page, w->kv_head), a->values.head_bytes);
    return page;
}

/* Leaves each warp's parts in shared memory. */
DEVICE void attend_pages(const attender *w) {
    uint32_t warps = thread_count() / WARP, index = w->first + warp_index(), lane = lane_index();
    uint32_t page = look_ahead(w, index), next = look_ahead(w, index + warps);
    wait_for_earlier_kernels();
    if (!w->span.is_sound) report_fault(w->a->frame);
    for (uint32_t query = warp_index(); query < MMA_QUERIES; query += warps) share_query(w, query);
    block_barrier();

    softmax state;
    state.highest = LOWEST_SCORE;
    state.total = 0;
    FOR_EACH_RUN (r, 0, MAX_RUNS) UNROLL
    for (uint32_t i = 0; i < 8; i++) state.sums[4 * r + i / 2][i % 2] = 0;
    UNROLL_BY(1)
    for (; index < w->end; index += warps) {
        if (page < w->a->keys.pages)
            add_page(w, &state, index, page);
        else
            report_fault(w->a->frame);
        page = next;
        next = look_ahead(w, index + 2 * warps);
    }
    uint32_t part = shared_part(warp_index(), lane / 4);
    FOR_EACH_RUN (r, 0, MAX_RUNS) UNROLL
    for (uint32_t tile = 4 * r; tile < 4 * r + 4; tile++)
        share_u64(part + 32 * tile + lane % 4 * 8,
                  two_floats(state.sums[tile][0], state.sums[tile][1]));
    float total = sum_over_lanes(state.total, 3);
    if (lane % 4 == 0) share_u64(part + 4 * head_size(), two_floats(state.highest, total));
    block_barrier();
}

/* The parts of one query: the warps' in shared memory, or if `at` is not zero the blocks' there. */
typedef struct {
    uint64_t at;
    uint32_t query, count;
} part_list;

DEVICE uint64_t tail_of(part_list parts, uint32_t index) {
    if (!parts.at) return shared_u64(shared_part(index, parts.query) + 4 * head_size());
    return load_u64(parts.at + (index * MMA_QUERIES + parts.query) * part_bytes() +
                    4 * head_size());
}

DEVICE piece quad_of(part_list parts, uint32_t index, uint32_t col) {
    if (!parts.at) return shared_piece(shared_part(index, parts.query) + 4 * col);
    return load_piece(parts.at + (index * MMA_QUERIES + parts.query) * part_bytes() + 4 * col);
}

/* Four columns of the merged part. Returns its tail. */
DEVICE uint64_t merge(part_list parts, uint32_t col, float *sums) {
    float highest = LOWEST_SCORE, total = 0;
    UNROLL
    for (int i = 0; i < 4; i++) sums[i] = 0;
    UNROLL_BY(1)
    for (uint32_t first = 0; first < parts.count; first += MERGED_AT_ONCE) {
        uint64_t tails[MERGED_AT_ONCE];
        piece quads[MERGED_AT_ONCE];
        UNROLL
        for (uint32_t i = 0; i < MERGED_AT_ONCE; i++) {
            tails[i] = tail_of(parts, least(first + i, parts.count - 1));
            quads[i] = quad_of(parts, least(first + i, parts.count - 1), col);
        }
        float before = highest;
        UNROLL
        for (int i = 0; i < MERGED_AT_ONCE; i++) highest = larger(highest, float_of(tails[i], 0));
        float shrink = power_of_two(before - highest);
        total *= shrink;
        UNROLL
        for (int j = 0; j < 4; j++) sums[j] *= shrink;
        UNROLL
        for (uint32_t i = 0; i < MERGED_AT_ONCE; i++) {
            float weight =
                first + i < parts.count ? power_of_two(float_of(tails[i], 0) - highest) : 0;
            total = fused(float_of(tails[i], 1), weight, total);
            UNROLL
            for (int j = 0; j < 4; j++) sums[j] = fused(as_float(quads[i][j]), weight, sums[j]);
        }
    }
    return two_floats(highest, total);
}

/* Into the block's parts at `to`, or if that is zero into the result. */
DEVICE void merge_heads(const attender *w, uint64_t from, uint32_t count, uint64_t to) {
    uint32_t quads = head_size() / 4;
    for (uint32_t i = thread_index(); i < w->heads * quads; i += thread_count()) {
        part_list parts = {from, i / quads, count};
        uint32_t col = i % quads * 4;
        float sums[4];
        uint64_t tail = merge(parts, col, sums), part = to + parts.query * part_bytes();
        if (to) {
            store_piece(part + 4 * col, piece_of_floats(sums));
            if (!col) store_u64(part + 4 * head_size(), tail);
            continue;
        }
        float sink = sink_weight(w->a, w->first_head + parts.query, float_of(tail, 0) / LOG2_E);
        float factor = w->span.end ? 1 / (float_of(tail, 1) + sink) : 0;
        UNROLL
        for (int j = 0; j < 4; j++) sums[j] *= factor;
        uint64_t row =
            row_at(w->a->result, w->token) + (w->first_head + parts.query) * head_size() * 4;
        store_quad(row, col, head_size(), sums);
    }
}

/* The fewer the tokens, the more blocks each may have. Its indices are the graph's inputs, so they
 * are read while earlier kernels still run. */
KERNEL(attend_mma, attention_arguments, MMA_ATTEND_THREADS, 1) {
    uint32_t parts = runs_in(a.group, MMA_QUERIES), warps = thread_count() / WARP;
    uint32_t items = load_u32(a.frame.count) * a.kv_heads * parts;
    uint32_t splits = items > MAX_TICKETS ? 1 : least(blocks_x() / most(items, 1), a.splits);
    uint32_t item = block_x() / splits, split = block_x() % splits;
    if (item >= items) {
        leave_unneeded();
        return;
    }
    attender w;
    w.a = &a;
    w.token = item / parts / a.kv_heads;
    w.kv_head = item / parts % a.kv_heads;
    w.first_head = w.kv_head * a.group + item % parts * MMA_QUERIES;
    w.heads = least(MMA_QUERIES, a.group - item % parts * MMA_QUERIES);
    w.span = span_of(&a, w.token);
    uint32_t first = w.span.first / PAGE_PLACES, end = runs_in(w.span.end, PAGE_PLACES);
    uint32_t share = most(runs_in(end - first, splits), warps);
    uint32_t used = most(runs_in(end - first, share), 1);
    if (split >= used) {
        leave_unneeded();
        return;
    }
    w.first = first + split * share;
    w.end = least(end, w.first + share);
    attend_pages(&w);

    uint32_t block_bytes = MMA_QUERIES * part_bytes();
    uint64_t own = a.partials + (uint64_t)block_x() * block_bytes;
    merge_heads(&w, 0, warps, used > 1 ? own : 0);
    if (used == 1) return;
    block_barrier();
    if (thread_index() == 0) share_u32(TICKET_AT, take_ticket(a.tickets + 4 * item, used));
    block_barrier();
    if (shared_u32(TICKET_AT) == used - 1) merge_heads(&w, own - split * block_bytes, used, 0);
}
#endif
