/* Cuts attention into tiles of query rows that share their keys, and walks each tile's context. */
#include <math.h>
#include <string.h>

#include "backend/cpu/chosen_blocks.h"
#include "backend/cpu/task.h"
#include "base/rounded_math.h"

/* With no more tokens than this, threads may share one token's context. */
enum { SPLIT_TOKENS = 4, ITEMS_PER_THREAD = 4 };
/* How far ahead the rows of queries and results are fetched. */
enum { ROWS_AHEAD = 6 };

/* Tokens at neighbouring positions of one sequence. A token that has chosen few blocks is a tile of
 * its own, and gathers them into pages in its thread's scratch. */
typedef struct {
    uint32_t first, count;
    int32_t gathered; /* how many positions; or zero */
} token_tile;

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    const attention_settings *settings;
    const token_tile *tiles;
    size_t tile_count;
    size_t tile_heads, head_tiles; /* query heads in a tile, and such sets in all */
    size_t segments;               /* when split, how many each tile may span */
} attention_job;

/* Each thread's scratch. Two sets of partials follow it. */
typedef struct {
    float scores[MAX_QUERY_ROWS * SCORES_STRIDE], queries[MAX_QUERY_ROWS * QUERY_STRIDE];
    float staged[MAX_KEY_SIZE * PAGE_TOKENS];
    uint32_t chosen[MAX_QUERY_ROWS][SEGMENT_PAGES];
} attention_workspace;

/* One tile of tokens, for some of the query heads of one KV head. */
typedef struct {
    token_tile tile;
    size_t first_head, kv_head;
    const int32_t *pages;
    token_span spans[MAX_QUERY_ROWS], whole; /* for each token, and for all */
} query_tile;

static uint8_t *thread_partials(const cpu_task *task, int thread, size_t which) {
    return thread_scratch(task, thread) + sizeof(attention_workspace) +
           which * MAX_QUERY_ROWS * partial_bytes(task->attention.value_size);
}

static bool holds_floats(const graph_value *state) {
    return state->type == TYPE_F32 || state->type == TYPE_F16;
}

void describe_attention(const task_query *query, cpu_task *task) {
    const graph_node *node = task->nodes;
    if (node->op != OP_ATTENTION) return;
    const graph_value *values = query->graph->values;
    attention_task *a = &task->attention;
    a->key_size = values[node->operands[ATTENTION_KEYS]].cols / node->attention.kv_heads;
    a->value_size = values[node->result].cols / node->attention.heads;
    a->max_segments = ceil_div(values[node->operands[ATTENTION_PAGES]].cols, SEGMENT_PAGES);
    size_t tokens = value_rows(&values[node->result], query->bounds);
    size_t partial = partial_bytes(a->value_size);

    take_scratch(&task->thread_bytes, sizeof(attention_workspace) + 2 * MAX_QUERY_ROWS * partial);
    if (node->attention.block_size && !node->attention.latent_size &&
        holds_floats(&values[node->operands[ATTENTION_KEYS]]) &&
        holds_floats(&values[node->operands[ATTENTION_VALUES]]))
        a->gathered_at = take_scratch(
            &task->thread_bytes, SEGMENT_TOKENS * (a->key_size + a->value_size) * sizeof(float));
    size_t *total = &task->offer.scratch_bytes;
    *total = task->thread_bytes * (size_t)query->cpu->base.threads;
    a->tiles_at = take_scratch(total, tokens * sizeof(token_tile));
    a->split_at = take_scratch(total, MIN(tokens, SPLIT_TOKENS) * node->attention.heads *
                                          a->max_segments * partial);
    task->offer.node_count = 1;
}

static value_id operand(const attention_job *job, attention_operand which) {
    return job->task->nodes->operands[which];
}

static int32_t number_at(const attention_job *job, attention_operand which, size_t row) {
    return *(const int32_t *)row_of(job->run, operand(job, which), row, 0);
}

/* An empty span is {0, 0}. */
static token_span span_of(const attention_job *job, size_t token) {
    int32_t length = number_at(job, ATTENTION_LENGTHS, number_at(job, ATTENTION_SEQUENCES, token));
    int64_t first, end;
    value_id positions = operand(job, ATTENTION_POSITIONS);
    const int32_t *position = row_of(job->run, positions, token, 0);
    attention_span(job->settings, *position, length, &first, &end);
    if (run_value(job->run, positions)->cols > 1) end = MIN(position[1] + (int64_t)1, length);
    return first < end ? (token_span){(int32_t)first, (int32_t)end} : (token_span){0};
}

