/* Attention over one segment, as two small matrix products around a softmax. */
#pragma once

#include "backend/cpu/kernels/attention_staged.h"
#if WORD_ATTENTION
#include "backend/cpu/kernels/attention_words.h"
#endif

static void store_kv(tensor_type type, bool is_key, const float *x, size_t size, size_t place,
                     uint8_t *head) {
    if (type == TYPE_F32)
        store_floats(TYPE_F32, is_key, x, size, place, head);
    else if (type == TYPE_F16)
        store_floats(TYPE_F16, is_key, x, size, place, head);
    else if (type == TYPE_Q8_0)
        store_bytes(is_key, x, size, place, head);
    else
        store_nibbles(type, is_key, x, size, place, head);
}

static void set_query(const attention_segment *segment, size_t row, const float *x, float factor) {
    float scaled[MAX_KEY_SIZE], *query = segment->queries + row * QUERY_STRIDE;
    size_t size = segment->key_size;
    bool in_bytes = segment->key_type == TYPE_Q8_0;
    for (size_t at = 0; at < size; at += LANES)
        store_f((in_bytes ? scaled : query) + at, load_some(x + at, size - at) * factor);
    if (in_bytes) prepare_for_products(KEY_SCHEME, scaled, size, (uint8_t *)query);
}

/* Lists the page that is read after each one; after the last it is `after`. */
static void list_next(const attention_segment *segment, const uint8_t *const *pages,
                      const uint8_t *after, const uint8_t **next) {
    for (int page = first_page(segment), end = end_page(segment); page < end; page++)
        next[page] = page + 1 < end ? pages[page + 1] : after;
}

typedef void page_stager(const attention_segment *segment, const uint8_t *page);

typedef struct {
    const uint8_t *const *pages;
    page_stager *stage; /* or NULL */
    size_t fetched;     /* of the next page, in bytes, while one is staged */
} page_source;

ALWAYS_INLINE page_source source_of(const uint8_t *const *pages, tensor_type type, size_t size,
                                    page_stager *for_nibbles) {
    return (page_source){pages, in_nibbles(type) ? for_nibbles : NULL,
                         size / KV_BLOCK * nibble_block_bytes(type)};
}

/* Runs one of the products over each page, and meanwhile fetches that page's `ahead`. */
static void run_pages(const tile_kernel *kernels, page_source source, const uint8_t *const *ahead,
                      page_tile tile, size_t end_row) {
    int end = end_page(tile.segment);
    size_t first_row = tile.first_row;
    for (tile.page = first_page(tile.segment); tile.page < end; tile.page++) {
        if (tile.segment->skipped >> tile.page & 1) continue;
        tile.ahead = ahead[tile.page];
        tile.data = source.pages[tile.page];
        if (source.stage) {
            source.stage(tile.segment, tile.data);
            for (size_t at = 0; at < source.fetched; at += 64)
                __builtin_prefetch(tile.ahead + at, 0, 2);
            tile.data = tile.ahead = (const uint8_t *)tile.segment->staged;
        }
        const tile_kernel *kernel = kernels;
        for (tile.first_row = first_row; tile.first_row < end_row; tile.first_row += kernel->rows) {
            while (kernel->rows > end_row - tile.first_row) kernel++;
            kernel->run(&tile);
        }
    }
}

/* Turns a row's scores into exp(score - top), with zeros where it does not see. */
static void soften(const attention_segment *segment, size_t row) {
    float *scores = segment->scores + row * SCORES_STRIDE;
    token_span span = segment->spans[row];
    int first = first_page(segment) * PAGE_TOKENS, end = end_page(segment) * PAGE_TOKENS;
    float cap = segment->soft_cap;
    vf top = splat_f(-INFINITY), total = {0};
    for (int at = first; at < end; at += LANES) {
        vf score = load_f(scores + at);
        if (cap != 0 || segment->chosen || at < span.first || at + LANES > span.end) {
            if (cap != 0) score = soft_capped(score, cap);
            vi seen = within(span, at);
            if (segment->chosen) {
                uint32_t bits = segment->chosen[row][at / PAGE_TOKENS] >> at % PAGE_TOKENS;
                seen &= (splat_i(1) << lane_numbers() & (int32_t)bits) != 0;
            }
            score = select_f(seen, score, splat_f(-INFINITY));
            store_f(scores + at, score);
        }
        top = max_f(score, top);
    }
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2)
        top = max_f(top, (vf)swap_lanes((vi)top, distance));
    if (span.first >= span.end) top = (vf){0};
    for (int at = first; at < end; at += LANES) {
        vf weight = exp_f(load_f(scores + at) - top);
        store_f(scores + at, weight);
        total += weight;
    }
    attention_partial *partial = partial_of(segment, row);
    partial->top = top[0];
    partial->total = sum_of_lanes(total);
}

