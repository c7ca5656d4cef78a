/* OP_SCAN and OP_CAUSAL_CONV. An item of work takes some columns through a whole run. */
#include <string.h>

#include "backend/cpu/task.h"
#include "backend/host.h"

enum { CONV_COLUMNS = 512, ROWS_AHEAD = 2 };

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    size_t parts; /* of each run */
} recurrent_job;

static float_rows rows_of(const recurrent_job *job, value_id value, size_t column) {
    const value_place *place = &job->run->places[value];
    return (float_rows){(float *)place->data + column, place->stride / sizeof(float)};
}

static float_rows operand_rows(const recurrent_job *job, int operand, size_t column) {
    return rows_of(job, job->task->nodes->operands[operand], column);
}

static recurrent_run run_of(const recurrent_job *job, size_t item) {
    value_id runs = job->task->nodes->operands[RECURRENT_RUNS];
    return *(const recurrent_run *)row_of(job->run, runs, item / job->parts, 0);
}

static void share_out(const cpu_task *task, const cpu_run *run, size_t parts,
                      void (*run_item)(const void *, size_t, int)) {
    const graph_node *node = task->nodes;
    if (!value_rows(run_value(run, node->result), run->sizes)) return;
    if (!host_runs_fit(run->plan, node, run->sizes)) {
        *run->out_of_range = true;
        return;
    }
    recurrent_job job = {task, run, parts};
    size_t runs = value_rows(run_value(run, node->operands[RECURRENT_RUNS]), run->sizes);
    while (runs && !run_of(&job, (runs - 1) * parts).count) runs--;
    pool_run(run->cpu->pool, runs * parts, run_item, &job);
}

/* Scans */

static size_t key_size_of(const graph *g, const graph_node *node) {
    return g->values[node->operands[SCAN_KEYS]].cols / node->scan.key_heads;
}

static size_t value_size_of(const graph *g, const graph_node *node) {
    return g->values[node->result].cols / node->scan.heads;
}

void describe_scan(const task_query *query, cpu_task *task) {
    const graph_node *node = task->nodes;
    if (node->op != OP_SCAN) return;
    offer_one(query, task,
              sizeof(float) * scan_scratch_floats(key_size_of(query->graph, node),
                                                  value_size_of(query->graph, node)));
}

static void scan_item(const void *argument, size_t item, int thread) {
    const recurrent_job *job = argument;
    recurrent_run run = run_of(job, item);
    if (!run.count) return;
    const graph_node *node = job->task->nodes;
    const scan_settings *s = &node->scan;
    size_t keys = key_size_of(job->run->plan->graph, node);
    size_t values = value_size_of(job->run->plan->graph, node), head = item % s->heads;
    size_t key_head = s->keys_cycle ? head % s->key_heads : head / (s->heads / s->key_heads);
    const value_place *marks = &job->run->places[node->operands[RECURRENT_MARKS]];
    scan_head work = {.key_size = keys,
                      .value_size = values,
                      .delta_rule = s->delta_rule,
                      .epsilon = node->epsilon,
                      .run = run,
                      .queries = operand_rows(job, SCAN_QUERIES, key_head * keys),
                      .keys = operand_rows(job, SCAN_KEYS, key_head * keys),
                      .values = operand_rows(job, RECURRENT_X, head * values),
                      .decays = operand_rows(job, SCAN_DECAYS, head),
                      .rates = operand_rows(job, SCAN_RATES, head),
                      .out = rows_of(job, node->result, head * values),
                      .slots = operand_rows(job, RECURRENT_SLOTS, head * keys * values),
                      .log = operand_rows(job, RECURRENT_LOG, head * (keys + values + 2)),
                      .marks = marks->data,
                      .mark_stride = marks->stride,
                      .scratch = (float *)thread_scratch(job->task, thread)};
    size_t ahead = MIN((size_t)job->run->cpu->base.threads, s->heads - 1 - head);
    work.next_state = row_at(work.slots, (size_t)MAX(run.slot, 0)) + ahead * keys * values;
    job->run->cpu->kernels->recurrent->scan(&work);
}

void run_scan(const cpu_task *task, const cpu_run *run) {
    share_out(task, run, task->nodes->scan.heads, scan_item);
}

