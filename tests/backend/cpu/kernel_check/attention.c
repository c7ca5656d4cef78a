#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/kernel_check/harness.h"

static const tensor_type kv_types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0};

/* One segment of one head, with what was stored in it. */
typedef struct {
    const cpu_kernels *kernels;
    attention_segment segment;
    float *keys, *values, *queries, query_factor;
    uint8_t *key_pages, *value_pages;
} stored_segment;

/* Stores random tokens in `span`, leaves NaN in the other places, and returns the tokens as the
 * type's own quantizer rounds them. */
static float *store_tokens(harness *h, tensor_type type, bool is_key, size_t size, token_span span,
                           uint8_t **pages, const uint8_t **page_list) {
    size_t page_bytes = PAGE_TOKENS * type_row_bytes(type, size);
    *pages = memset(must_allocate(SEGMENT_PAGES * page_bytes), 0xff, SEGMENT_PAGES * page_bytes);
    for (size_t p = 0; p < SEGMENT_PAGES; p++) page_list[p] = *pages + p * page_bytes;
    float *tokens = random_floats(h, SEGMENT_TOKENS * size, 2);
    for (size_t t = (size_t)span.first; t < (size_t)span.end; t++) {
        float *x = tokens + t * size;
        /* Away from ties, which may round either way. */
        for (size_t i = 0; type == TYPE_Q8_0 && i < size; i++) {
            size_t steps = 50 + t % 7 + i / 32;
            x[i] = (i % 32 == t % 32 ? 127 : roundf(x[i] * 63) + 0.25f) / (float)steps;
        }
        h->kernels->store_kv(type, is_key, x, size, t % PAGE_TOKENS,
                             *pages + t / PAGE_TOKENS * page_bytes);
        uint8_t rounded[MAX_KEY_SIZE * sizeof(float)];
        type_encode_row(type, x, size, rounded);
        type_decode_row(type, rounded, size, x);
    }
    return tokens;
}

static void segment_fill(harness *h, stored_segment *s) {
    attention_segment *a = &s->segment;
    s->kernels = h->kernels;
    s->keys = store_tokens(h, a->key_type, true, a->key_size, a->whole, &s->key_pages, a->keys);
    s->values =
        store_tokens(h, a->value_type, false, a->value_size, a->whole, &s->value_pages, a->values);
    if (a->is_latent) memcpy(a->values, a->keys, sizeof a->keys);
    a->queries = must_allocate(a->rows * QUERY_STRIDE * sizeof(float));
    s->queries = must_allocate(a->rows * a->key_size * sizeof *s->queries);
    s->query_factor = 1 / (32 * sqrtf((float)a->key_size));
    for (size_t i = 0; i < a->rows * a->key_size; i++)
        s->queries[i] = exact_activation(h, a->key_type, i / a->key_size, i % a->key_size);
    for (size_t r = 0; r < a->rows; r++)
        h->kernels->set_query(a, r, s->queries + r * a->key_size, s->query_factor);
    a->scores = must_allocate(a->rows * SCORES_STRIDE * sizeof(float));
    a->staged = must_allocate(MAX_KEY_SIZE * PAGE_TOKENS * sizeof(float));
    a->partials = must_allocate(a->rows * partial_bytes(a->value_size));
    for (size_t p = 0; p < SEGMENT_PAGES; p++) a->following[p] = s->key_pages;
    for (size_t r = 0; r < a->rows; r++) a->spans[r] = a->whole;
}

static void segment_free(stored_segment *s) {
    void *parts[] = {s->keys,           s->values,           s->queries,
                     s->key_pages,      s->value_pages,      s->segment.queries,
                     s->segment.scores, s->segment.partials, s->segment.staged};
    for (size_t i = 0; i < COUNT_OF(parts); i++) free(parts[i]);
}

static attention_partial *partial_in(const attention_segment *a, size_t row) {
    return (attention_partial *)(a->partials + row * partial_bytes(a->value_size));
}