static void weigh_pages(const attention_segment *segment, size_t first_row, size_t end_row) {
    page_source source = {segment->values, stage_latent, 0};
    if (!segment->is_latent)
        source = source_of(segment->values, segment->value_type, segment->value_size, stage_values);
    tensor_type type = source.stage ? TYPE_F32 : segment->value_type;
    size_t stride = source.stage ? round_up(segment->value_size, LANES) : segment->value_size;
    for (size_t row = first_row; row < end_row; row++)
        for (size_t at = 0; at < segment->value_size; at += LANES)
            store_f(partial_of(segment, row)->values + at, (vf){0});
    value_steps steps;
    if (type == TYPE_Q8_0) find_value_steps(segment, first_row, end_row, &steps);
    const uint8_t *next[SEGMENT_PAGES] = {0};
    list_next(segment, segment->values, segment->following[0], next);
    run_pages(
        type == TYPE_F32   ? weigh_f32
        : type == TYPE_F16 ? weigh_f16
                           : weigh_q8_0,
        source, next,
        (page_tile){.segment = segment, .first_row = first_row, .stride = stride, .steps = &steps},
        end_row);
    if (type == TYPE_Q8_0) finish_bytes(segment, first_row, end_row, &steps);
}

ALWAYS_INLINE bool takes_words(const attention_segment *segment, size_t row) {
    return WORD_ATTENTION && segment->value_type == TYPE_Q8_0 && !segment->is_first &&
           !segment->is_latent && !segment->chosen &&
           segment->spans[row].end - segment->spans[row].first == SEGMENT_TOKENS;
}

static void attend(const attention_segment *segment) {
    page_source source = source_of(segment->keys, segment->key_type, segment->key_size, stage_keys);
    tensor_type keys = source.stage ? TYPE_F32 : segment->key_type;
    const uint8_t *next[SEGMENT_PAGES] = {0};
    list_next(segment, segment->keys, segment->values[first_page(segment)], next);
    /* Words need all the pages of values at once. */
    const uint8_t *const *ahead = takes_words(segment, 0) ? segment->values : next;
    run_pages(keys == TYPE_F32   ? score_f32
              : keys == TYPE_F16 ? score_f16
                                 : score_q8_0,
              source, ahead, (page_tile){.segment = segment}, segment->rows);
    for (size_t row = 0; row < segment->rows; row++) soften(segment, row);
#if WORD_ATTENTION
    for (size_t first = 0, end = 0; first < segment->rows; first = end) {
        bool in_words = takes_words(segment, first);
        while (end < segment->rows && takes_words(segment, end) == in_words) end++;
        (in_words ? weigh_words : weigh_pages)(segment, first, end);
    }
#else
    weigh_pages(segment, 0, segment->rows);
#endif
}

static void merge(attention_partial *into, const attention_partial *next, size_t value_size) {
    if (next->total == 0) return;
    if (into->total == 0) {
        memcpy(into, next, partial_bytes(value_size));
        return;
    }
    bool rises = next->top > into->top;
    float shrink = exp_f(splat_f(rises ? into->top - next->top : next->top - into->top))[0];
    const attention_partial *lower = rises ? into : next, *higher = rises ? next : into;
    for (size_t at = 0; at < value_size; at += LANES)
        store_f(into->values + at,
                fma_f(load_f(lower->values + at), splat_f(shrink), load_f(higher->values + at)));
    into->total = lower->total * shrink + higher->total;
    into->top = higher->top;
}

ALWAYS_INLINE float score_block(tensor_type type, const float *queries, size_t heads, size_t size,
                                const uint8_t *key) {
    size_t whole = size / LANES * LANES;
    uint8_t rest[sizeof(vf)] = {0};
    if (whole < size)
        memcpy(rest, key + whole * float_bytes(type), (size - whole) * float_bytes(type));
    float score = 0;
    for (size_t h = 0; h < heads; h++, queries += size) {
        vf sum = {0};
        for (size_t at = 0; at < whole; at += LANES)
            sum = fma_f(load_f(queries + at), load_kv(type, key, at), sum);
        if (whole < size)
            sum = fma_f(load_some(queries + whole, size - whole), load_kv(type, rest, 0), sum);
        score += max_f((vf){0}, splat_f(sum_of_lanes(sum)))[0];
    }
    return score;
}

static void score_blocks(const float *queries, size_t heads, size_t size, tensor_type type,
                         const uint8_t *keys, size_t stride, size_t count, float *scores) {
    for (size_t i = 0; i < count; i++, keys += stride)
        scores[i] = type == TYPE_F16 ? score_block(TYPE_F16, queries, heads, size, keys)
                                     : score_block(TYPE_F32, queries, heads, size, keys);
}
