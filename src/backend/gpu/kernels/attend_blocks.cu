/* Tiled attention for the heads that attend_tiles.cu cannot hold in registers, and for chips with
 * no matrix instructions. A block takes 32 or 64 queries that share a KV head, and keeps them in
 * shared memory as F16. Each page passes through one buffer in chunks of 128 columns, first its
 * keys and then its values, while the next chunk is loaded into registers. The warps share out the
 * scores by query and place, and the results by column.
 *
 * As in attend_tiles.cu, a query that is not the usual case gets a result that is not finite, and
 * attend_rows.cu then computes those. */
#include "states.h"

#if GPU_TIER == TIER_MATRIX
#include FRAGMENTS_HEADER
#else
#include "fragments_plain.h"
#endif

enum {
    CHUNK_OCTETS = CHUNK_COLS / 8 * PAGE_PLACES / ATTEND_THREADS, /* for each thread */
    MAX_TILES = BLOCK_SUMS / ATTEND_THREADS / 8,                  /* of results, for each warp */
    MAX_LEFTS = TILE_QUERIES / 16,
    CHUNK_AT = 0,
    SCORES_AT = CHUNK_BYTES,
};

DEVICE uint32_t query_count(void) {
    return CONSTANT(CONSTANT_QUERIES);
}

DEVICE uint32_t value_size(void) {
    return 32 * CONSTANT(CONSTANT_VALUE_RUNS);
}

/* Scores lie as [place / 4][query]. An octet's weights then replace its first four scores, and what
 * earlier sums must be multiplied by replaces the next. */
DEVICE uint32_t score_at(uint32_t query, uint32_t place) {
    return SCORES_AT + 16 * (place / 4 * query_count() + query) + place % 4 * 4;
}

DEVICE uint32_t factor_at(uint32_t query) {
    return score_at(query, 4);
}

/* Queries lie as [column / 8][query]. */
DEVICE uint32_t query_at(uint32_t query, uint32_t run) {
    return SCORES_AT + 4 * PAGE_PLACES * query_count() + 16 * (run * query_count() + query);
}

/* Four neighbouring threads keep a query's softmax, each for eight places of a page. */
typedef struct {
    uint32_t first, end;
    float highest, total; /* a power of two; this thread's part */
} softmax;

typedef struct {
    const attention_arguments *a;
    uint32_t first_query, last_query; /* counted through the heads of the group, then the tokens */
    token_span span;                  /* of them all */
    softmax own[TILE_QUERIES / WARP];
    piece ahead[CHUNK_OCTETS];
    float sums[MAX_TILES][8];
} attender;

DEVICE uint32_t own_query(uint32_t round) {
    return round * WARP + thread_index() / 4;
}

DEVICE uint32_t head_of(const attention_arguments *a, uint32_t query) {
    return block_y() * a->group + query % a->group;
}

DEVICE void share_queries(const attender *w) {
    const attention_arguments *a = w->a;
    uint32_t own = thread_index() % query_count();
    uint32_t query = least(w->first_query + own, w->last_query);
    uint64_t row = row_at(a->queries, query / a->group) + head_of(a, query) * a->key_size * 4;
    for (uint32_t run = thread_index() / query_count(); run < a->key_size / 8;
         run += ATTEND_THREADS / query_count()) {
        float values[8];
        load_octet(row, 8 * run, a->key_size, values);
        share_piece(query_at(own, run), round_to_halves(values));
    }
}