static chosen_blocks blocks_of(const attention_job *job, size_t token) {
    return (chosen_blocks){row_of(job->run, operand(job, ATTENTION_EXTRA), token, 0),
                           job->settings->block_size, (size_t)span_of(job, token).end};
}

/* It depends on no other token, and so neither do the result's bits. */
static int32_t count_to_gather(const attention_job *job, size_t token) {
    if (!job->task->attention.gathered_at) return 0;
    chosen_blocks chosen = blocks_of(job, token);
    size_t count = chosen_count(chosen);
    return 2 * count <= chosen.end ? (int32_t)count : 0;
}

static token_span join_spans(token_span a, token_span b) {
    if (a.first == a.end) return b;
    if (b.first == b.end) return a;
    return (token_span){MIN(a.first, b.first), MAX(a.end, b.end)};
}

static token_span span_in_segment(token_span span, size_t segment) {
    int64_t start = (int64_t)segment * SEGMENT_TOKENS;
    int64_t first = MAX(span.first - start, 0), end = MIN(span.end - start, SEGMENT_TOKENS);
    return first < end ? (token_span){(int32_t)first, (int32_t)end} : (token_span){0};
}

static size_t first_segment(token_span span) {
    return (size_t)span.first / SEGMENT_TOKENS;
}

static size_t end_segment(token_span span) {
    return ceil_div((size_t)span.end, SEGMENT_TOKENS);
}

/* Also checks each token's sequence and span. False if one is out of range. */
static bool make_tiles(attention_job *job, size_t tokens) {
    const cpu_run *run = job->run;
    const graph_value *pages = run_value(run, operand(job, ATTENTION_PAGES));
    token_tile *tiles = (token_tile *)(job->task->scratch + job->task->attention.tiles_at);
    size_t tile_tokens = MAX_QUERY_ROWS / job->tile_heads;
    token_span whole = {0};
    for (size_t t = 0; t < tokens; t++) {
        int32_t sequence = number_at(job, ATTENTION_SEQUENCES, t);
        if (!in_range(run, sequence, value_rows(pages, run->sizes))) return false;
        token_span span = span_of(job, t);
        if (!in_range(run, span.end, pages->cols * PAGE_TOKENS + 1)) return false;
        int32_t gathered = count_to_gather(job, t);
        if (gathered) span = (token_span){0, gathered};
        bool continues = t && !gathered && !tiles[job->tile_count - 1].gathered &&
                         tiles[job->tile_count - 1].count < tile_tokens &&
                         number_at(job, ATTENTION_SEQUENCES, t - 1) == sequence &&
                         number_at(job, ATTENTION_POSITIONS, t - 1) + (int64_t)1 ==
                             number_at(job, ATTENTION_POSITIONS, t);
        if (!continues) tiles[job->tile_count++] = (token_tile){(uint32_t)t, 0, gathered};
        tiles[job->tile_count - 1].count++;
        whole = continues ? join_spans(whole, span) : span;
        job->segments = MAX(job->segments, end_segment(whole) - first_segment(whole));
    }
    job->tiles = tiles;
    return true;
}

static void find_tile(const attention_job *job, size_t index, query_tile *q) {
    q->tile = job->tiles[index % job->tile_count];
    q->first_head = index / job->tile_count * job->tile_heads;
    q->kv_head = q->first_head / (job->settings->heads / job->settings->kv_heads);
    q->pages = row_of(job->run, operand(job, ATTENTION_PAGES),
                      number_at(job, ATTENTION_SEQUENCES, q->tile.first), 0);
    q->whole = (token_span){0};
    for (size_t t = 0; t < q->tile.count; t++) {
        q->spans[t] =
            q->tile.gathered ? (token_span){0, q->tile.gathered} : span_of(job, q->tile.first + t);
        q->whole = join_spans(q->whole, q->spans[t]);
    }
}

/* Row r of a tile is head r % tile_heads of token r / tile_heads. */
static float *head_in(const attention_job *job, const query_tile *q, value_id value, size_t size,
                      size_t row) {
    float *token = row_of(job->run, value, q->tile.first + row / job->tile_heads, 0);
    return token + (q->first_head + row % job->tile_heads) * size;
}

