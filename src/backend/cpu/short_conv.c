/* OP_SHORT_CONV. It is no part of a chain of rows, since it reads rows that other threads store. */
#include <string.h>

#include "backend/cpu/task.h"

enum { ITEM_ROWS = 8 };

void describe_short_conv(const task_query *query, cpu_task *task) {
    (void)query;
    task->offer.node_count = task->nodes->op == OP_SHORT_CONV;
}

static void convolve_row(const graph_node *node, const cpu_run *run, size_t row) {
    const value_id *in = node->operands;
    const graph_value *history = run_value(run, in[SHORT_CONV_HISTORY]);
    const graph_value *table = run_value(run, in[SHORT_CONV_PAGES]);
    int64_t position = *(const int32_t *)row_of(run, in[SHORT_CONV_POSITIONS], row, 0);
    int32_t sequence = *(const int32_t *)row_of(run, in[SHORT_CONV_SEQUENCES], row, 0);
    if (!in_range(run, sequence, value_rows(table, run->sizes))) return;
    const int32_t *pages = row_of(run, in[SHORT_CONV_PAGES], (size_t)sequence, 0);
    const float *weights = row_of(run, in[SHORT_CONV_WEIGHTS], 0, 0);
    size_t cols = history->cols, size = node->head_size;
    float *out = row_of(run, node->result, row, 0);
    memset(out, 0, cols * sizeof *out);
    int64_t taps = (int64_t)(run_value(run, in[SHORT_CONV_WEIGHTS])->cols / cols);
    for (int64_t at = position - taps + 1; at <= position; at++, weights += cols) {
        if (at < 0) continue;
        if (!in_range(run, at / PAGE_TOKENS, table->cols)) return;
        int32_t page = pages[at / PAGE_TOKENS];
        if (!in_range(run, page, history->rows.fixed / PAGE_TOKENS)) return;
        for (size_t head = 0, col = 0; col < cols; head++, col += size) {
            const float *x = (const float *)kv_head_at(run, in[SHORT_CONV_HISTORY], cols / size,
                                                       (size_t)page, head) +
                             (size_t)(at % PAGE_TOKENS) * size;
            float products[MAX_HEAD_SIZE];
            run->cpu->kernels->mul(weights + col, x, size, products);
            run->cpu->kernels->add(out + col, products, size, out + col);
        }
    }
}

typedef struct {
    const graph_node *node;
    const cpu_run *run;
    size_t rows;
} short_conv_job;

static void run_item(const void *argument, size_t item, int thread) {
    (void)thread;
    const short_conv_job *job = argument;
    for (size_t row = item * ITEM_ROWS; row < MIN((item + 1) * ITEM_ROWS, job->rows); row++)
        convolve_row(job->node, job->run, row);
}

void run_short_conv(const cpu_task *task, const cpu_run *run) {
    short_conv_job job = {task->nodes, run,
                          value_rows(run_value(run, task->nodes->result), run->sizes)};
    pool_run(run->cpu->pool, ceil_div(job.rows, ITEM_ROWS), run_item, &job);
}