DEVICE void find_spans(attender *w) {
    const attention_arguments *a = w->a;
    uint32_t below = 0, above = 0;
    w->span.sequence = load_id(a->sequences, w->last_query / a->group, 0);
    FOR_EACH_BELOW (round, TILE_QUERIES / WARP, query_count() / WARP) {
        uint32_t query = least(w->first_query + own_query(round), w->last_query);
        token_span span = span_of(a, query / a->group);
        int is_taken = span.is_sound && span.sequence == w->span.sequence;
        softmax start = {span.first, is_taken ? span.end : 0, LOWEST_SCORE,
                         is_taken ? 0 : NOT_A_NUMBER};
        w->own[round] = start;
        if (start.end) below = most(below, ~start.first);
        above = most(above, start.end);
    }
    below = most_over_lanes(below, ALL_LANES);
    above = most_over_lanes(above, ALL_LANES);
    if (lane_index() == 0) share_u64(SCORES_AT + 8 * warp_index(), two_words(below, above));
    block_barrier();
    uint64_t bounds = shared_u64(SCORES_AT + lane_index() % 4 * 8);
    w->span.first = ~same_in_warp(most_over_lanes(word_of(bounds, 0), 3));
    w->span.end = same_in_warp(most_over_lanes(word_of(bounds, 1), 3));
}

/* Chunks. Keys lie as [column / 8][place], and values as [place / 8][column]. Only F16 is loaded
 * ahead; other types are decoded on their way into the buffer. A fetch comes after a barrier,
 * since on AMD a barrier waits for every load. */

DEVICE uint64_t page_at(gpu_state state, uint32_t page) {
    return head_at(state, least(page, state.pages - 1), block_y());
}

DEVICE uint32_t key_run(const attender *w, uint32_t chunk, uint32_t i) {
    uint32_t run = chunk * (CHUNK_COLS / 8) + 4 * i + afresh(thread_index()) / PAGE_PLACES;
    return least(run, w->a->key_size / 8 - 1);
}

DEVICE void fetch_keys(attender *w, uint32_t page, uint32_t chunk) {
    if (CONSTANT(CONSTANT_KEY_TYPE) != STATE_F16) return;
    uint64_t keys = page_at(w->a->keys, page);
    UNROLL
    for (uint32_t i = 0; i < CHUNK_OCTETS; i++)
        w->ahead[i] = load_piece(keys + 16 * (key_run(w, chunk, i) * PAGE_PLACES + lane_index()));
}

DEVICE void share_keys(const attender *w, uint32_t page, uint32_t chunk) {
    uint32_t type = CONSTANT(CONSTANT_KEY_TYPE), at = CHUNK_AT + 16 * thread_index();
    if (type == STATE_F16) {
        UNROLL
        for (uint32_t i = 0; i < CHUNK_OCTETS; i++)
            share_piece(at + 16 * i * ATTEND_THREADS, w->ahead[i]);
        return;
    }
    UNROLL_BY(2)
    for (uint32_t i = 0; i < CHUNK_OCTETS; i++) {
        float numbers[8];
        load_key_octet(type, page_at(w->a->keys, page), w->a->key_size, key_run(w, chunk, i),
                       lane_index(), numbers);
        share_piece(at + 16 * i * ATTEND_THREADS, round_to_halves(numbers));
    }
}

/* A warp brings eight places. Where the values are the keys, a lane takes four neighbouring
 * columns, which lie together there. */
DEVICE uint32_t value_line(uint32_t i) {
    uint32_t lane = afresh(thread_index()) % WARP;
    return CONSTANT(CONSTANT_LATENT) ? 4 * lane + i : lane + i * WARP;
}

DEVICE uint32_t value_col(uint32_t chunk, uint32_t i) {
    return (chunk * CHUNK_COLS + value_line(i)) % value_size();
}

DEVICE void fetch_values(attender *w, uint32_t page, uint32_t chunk) {
    if (CONSTANT(CONSTANT_VALUE_TYPE) != STATE_F16) return;
    uint64_t values = page_at(w->a->values, page);
    UNROLL
    for (uint32_t i = 0; i < CHUNK_OCTETS; i++) {
        if (!CONSTANT(CONSTANT_LATENT)) {
            w->ahead[i] =
                load_piece(values + 16 * (warp_index() * value_size() + value_col(chunk, i)));
            continue;
        }
        uint32_t col = value_col(chunk, 0);
        uint64_t at = values + 16 * (col / 8 * PAGE_PLACES + 8 * warp_index()) + col % 8 * 2;
        uint64_t even = load_u64(at + 32 * i), odd = load_u64(at + 32 * i + 16);
        piece both = {word_of(even, 0), word_of(even, 1), word_of(odd, 0), word_of(odd, 1)};
        w->ahead[i] = both;
    }
}

