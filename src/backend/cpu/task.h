/* A task is one step of a schedule, with everything worked out that does not depend on the run.
 * Each kind describes the longest task that it can make at a node; that serves both to answer the
 * planner's query and, later, to compile the step. */
#pragma once

#include <stdatomic.h>

#include "backend/backend.h"
#include "backend/cpu/tier.h"
#include "backend/fusion.h"
#include "os/pool.h"

enum {
    LAYOUT_PACKED = LAYOUT_PLAIN + 1, /* see packed.h */
    LAYOUT_IN_FILE,                   /* device memory holds only the address of each matrix */
    LAYOUT_CACHED,                    /* see expert_cache.h */
};

typedef struct {
    device base;
    const cpu_kernels *kernels;
    thread_pool *pool;
    bool streams_unaided;
} cpu_device;

typedef struct {
    const cpu_device *cpu;
    const graph *graph;
    const symbol_sizes *bounds;
    size_t first_node, node_limit;
} task_query;

static inline fusion_window task_window(const task_query *query) {
    return (fusion_window){query->graph, &query->graph->nodes[query->first_node],
                           query->node_limit};
}

/* One matrix product of a matmul task. */
typedef struct {
    value_id weight, result;
    const matmul_kernels *kernels;
    block_sizes sizes;
    packed_shape shape;
    size_t prepared_at, prepared_stride; /* in scratch; products of one type share them */
    bool prepares;
} matrix_product;

enum { MAX_PRODUCTS = MAX_FUSED_PRODUCTS };

typedef struct {
    const graph_node *norm, *glu; /* as in product_match */
    value_id x, expert_ids;
    value_id addend;                  /* of the only product, or NO_VALUE */
    size_t choices, inputs_per_token; /* both 1 without experts */
    size_t product_count;
    matrix_product products[MAX_PRODUCTS];
    size_t order_at, batches_at, expert_ends_at; /* in scratch */
    size_t sums_bytes;
} matmul_task;

typedef struct {
    size_t key_size, value_size, max_segments;
    size_t tiles_at, split_at; /* in scratch */
    size_t gathered_at;        /* in each thread's scratch; zero if no token gathers its keys */
} attention_task;

typedef enum {
    TASK_MATMUL,
    TASK_ATTENTION,
    TASK_CONV,
    TASK_SHORT_CONV,
    TASK_CAUSAL_CONV,
    TASK_SCAN,
    TASK_TOP_BLOCKS,
    TASK_ROWS
} task_kind;

typedef struct {
    step_offer offer; /* its kernel is a task_kind */
    const graph_node *nodes;
    size_t thread_bytes; /* scratch starts with this much for each thread */
    uint8_t *scratch;
    union {
        matmul_task matmul;
        attention_task attention;
        conv_match conv;
        size_t hidden_at[MAX_STEP_NODES]; /* TASK_ROWS: in each thread's scratch */
    };
} cpu_task;

/* Where a value's rows are. A hidden result has one row for each thread. */
typedef struct {
    uint8_t *data;
    size_t stride, thread_stride;
} value_place;

typedef struct {
    const cpu_device *cpu;
    const schedule *plan;
    const value_place *places;
    const symbol_sizes *sizes;
    atomic_bool *out_of_range;
} cpu_run;

/* Each leaves offer.node_count at zero if it has nothing to offer. */
void describe_matmul(const task_query *query, cpu_task *task);
void describe_attention(const task_query *query, cpu_task *task);
void describe_conv(const task_query *query, cpu_task *task);
void describe_short_conv(const task_query *query, cpu_task *task);
void describe_causal_conv(const task_query *query, cpu_task *task);
void describe_scan(const task_query *query, cpu_task *task);
void describe_top_blocks(const task_query *query, cpu_task *task);
void describe_rows(const task_query *query, cpu_task *task);

void run_matmul(const cpu_task *task, const cpu_run *run);
void run_attention(const cpu_task *task, const cpu_run *run);
void run_conv(const cpu_task *task, const cpu_run *run);
void run_short_conv(const cpu_task *task, const cpu_run *run);
void run_causal_conv(const cpu_task *task, const cpu_run *run);
void run_scan(const cpu_task *task, const cpu_run *run);
void run_top_blocks(const cpu_task *task, const cpu_run *run);
void run_rows(const cpu_task *task, const cpu_run *run);

/* Takes `bytes` of scratch at *total, aligned, and returns where. */
static inline size_t take_scratch(size_t *total, size_t bytes) {
    size_t at = *total;
    *total += round_up(bytes, MEMORY_ALIGNMENT);
    return at;
}

/* Offers one node, whose only scratch is so much for each thread. */
static inline void offer_one(const task_query *query, cpu_task *task, size_t thread_bytes) {
    take_scratch(&task->thread_bytes, thread_bytes);
    task->offer.scratch_bytes = task->thread_bytes * (size_t)query->cpu->base.threads;
    task->offer.node_count = 1;
}

static inline uint8_t *thread_scratch(const cpu_task *task, int thread) {
    return task->scratch + (size_t)thread * task->thread_bytes;
}

static inline const graph_value *run_value(const cpu_run *run, value_id value) {
    return &run->plan->graph->values[value];
}

static inline void *row_of(const cpu_run *run, value_id value, size_t row, int thread) {
    const value_place *place = &run->places[value];
    return place->data + row * place->stride + (size_t)thread * place->thread_stride;
}

/* For short pieces of far-apart rows, which the hardware would fetch one miss at a time. */
static inline void fetch_floats(const float *at, size_t count) {
    for (size_t done = 0; done < count; done += 64 / sizeof *at) __builtin_prefetch(at + done);
}

/* Whether an index that came as data is below `count`. If not, the run ends in an error. */
static inline bool in_range(const cpu_run *run, int64_t index, size_t count) {
    if (index >= 0 && (uint64_t)index < count) return true;
    *run->out_of_range = true;
    return false;
}

typedef struct {
    const uint8_t *data;
    bool is_packed; /* else it is as in a file */
} stored_matrix;

stored_matrix weight_matrix(const cpu_run *run, value_id weight, size_t matrix);

/* One head's share of one page of a KV state. */
static inline uint8_t *kv_head_at(const cpu_run *run, value_id state, size_t heads, size_t page,
                                  size_t head) {
    size_t page_bytes = PAGE_TOKENS * run_value(run, state)->stride;
    return run->places[state].data + page * page_bytes + head * (page_bytes / heads);
}