static void compare_row(harness *h, const stored_segment *s, size_t row, token_span span,
                        const attention_partial *got) {
    const attention_segment *a = &s->segment;
    double weights[SEGMENT_TOKENS], total = 0;
    for (int t = span.first; t < span.end; t++) {
        double score = 0;
        for (size_t d = 0; d < a->key_size; d++)
            score += (double)s->queries[row * a->key_size + d] * s->query_factor *
                     s->keys[t * a->key_size + d];
        if (a->soft_cap != 0) score = a->soft_cap * tanh(score / a->soft_cap);
        total += weights[t] = exp(score);
    }
    /* For Q8_0 values, the weights are rounded to 15 bits. */
    double tolerance = a->value_type == TYPE_Q8_0 ? 1e-3 : 2e-5;
    expect(h, (got->total == 0) == (span.first == span.end), "only an empty span has no total");
    for (size_t d = 0; d < a->value_size && span.first < span.end; d++) {
        double sum = 0;
        for (int t = span.first; t < span.end; t++)
            sum += weights[t] * s->values[t * a->value_size + d];
        expect_near(h, got->values[d] / got->total, sum / total, tolerance,
                    row * a->value_size + d);
    }
}

/* Each row sees its own part of the span; and two halves merge to the whole. */
static void check_segment(harness *h, stored_segment *s) {
    attention_segment *a = &s->segment;
    token_span whole = a->whole;
    for (size_t r = 1; r < a->rows; r++) {
        int first = whole.first + (int)rng_below(&h->random, (uint32_t)(whole.end - whole.first));
        int end = first + (int)rng_below(&h->random, (uint32_t)(whole.end - first + 1));
        if (whole.end - whole.first == SEGMENT_TOKENS && r % 19 < 16) continue;
        a->spans[r] = first < end ? (token_span){first, end} : (token_span){0};
    }
    h->kernels->attend(a);
    for (size_t r = 0; r < a->rows; r++) compare_row(h, s, r, a->spans[r], partial_in(a, r));

    attention_partial *merged = must_allocate(partial_bytes(a->value_size));
    int middle = (whole.first + whole.end) / 2;
    token_span halves[] = {{whole.first, middle}, {middle, whole.end}};
    for (size_t i = 0; i < COUNT_OF(halves); i++) {
        a->spans[0] = halves[i];
        h->kernels->attend(a);
        h->kernels->merge(merged, partial_in(a, 0), a->value_size);
    }
    compare_row(h, s, 0, whole, merged);
    free(merged);
}

/* Equal keys, values and queries give the largest sums that rounding allows. */
static void check_largest_sums(harness *h, stored_segment *s) {
    attention_segment *a = &s->segment;
    float same[MAX_HEAD_SIZE];
    for (size_t i = 0; i < MAX_HEAD_SIZE; i++) same[i] = 127.0f / 64;
    for (size_t t = 0; t < SEGMENT_TOKENS; t++) {
        h->kernels->store_kv(a->key_type, true, same, a->key_size, t % PAGE_TOKENS,
                             (uint8_t *)a->keys[t / PAGE_TOKENS]);
        h->kernels->store_kv(a->value_type, false, same, a->value_size, t % PAGE_TOKENS,
                             (uint8_t *)a->values[t / PAGE_TOKENS]);
    }
    h->kernels->set_query(a, 0, same, 1);
    a->spans[0] = a->whole;
    h->kernels->attend(a);
    const attention_partial *got = partial_in(a, 0);
    double score = (double)a->key_size * same[0] * same[0];
    expect_near(h, got->top, score, 3e-3 * score, 0);
    for (size_t d = 0; d < a->value_size; d++)
        expect_near(h, got->values[d] / got->total, same[d], 3e-3, d);
}