/* Column `i` of the four that `places` holds for eight places. */
DEVICE piece column_of(const piece *places, uint32_t i) {
    uint32_t words[4];
    UNROLL
    for (int j = 0; j < 4; j++) {
        uint32_t even = places[j][i / 2], odd = places[j][2 + i / 2];
        words[j] = i % 2 ? even >> 16 | (odd & 0xffff0000) : (even & 0xffff) | odd << 16;
    }
    return piece_of(words);
}

/* A place that no query sees may hold NaN, which a weight of zero would keep. */
DEVICE void share_values(const attender *w, uint32_t page, uint32_t chunk, uint32_t seen) {
    const attention_arguments *a = w->a;
    uint32_t at = CHUNK_AT + 16 * CHUNK_COLS * warp_index();
    piece mask = mask_of_halves(seen >> 8 * warp_index());
    if (CONSTANT(CONSTANT_VALUE_TYPE) == STATE_F16) {
        UNROLL
        for (uint32_t i = 0; i < CHUNK_OCTETS; i++)
            share_piece(at + 16 * value_line(i),
                        (CONSTANT(CONSTANT_LATENT) ? column_of(w->ahead, i) : w->ahead[i]) & mask);
        return;
    }
    UNROLL_BY(1)
    for (uint32_t i = 0; i < CHUNK_OCTETS; i++) {
        float numbers[8];
        uint64_t head = page_at(a->values, page);
        uint32_t type = CONSTANT(CONSTANT_VALUE_TYPE), col = value_col(chunk, i);
        if (CONSTANT(CONSTANT_LATENT))
            load_latent_octet(type, head, a->key_size, warp_index(), col, numbers);
        else
            load_value_octet(type, head, value_size(), warp_index(), col, numbers);
        share_piece(at + 16 * value_line(i), round_to_halves(numbers) & mask);
    }
}

/* A warp scores half of the places for half of the queries. */
DEVICE void score_page(attender *w, uint32_t page) {
    uint32_t lane = lane_index(), size = w->a->key_size, chunks = runs_in(size, CHUNK_COLS);
    uint32_t first = warp_index() / 2 * query_count() / 2, place = warp_index() % 2 * 16;
    float scores[MAX_LEFTS / 2][8];
    UNROLL
    for (int i = 0; i < MAX_LEFTS * 4; i++) scores[i / 8][i % 8] = 0;
    UNROLL_BY(1)
    for (uint32_t chunk = 0; chunk < chunks; chunk++) {
        block_barrier();
        share_keys(w, page, chunk);
        block_barrier();
        if (chunk + 1 < chunks)
            fetch_keys(w, page, chunk + 1);
        else
            fetch_values(w, page, 0);
        uint32_t skipped = chunk * (CHUNK_COLS / 8),
                 runs = least(size / 8 - skipped, CHUNK_COLS / 8);
        UNROLL_BY(1)
        for (uint32_t run = 0; run < runs; run += 2) {
            right_fragment keys =
                load_right(lane, CHUNK_AT + 16 * (run * PAGE_PLACES + place), 16, 16 * PAGE_PLACES);
            FOR_EACH_BELOW (f, MAX_LEFTS / 2, query_count() / 32)
                add_f16(scores[f],
                        load_left(lane, query_at(first + 16 * f, skipped + run), 16,
                                  16 * query_count()),
                        keys);
        }
    }
    FOR_EACH_BELOW (f, MAX_LEFTS / 2, query_count() / 32) UNROLL
    for (int i = 0; i < 8; i++)
        share_float(score_at(first + 16 * f + left_row(lane, left_slot(i)),
                             place + right_row(lane, right_slot(i))),
                    scores[f][i]);
}