/* Convolutions. A slot holds each part's history in turn, as [reach][its columns], oldest first. */

void describe_causal_conv(const task_query *query, cpu_task *task) {
    if (task->nodes->op != OP_CAUSAL_CONV) return;
    offer_one(query, task, conv_reach(&task->nodes->conv) * CONV_COLUMNS * sizeof(float));
}

/* Rows that came earlier, and those that follow them. */
typedef struct {
    float_rows history, rows;
    size_t reach, count; /* the history's rows and columns */
} conv_inputs;

/* Counted from the history's start. */
static const float *input_at(const conv_inputs *in, size_t index) {
    return index < in->reach ? row_at(in->history, index) : row_at(in->rows, index - in->reach);
}

/* The history after so many of the rows. `to` may be the history itself. */
static void keep_history(const conv_inputs *in, size_t rows, float *to) {
    for (size_t i = 0; i < in->reach; i++)
        memcpy(to + i * in->count, input_at(in, rows + i), in->count * sizeof *to);
}

static void conv_item(const void *argument, size_t item, int thread) {
    const recurrent_job *job = argument;
    recurrent_run run = run_of(job, item);
    if (!run.count) return;
    const graph_node *node = job->task->nodes;
    const cpu_kernels *kernels = job->run->cpu->kernels;
    size_t cols = run_value(job->run, node->result)->cols, first = item % job->parts * CONV_COLUMNS;
    size_t count = MIN(cols - first, CONV_COLUMNS), reach = conv_reach(&node->conv);
    float_rows slots = operand_rows(job, RECURRENT_SLOTS, first * reach);
    float_rows log = operand_rows(job, RECURRENT_LOG, first),
               x = operand_rows(job, RECURRENT_X, first);
    float_rows weights = {operand_rows(job, CAUSAL_CONV_WEIGHTS, first).first, cols};
    for (size_t j = 0; j < node->conv.taps; j++) fetch_floats(row_at(weights, j), count);
    fetch_floats(row_at(x, (size_t)run.first), count);
    float *history = (float *)thread_scratch(job->task, thread);
    if (run.replay) {
        float *slot = row_at(slots, (size_t)run.slot);
        conv_inputs logged = {
            {slot, count}, {row_at(log, (size_t)run.log), log.stride}, reach, count};
        keep_history(&logged, (size_t)run.replay, slot);
    }
    if (run.slot < 0)
        memset(history, 0, reach * count * sizeof *history);
    else
        memcpy(history, row_at(slots, (size_t)run.slot), reach * count * sizeof *history);

    conv_inputs in = {{history, count}, {row_at(x, (size_t)run.first), x.stride}, reach, count};
    const float *bias = node->operand_count > CAUSAL_CONV_BIAS
                            ? operand_rows(job, CAUSAL_CONV_BIAS, first).first
                            : NULL;
    for (size_t t = 0; t < (size_t)run.count; t++) {
        size_t row = (size_t)run.first + t;
        if (t + ROWS_AHEAD < (size_t)run.count) fetch_floats(row_at(x, row + ROWS_AHEAD), count);
        const float *taps[MAX_CONV_REACH + 1];
        for (size_t j = 0; j < node->conv.taps; j++)
            taps[j] = input_at(&in, t + j * node->conv.dilation);
        float sums[CONV_COLUMNS];
        kernels->recurrent->weigh_taps(taps, weights, node->conv.taps, bias, count, sums);
        kernels->signal->activate(sums, node->activation, count,
                                  row_at(rows_of(job, node->result, first), row));
        const recurrent_mark *mark = row_of(job->run, node->operands[RECURRENT_MARKS], row, 0);
        if (mark->log >= 0)
            memcpy(row_at(log, (size_t)mark->log), row_at(x, row), count * sizeof(float));
        if (mark->slot >= 0) keep_history(&in, t + 1, row_at(slots, (size_t)mark->slot));
    }
}

void run_causal_conv(const cpu_task *task, const cpu_run *run) {
    share_out(task, run, ceil_div(run_value(run, task->nodes->result)->cols, CONV_COLUMNS),
              conv_item);
}
