/* A tier is the table of kernels for one instruction set. All tiers are compiled from the source in
 * kernels/; each file in tiers/ gives it a vector width and a dozen primitives.
 *
 * A kernel does the same arithmetic on a token, in the same order, however the work is cut up. So
 * results do not depend on the thread count or on the rest of the batch. */
#pragma once

#include "backend/cpu/products.h"
#include "backend/cpu/recurrent.h"
#include "backend/cpu/signal.h"
#include "graph/graph.h"

/* Attention takes the context one segment at a time, at fixed positions, and merges the segments in
 * order. One head's share of a page is one run of bytes:
 *
 *     F32, F16   keys [head size][PAGE_TOKENS]; values [PAGE_TOKENS][head size]
 *     Q8_0       keys as packed panels; values [PAGE_TOKENS / 2][head size][2], pairing each token
 *                with the one half a page on, then scales [head size / 32][PAGE_TOKENS]
 *     Q4_0, Q4_1 for each block: scales [PAGE_TOKENS], then for Q4_1 minimums [PAGE_TOKENS], then
 *                words of eight codes, [4][PAGE_TOKENS] for keys and [PAGE_TOKENS][4] for values */
enum { SEGMENT_PAGES = 8, SEGMENT_TOKENS = SEGMENT_PAGES * PAGE_TOKENS };
enum { MAX_QUERY_ROWS = 48, KV_BLOCK = 32 };
/* The padding keeps the rows out of each other's cache sets. */
enum { SCORES_STRIDE = SEGMENT_TOKENS + 16, QUERY_STRIDE = MAX_KEY_SIZE + 16 };

typedef struct {
    int32_t first, end;
} token_span;

/* The softmax of some scores, before it is divided through; the weighted values follow it. */
typedef struct {
    float top;   /* the largest score */
    float total; /* the sum of exp(score - top); zero if there were no scores */
    float padding[14];
    float values[];
} attention_partial;

static inline size_t partial_bytes(size_t value_size) {
    return sizeof(attention_partial) + round_up(value_size * sizeof(float), 64);
}

typedef struct {
    tensor_type key_type, value_type;
    size_t key_size, value_size;
    bool is_latent; /* the pages of values are those of the keys */
    float soft_cap;
    size_t rows;    /* query rows, which share one KV head */
    float *queries; /* [rows][QUERY_STRIDE], which set_query fills */
    /* A sequence's first tokens can draw so much weight that the rest must be rounded with care. */
    bool is_first;
    /* What each row sees, and their union, which has no gap; from the segment's start. */
    token_span spans[MAX_QUERY_ROWS], whole;
    /* Unless it is NULL: for each row and page, a bit for each place that the row may see. Every
     * span that is not empty has one. */
    uint32_t (*chosen)[SEGMENT_PAGES];
    uint32_t skipped; /* a bit for each page in which no row has chosen anything */
    /* Only the pages in `whole` are read; `following`, the next segment's keys, are only fetched
     * into the cache. */
    const uint8_t *keys[SEGMENT_PAGES], *values[SEGMENT_PAGES], *following[SEGMENT_PAGES];
    float *scores;     /* scratch: [rows][SCORES_STRIDE] */
    float *staged;     /* scratch for a page that is decoded first: [MAX_KEY_SIZE * PAGE_TOKENS] */
    uint8_t *partials; /* the result: one attention_partial for each row */
} attention_segment;

typedef struct {
    size_t panel_rows;
    size_t streams; /* far-apart runs of memory that one core reads fastest, where this tier runs */
    const matmul_kernels *matmuls;

    void (*set_query)(const attention_segment *segment, size_t row, const float *x, float factor);
    void (*attend)(const attention_segment *segment);
    void (*merge)(attention_partial *into, const attention_partial *next, size_t value_size);
    /* Stores one head of one token in that head's share of a page. */
    void (*store_kv)(tensor_type type, bool is_key, const float *x, size_t size, size_t place,
                     uint8_t *head);
    /* OP_TOP_BLOCKS' scores of one token, for keys that are `stride` bytes apart. */
    void (*score_blocks)(const float *queries, size_t heads, size_t size, tensor_type type,
                         const uint8_t *keys, size_t stride, size_t count, float *scores);

    /* In these, `out` may be one of the inputs. */
    void (*rms_norm)(const float *x, const float *gain, size_t count, float epsilon, float *out);
    void (*add)(const float *a, const float *b, size_t count, float *out);
    void (*mul)(const float *a, const float *b, size_t count, float *out);
    void (*scale)(const float *x, float factor, size_t count, float *out);
    void (*hadamard)(const float *x, size_t size, float *out);
    void (*shift)(const float *x, float addend, size_t count, float *out);
    void (*add_scaled)(const float *a, const float *b, float factor, size_t count, float *out);
    void (*soft_cap)(const float *x, float cap, size_t count, float *out);
    void (*glu)(const float *gate, const float *up, activation_kind activation, size_t count,
                float *out);
    void (*rope)(const float *x, const float *table, size_t pairs, rope_pairing pairing,
                 float *out);

    float (*sum)(const float *x, size_t count);

    const audio_kernels *signal;
    const recurrent_kernels *recurrent;
} cpu_kernels;

typedef struct {
    const char *name;
    unsigned features; /* that it needs */
    const cpu_kernels *kernels;
} cpu_tier;

/* The tiers built for this architecture, from the lowest; NULL past the last. */
const cpu_tier *cpu_tier_at(size_t index);
bool cpu_tier_runs_here(const cpu_tier *tier);

/* NULL if the tier cannot multiply this type. */
const matmul_kernels *matmul_kernels_for(const cpu_kernels *kernels, tensor_type type);

extern const cpu_kernels portable_kernels, avx2_kernels, avx_vnni_kernels, avx512_bw_kernels,
    avx512_kernels, avx512_bf16_kernels, neon_kernels;