DEVICE void weigh_scores(const attender *w, softmax *own, uint32_t query, uint32_t index,
                         int is_sound) {
    const attention_arguments *a = w->a;
    uint32_t token = least(w->first_query + query, w->last_query) / a->group;
    uint32_t place = thread_index() % 4 * 8, start = index * PAGE_PLACES + place;
    uint32_t chosen = places_chosen(a, token, index) >> place;
    float scores[8], highest = LOWEST_SCORE, scale = is_sound ? a->scale : NOT_A_NUMBER;
    unpack_floats(shared_piece(score_at(query, place)), scores);
    unpack_floats(shared_piece(score_at(query, place + 4)), scores + 4);
    UNROLL
    for (uint32_t i = 0; i < 8; i++) {
        /* The product with zero turns an overflow into NaN, which a cap would hide. */
        float score = scores[i] * scale;
        if (a->soft_cap != 0) score = soft_capped(score, a->soft_cap);
        score = fused(scores[i], 0, score * LOG2_E);
        int is_seen = start + i >= own->first && start + i < own->end && chosen >> i & 1;
        scores[i] = is_seen ? score : -__builtin_inff();
        highest = larger(highest, scores[i]);
    }
    highest = larger(largest_over_lanes(highest, 3) - WEIGHT_EXPONENT, own->highest);
    float shrink = power_of_two(own->highest - highest);
    own->highest = highest;
    own->total *= shrink;
    UNROLL
    for (int i = 0; i < 8; i++) {
        scores[i] = power_of_two(scores[i] - highest);
        own->total += scores[i];
    }
    share_piece(score_at(query, place), round_to_halves(scores));
    if (!place) share_float(factor_at(query), shrink);
}

/* A warp's tiles are counted through the queries, then through every fourth run of 16 columns. Both
 * counts of queries are written out, so that every index of the sums is a constant. */

DEVICE uint32_t tile_col(uint32_t run) {
    return 64 * run + 16 * warp_index();
}

DEVICE void add_chunk(attender *w, uint32_t lefts, uint32_t chunk) {
    uint32_t lane = lane_index();
    UNROLL
    for (uint32_t run = 2 * chunk; run < 2 * chunk + 2; run++) {
        if (64 * run >= value_size() || tile_col(run) >= value_size()) continue;
        UNROLL
        for (uint32_t f = 0; f < lefts; f++) {
            UNROLL
            for (int i = 0; i < 8; i++)
                w->sums[run * lefts + f][i] *=
                    shared_float(factor_at(16 * f + left_row(lane, left_slot(i))));
        }
        UNROLL_BY(1)
        for (uint32_t place = 0; place < PAGE_PLACES; place += 16) {
            uint32_t line = place / 8 * CHUNK_COLS + tile_col(run % 2);
            right_fragment values = load_right(lane, CHUNK_AT + 16 * line, 16, 16 * CHUNK_COLS);
            UNROLL
            for (uint32_t f = 0; f < lefts; f++)
                add_f16(w->sums[run * lefts + f],
                        load_left(lane, score_at(16 * f, place), 16, 32 * query_count()), values);
        }
    }
}

DEVICE void add_page(attender *w, uint32_t lefts, uint32_t index, uint32_t page, uint32_t next) {
    UNROLL
    for (uint32_t chunk = 0; chunk < MAX_TILES / 2 / lefts; chunk++) {
        if (chunk * CHUNK_COLS >= value_size()) continue;
        block_barrier();
        share_values(w, page, chunk, places_seen(w->span, index));
        FOR_EACH_BELOW (round, lefts / 2, chunk ? 0 : lefts / 2)
            weigh_scores(w, &w->own[round], own_query(round), index, page < w->a->keys.pages);
        block_barrier();
        if ((chunk + 1) * CHUNK_COLS < value_size())
            fetch_values(w, page, chunk + 1);
        else
            fetch_keys(w, next, 0);
        add_chunk(w, lefts, chunk);
    }
}