static void start_segments(const attention_job *job, const query_tile *q, int thread,
                           attention_segment *segment) {
    const attention_task *a = &job->task->attention;
    attention_workspace *space = (attention_workspace *)thread_scratch(job->task, thread);
    segment->key_type = run_value(job->run, operand(job, ATTENTION_KEYS))->type;
    segment->value_type = run_value(job->run, operand(job, ATTENTION_VALUES))->type;
    segment->key_size = a->key_size;
    segment->value_size = a->value_size;
    segment->is_latent = job->settings->latent_size;
    segment->staged = space->staged;
    segment->chosen = job->settings->block_size && !q->tile.gathered ? space->chosen : NULL;
    segment->skipped = 0;
    segment->soft_cap = job->settings->soft_cap;
    segment->rows = q->tile.count * job->tile_heads;
    segment->queries = space->queries;
    segment->scores = space->scores;
    value_id queries = operand(job, ATTENTION_QUERIES);
    for (size_t r = 0; r < segment->rows; r++) {
        if (r + ROWS_AHEAD < segment->rows)
            fetch_floats(head_in(job, q, queries, a->key_size, r + ROWS_AHEAD), a->key_size);
        job->run->cpu->kernels->set_query(segment, r, head_in(job, q, queries, a->key_size, r),
                                          job->settings->scale);
    }
}

/* NULL if the page is out of range. */
static const uint8_t *page_of(const attention_job *job, const query_tile *q,
                              attention_operand state, size_t index) {
    size_t pages = run_value(job->run, operand(job, state))->rows.fixed / PAGE_TOKENS;
    if (!in_range(job->run, q->pages[index], pages)) return NULL;
    return kv_head_at(job->run, operand(job, state), job->settings->kv_heads,
                      (size_t)q->pages[index], q->kv_head);
}

static void keep_to_chosen(const attention_job *job, const query_tile *q, size_t index,
                           attention_segment *segment) {
    segment->skipped = UINT32_MAX;
    for (size_t t = 0, r = 0; t < q->tile.count; t++) {
        chosen_blocks chosen = blocks_of(job, q->tile.first + t);
        uint32_t places[SEGMENT_PAGES], any = 0;
        for (size_t p = 0; p < SEGMENT_PAGES; p++) {
            any |= places[p] = chosen_in_page(chosen, index * SEGMENT_PAGES + p);
            if (places[p]) segment->skipped &= ~(1u << p);
        }
        for (size_t h = 0; h < job->tile_heads; h++, r++) {
            memcpy(segment->chosen[r], places, sizeof places);
            if (!any) segment->spans[r] = (token_span){0};
        }
    }
}

static bool gather_pages(const attention_job *job, const query_tile *q, size_t index, int thread,
                         attention_segment *segment) {
    size_t key_bytes = PAGE_TOKENS * segment->key_size * sizeof(float);
    size_t page_bytes = key_bytes + PAGE_TOKENS * segment->value_size * sizeof(float);
    uint8_t *pages = thread_scratch(job->task, thread) + job->task->attention.gathered_at;
    for (size_t p = 0; p < SEGMENT_PAGES; p++) {
        segment->keys[p] = segment->following[p] = pages + p * page_bytes;
        segment->values[p] = segment->keys[p] + key_bytes;
    }
    uint32_t positions[SEGMENT_TOKENS];
    size_t size = job->settings->block_size, most = SEGMENT_TOKENS / size;
    size_t count = chosen_list(blocks_of(job, q->tile.first), index * most, most, positions);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *keys = page_of(job, q, ATTENTION_KEYS, positions[i] / PAGE_TOKENS);
        const uint8_t *values = page_of(job, q, ATTENTION_VALUES, positions[i] / PAGE_TOKENS);
        if (!keys) return false;
        size_t from = positions[i] % PAGE_TOKENS, to = i * size % PAGE_TOKENS;
        uint8_t *page = pages + i * size / PAGE_TOKENS * page_bytes;
        copy_places(segment->key_type, true, segment->key_size, size, keys, from, page, to);
        copy_places(segment->value_type, false, segment->value_size, size, values, from,
                    page + key_bytes, to);
    }
    return true;
}

static bool list_pages(const attention_job *job, const query_tile *q, size_t index,
                       attention_segment *segment) {
    size_t base = index * SEGMENT_PAGES;
    for (int p = segment->whole.first / PAGE_TOKENS; p * PAGE_TOKENS < segment->whole.end; p++) {
        segment->keys[p] = page_of(job, q, ATTENTION_KEYS, base + p);
        segment->values[p] = page_of(job, q, ATTENTION_VALUES, base + p);
        if (!segment->keys[p]) return false;
    }
    size_t last = (size_t)(q->whole.end - 1) / PAGE_TOKENS;
    for (size_t p = 0; p < SEGMENT_PAGES; p++)
        segment->following[p] =
            page_of(job, q, ATTENTION_KEYS, MIN(base + SEGMENT_PAGES + p, last));
    return true;
}