static void check_whole_segments(harness *h) {
    static const size_t rows[] = {1, 2, 7, 19, MAX_QUERY_ROWS},
                        sizes[] = {32, 128, 96, MAX_HEAD_SIZE};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        stored_segment s = {.segment = {.key_type = kv_types[i % 3],
                                        .value_type = TYPE_Q8_0,
                                        .key_size = 32,
                                        .value_size = sizes[i % COUNT_OF(sizes)],
                                        .rows = rows[i % COUNT_OF(rows)],
                                        .whole = {0, SEGMENT_TOKENS}}};
        attention_segment *a = &s.segment;
        begin_case(h, "attention to a whole segment, %zu rows, %s %zu, %s %zu", a->rows,
                   type_name(a->key_type), a->key_size, type_name(a->value_type), a->value_size);
        segment_fill(h, &s);
        check_segment(h, &s);
        check_largest_sums(h, &s);
        segment_free(&s);
        end_case(h);
    }
}

void check_attention(harness *h) {
    check_whole_segments(h);
    static const size_t rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 15, MAX_QUERY_ROWS};
    static const size_t sizes[] = {2, 15, 16, 17, 33, 80, 128}, q8_sizes[] = {32, 64, 96};
    static const token_span spans[] = {{0, 1}, {0, 32}, {31, 33}, {5, 70}, {200, 256}, {0, 256}};
    for (size_t i = 0; i < 3 * COUNT_OF(rows) * COUNT_OF(kv_types); i++) {
        stored_segment s = {.segment = {.key_type = kv_types[i % 3],
                                        .value_type = kv_types[i / 3 % 3],
                                        .rows = rows[i % COUNT_OF(rows)],
                                        .is_first = i % 2,
                                        .soft_cap = i % 4 ? 0 : 3,
                                        .whole = spans[rng_below(&h->random, COUNT_OF(spans))]}};
        attention_segment *a = &s.segment;
        a->key_size = a->key_type == TYPE_Q8_0 ? q8_sizes[i / 9 % 3] : sizes[i % 7];
        a->value_size = a->value_type == TYPE_Q8_0 ? q8_sizes[i / 9 % 3] : sizes[i / 2 % 7];
        begin_case(h, "attention, %zu rows, %s %zu, %s %zu, tokens %d to %d", a->rows,
                   type_name(a->key_type), a->key_size, type_name(a->value_type), a->value_size,
                   a->whole.first, a->whole.end);
        segment_fill(h, &s);
        check_segment(h, &s);
        segment_free(&s);
        end_case(h);
    }
}

static void attend_once(const void *argument) {
    const stored_segment *s = argument;
    s->kernels->attend(&s->segment);
}

static void time_segment(harness *h, core_ceilings ceilings, tensor_type type, size_t rows,
                         bool is_latent) {
    stored_segment s = {.segment = {.key_type = type,
                                    .value_type = type,
                                    .key_size = is_latent ? MAX_KEY_SIZE : 128,
                                    .value_size = is_latent ? MAX_HEAD_SIZE : 128,
                                    .is_latent = is_latent,
                                    .rows = rows,
                                    .whole = {0, SEGMENT_TOKENS}}};
    segment_fill(h, &s);
    char name[64];
    snprintf(name, sizeof name, "%s %s, %zu rows", is_latent ? "latent" : "attention",
             type_name(type), rows);
    size_t work = (s.segment.key_size + s.segment.value_size) * SEGMENT_TOKENS * rows;
    time_kernel(h, name, attend_once, &s, (double)work, ceilings.floats);
    segment_free(&s);
}

void time_attention(harness *h, core_ceilings ceilings) {
    static const size_t rows[] = {2, 7, MAX_QUERY_ROWS};
    static const tensor_type types[] = {TYPE_F32, TYPE_F16, TYPE_Q8_0, TYPE_Q4_0};
    for (size_t i = 0; i < COUNT_OF(types) * COUNT_OF(rows); i++)
        time_segment(h, ceilings, types[i / COUNT_OF(rows)], rows[i % COUNT_OF(rows)], false);
    for (size_t i = 0; i < 4; i++)
        time_segment(h, ceilings, types[1 + i / 2], i % 2 ? 40 : 20, true);
}