/* Writes the header of a split's part. Returns what the query's sums must be multiplied by. */
DEVICE float finish_softmax(const attender *w, softmax own, uint32_t query) {
    const attention_arguments *a = w->a;
    float total = sum_over_lanes(own.total, 3), highest = own.highest / LOG2_E;
    if (query > w->last_query) return 0;
    if (a->splits == 1)
        return total != 0 ? 1 / (total + sink_weight(a, head_of(a, query), highest)) : 0;
    if (thread_index() % 4 < 2)
        store_float(partial_at(a, query / a->group, head_of(a, query), block_z()),
                    thread_index() % 4, thread_index() % 4 ? total : highest);
    return 1;
}

DEVICE void write_queries(const attender *w, uint32_t lefts, int saw_any) {
    const attention_arguments *a = w->a;
    uint32_t lane = lane_index();
    block_barrier();
    UNROLL
    for (uint32_t round = 0; round < lefts / 2; round++) {
        float factor = finish_softmax(w, w->own[round], w->first_query + own_query(round));
        if (thread_index() % 4 == 0) share_float(factor_at(own_query(round)), factor);
    }
    if (a->splits > 1 && !saw_any) return;
    block_barrier();
    UNROLL
    for (uint32_t f = 0; f < lefts; f++) UNROLL
    for (int slot = 0; slot < LEFT_SLOTS; slot++) {
        uint32_t own = 16 * f + left_row(lane, slot), query = w->first_query + own;
        if (query > w->last_query) continue;
        uint32_t token = query / a->group, head = head_of(a, query);
        uint64_t row = a->splits > 1 ? partial_at(a, token, head, block_z()) + PARTIAL_HEADER_BYTES
                                     : row_at(a->result, token) + head * value_size() * 4;
        float factor = shared_float(factor_at(own));
        FOR_EACH_BELOW (run, MAX_TILES / lefts, runs_in(value_size(), 64)) UNROLL
        for (int i = 0; i < 8; i++)
            if (left_slot(i) == slot && tile_col(run) < value_size())
                store_float(row, tile_col(run) + right_row(lane, right_slot(i)),
                            w->sums[run * lefts + f][i] * factor);
    }
}

DEVICE void attend_pages(attender *w, uint32_t lefts) {
    const attention_arguments *a = w->a;
    UNROLL
    for (int i = 0; i < 8 * MAX_TILES; i++) w->sums[i / 8][i % 8] = 0;
    uint32_t first = w->span.first / PAGE_PLACES, end = runs_in(w->span.end, PAGE_PLACES);
    uint32_t share = runs_in(most(end, first) - first, a->splits);
    first += block_z() * share;
    end = least(end, first + share);
    if (first < end) {
        uint32_t page = same_in_warp(load_id(a->pages, w->span.sequence, first));
        fetch_keys(w, page, 0);
        UNROLL_BY(1)
        for (uint32_t index = first; index < end; index++) {
            uint32_t next = load_id(a->pages, w->span.sequence, least(index + 1, end - 1));
            score_page(w, page);
            add_page(w, lefts, index, page, next);
            page = same_in_warp(next);
        }
    }
    write_queries(w, lefts, first < end);
}

/* A few tokens are likely of different sequences, so each has blocks of its own. Otherwise the last
 * queries see the most, and start first. */
KERNEL(attend_blocks, attention_arguments, ATTEND_THREADS, 2) {
    uint32_t tile = blocks_x() - 1 - block_x(), count = load_u32(a.frame.count) * a.group;
    uint32_t parts = runs_in(a.group, query_count());
    attender w;
    w.a = &a;
    w.first_query = tile * query_count();
    if (a.tiles_by_token) {
        w.first_query = tile / parts * a.group + tile % parts * query_count();
        count = least(count, (tile / parts + 1) * a.group);
    }
    wait_for_earlier_kernels();
    if (w.first_query >= count) return;
    w.last_query = least(w.first_query + query_count(), count) - 1;
    share_queries(&w);
    find_spans(&w);
    if (query_count() == TILE_QUERIES)
        attend_pages(&w, MAX_LEFTS);
    else
        attend_pages(&w, MAX_LEFTS / 2);
}