static bool attend_segment(const attention_job *job, const query_tile *q, size_t index, int thread,
                           attention_segment *segment, uint8_t *partials) {
    segment->whole = span_in_segment(q->whole, index);
    for (size_t t = 0, r = 0; t < q->tile.count; t++)
        for (size_t h = 0; h < job->tile_heads; h++)
            segment->spans[r++] = span_in_segment(q->spans[t], index);
    if (segment->chosen) keep_to_chosen(job, q, index, segment);
    if (!(q->tile.gathered ? gather_pages(job, q, index, thread, segment)
                           : list_pages(job, q, index, segment)))
        return false;
    segment->is_first = index == 0;
    segment->partials = partials;
    job->run->cpu->kernels->attend(segment);
    return true;
}

static attention_partial *partial_at(const attention_job *job, uint8_t *partials, size_t row) {
    return (attention_partial *)(partials + row * partial_bytes(job->task->attention.value_size));
}

/* Where a split job keeps the partials of one segment of a tile. */
static uint8_t *split_partials(const attention_job *job, const query_tile *q, size_t nth_segment) {
    size_t tile_rows = q->tile.count * job->tile_heads;
    size_t rows_before = q->tile.first * job->settings->heads + q->first_head * q->tile.count;
    return (uint8_t *)partial_at(job, job->task->scratch + job->task->attention.split_at,
                                 rows_before * job->segments + nth_segment * tile_rows);
}

static void attend_part(const void *argument, size_t item, int thread) {
    const attention_job *job = argument;
    query_tile q;
    find_tile(job, item / job->segments, &q);
    size_t nth = item % job->segments, index = first_segment(q.whole) + nth;
    if (index >= end_segment(q.whole)) return;
    attention_segment segment;
    start_segments(job, &q, thread, &segment);
    attend_segment(job, &q, index, thread, &segment, split_partials(job, &q, nth));
}

static float total_of(const attention_job *job, const attention_partial *partial, size_t head) {
    if (!job->settings->sinks) return partial->total;
    const float *sinks = row_of(job->run, operand(job, ATTENTION_EXTRA), 0, 0);
    return partial->total + rounded_exp(sinks[head] - partial->top);
}

/* Merges a tile's segments in order: those that attend_part left, or else each as it is made. */
static void attend_tile(const void *argument, size_t item, int thread) {
    const attention_job *job = argument;
    const cpu_kernels *kernels = job->run->cpu->kernels;
    size_t size = job->task->attention.value_size;
    query_tile q;
    find_tile(job, item, &q);
    size_t rows = q.tile.count * job->tile_heads;
    uint8_t *merged = thread_partials(job->task, thread, 0);
    for (size_t r = 0; r < rows; r++) partial_at(job, merged, r)->total = 0;

    attention_segment segment;
    if (!job->segments) start_segments(job, &q, thread, &segment);
    for (size_t first = first_segment(q.whole), at = first; at < end_segment(q.whole); at++) {
        uint8_t *next = job->segments ? split_partials(job, &q, at - first)
                                      : thread_partials(job->task, thread, 1);
        if (!job->segments && !attend_segment(job, &q, at, thread, &segment, next)) return;
        for (size_t r = 0; r < rows; r++)
            kernels->merge(partial_at(job, merged, r), partial_at(job, next, r), size);
    }
    for (size_t r = 0; r < rows; r++) {
        value_id result = job->task->nodes->result;
        if (r + ROWS_AHEAD < rows)
            fetch_floats(head_in(job, &q, result, size, r + ROWS_AHEAD), size);
        float *out = head_in(job, &q, result, size, r);
        const attention_partial *partial = partial_at(job, merged, r);
        if (partial->total == 0)
            memset(out, 0, size * sizeof *out);
        else
            kernels->scale(partial->values,
                           1 / total_of(job, partial, q.first_head + r % job->tile_heads), size,
                           out);
    }
}

void run_attention(const cpu_task *task, const cpu_run *run) {
    const attention_settings *settings = &task->nodes->attention;
    attention_job job = {.task = task, .run = run, .settings = settings};
    size_t group = settings->heads / settings->kv_heads;
    for (job.tile_heads = MIN(group, MAX_QUERY_ROWS); group % job.tile_heads;) job.tile_heads--;
    job.head_tiles = settings->heads / job.tile_heads;
    size_t tokens = value_rows(run_value(run, task->nodes->result), run->sizes);
    if (!make_tiles(&job, tokens)) return;

    size_t items = job.tile_count * job.head_tiles;
    bool split = tokens <= SPLIT_TOKENS && job.segments > 1 &&
                 items < ITEMS_PER_THREAD * (size_t)run->cpu->base.threads;
    if (split)
        pool_run(run->cpu->pool, items * job.segments, attend_part, &job);
    else
        job.segments = 0;
    if (!*run->out_of_range) pool_run(run->cpu->pool, items, attend_tile, &job);
}
