/* A chain of operations that each work on one token's row. One thread takes a row through the whole
 * chain, so results that only the chain reads stay in its cache. */
#include <math.h>
#include <string.h>

#include "backend/cpu/routing.h"

#include "base/rounded_math.h"

/* A page's worth, so that threads seldom store keys in the same cache lines. */
enum { MAX_ITEM_ROWS = PAGE_TOKENS, ITEMS_PER_THREAD = 4 };

static bool is_store(const graph_node *node) {
    return op_is_store(node->op);
}

static bool works_in_place(op_kind op) {
    return op == OP_RMS_NORM || op == OP_ADD || op == OP_MUL || op == OP_SCALE ||
           op == OP_SOFT_CAP || op == OP_GLU || op == OP_ROPE || op == OP_LAYER_NORM ||
           op == OP_ACTIVATE || op == OP_SNAKE || op == OP_HADAMARD;
}

static bool is_row_wise(const graph_node *node) {
    op_kind op = node->op;
    return works_in_place(op) || is_store(node) || op == OP_GATHER || op == OP_ROPE_TABLE ||
           op == OP_TOP_K || op == OP_SOFTMAX_AT || op == OP_WEIGHTED_SUM || op == OP_SLICE ||
           op == OP_CONCAT || op == OP_SUM_HEADS || op == OP_TAKE || op == OP_POSITION_SCALE;
}

static const graph_value *rows_value(const graph *g, const graph_node *node) {
    return &g->values[is_store(node) ? node->operands[0] : node->result];
}

static bool reads_other_rows(const graph_node *node, int operand) {
    return node->op == OP_GATHER ? operand == 0 : node->op == OP_ROPE_TABLE && operand == 1;
}

/* Whether `node` needs only the current row of what the nodes before it made. */
static bool can_join(const graph *g, const graph_node *first, const graph_node *node) {
    row_count rows = rows_value(g, first)->rows, own = rows_value(g, node)->rows;
    if (own.symbol != rows.symbol || (own.symbol == NO_SYMBOL && own.fixed != rows.fixed))
        return false;
    for (const graph_node *earlier = first; earlier < node; earlier++) {
        if (earlier->result == node->result) return false;
        for (int i = 0; i < node->operand_count; i++) {
            value_id operand = node->operands[i];
            if (g->values[operand].root != earlier->result) continue;
            if (operand != earlier->result || reads_other_rows(node, i)) return false;
        }
    }
    return true;
}

/* A norm does better as the start of a matmul task. */
static bool starts_matmul(const task_query *query, size_t index) {
    task_query rest = *query;
    rest.first_node += index;
    rest.node_limit -= index;
    cpu_task task = {.nodes = &query->graph->nodes[rest.first_node]};
    describe_matmul(&rest, &task);
    return task.offer.node_count > 0;
}

static value_id overwritable_in(const graph *g, const cpu_task *task) {
    size_t count = task->offer.node_count;
    const graph_node *last = &task->nodes[count - 1];
    if (!works_in_place(last->op)) return NO_VALUE;
    value_id operand = last->operands[0];
    const graph_value *value = &g->values[operand];
    bool made_here = value->producer >= task->nodes - g->nodes;
    return !made_here && count_reads(g, task->nodes, count, operand) == 1 ? operand : NO_VALUE;
}

void describe_rows(const task_query *query, cpu_task *task) {
    const graph *g = query->graph;
    const graph_node *nodes = task->nodes;
    if (!is_row_wise(nodes)) return;
    size_t count = 1;
    while (count < query->node_limit && is_row_wise(&nodes[count]) &&
           can_join(g, nodes, &nodes[count]) && !starts_matmul(query, count))
        count++;
    for (size_t i = 0; i + 1 < count; i++) {
        const graph_value *result = &g->values[nodes[i].result];
        if (result->role != ROLE_TEMPORARY ||
            result->readers != count_reads(g, nodes, count, nodes[i].result))
            continue;
        task->offer.hidden_results |= 1u << i;
        task->hidden_at[i] = take_scratch(&task->thread_bytes, result->stride);
    }
    task->offer.node_count = count;
    task->offer.scratch_bytes = task->thread_bytes * (size_t)query->cpu->base.threads;
    task->offer.overwritable = overwritable_in(g, task);
}

static void gather(const cpu_run *run, value_id table, int32_t id, int thread, float *out) {
    const graph_value *value = run_value(run, table);
    if (!in_range(run, id, value_rows(value, run->sizes))) return;
    if (value->role != ROLE_WEIGHT) {
        memcpy(out, row_of(run, table, (size_t)id, thread), value->cols * sizeof *out);
    } else if (run->plan->homes[table].layout.kind == LAYOUT_PACKED) {
        packed_shape shape = packed_shape_of(value->type, value->rows.fixed, value->cols,
                                             run->cpu->kernels->panel_rows);
        packed_decode_row(&shape, weight_matrix(run, table, 0).data, (size_t)id, out);
    } else {
        type_decode_row(value->type, weight_matrix(run, table, 0).data + (size_t)id * value->stride,
                        value->cols, out);
    }
}

static void rope_table(const cpu_run *run, const graph_node *node, const int32_t *positions,
                       int thread, float *out) {
    const graph_value *table = run_value(run, node->operands[1]);
    size_t pairs = table->cols;
    for (size_t i = 0; i < pairs; i++) {
        float angle = 0;
        for (size_t axis = 0; axis < table->rows.fixed; axis++) {
            const float *frequencies = row_of(run, node->operands[1], axis, thread);
            angle += (float)positions[axis] * frequencies[i];
        }
        out[i] = rounded_cos(angle) * node->factor;
        out[pairs + i] = rounded_sin(angle) * node->factor;
    }
}

static void pairwise(const cpu_kernels *kernels, op_kind op, const float *x, const float *y,
                     size_t cols, size_t heads, float *out) {
    if (heads == cols) {
        (op == OP_ADD ? kernels->add : kernels->mul)(x, y, cols, out);
        return;
    }
    size_t size = cols / heads;
    for (size_t h = 0; h < heads; h++)
        (op == OP_ADD ? kernels->shift : kernels->scale)(x + h * size, y[h], size, out + h * size);
}

/* Copies `size` columns for each head; the steps are from one head to the next. */
static void copy_heads(const float *x, size_t x_step, size_t heads, size_t size, float *out,
                       size_t out_step) {
    for (size_t h = 0; h < heads; h++) memcpy(out + h * out_step, x + h * x_step, size * sizeof *x);
}

static void concat(const float *x, size_t x_cols, const float *y, size_t y_cols, size_t head_size,
                   float *out) {
    size_t heads = (x_cols + y_cols) / head_size, left = x_cols / heads, right = y_cols / heads;
    copy_heads(x, left, heads, left, out, head_size);
    copy_heads(y, right, heads, right, out + left, head_size);
}

static void rope(const cpu_kernels *kernels, const graph_node *node, const float *x, size_t cols,
                 const float *table, size_t rotated, float *out) {
    for (size_t at = 0; at < cols; at += node->head_size) {
        kernels->rope(x + at, table, rotated / 2, node->pairing, out + at);
        if (rotated < node->head_size)
            memmove(out + at + rotated, x + at + rotated, (node->head_size - rotated) * sizeof *x);
    }
}

static void store(const cpu_run *run, const graph_node *node, const float *x, int32_t slot) {
    const graph_value *state = run_value(run, node->result);
    if (!in_range(run, slot, state->rows.fixed)) return;
    size_t size = node->head_size, heads = state->cols / size;
    for (size_t h = 0; h < heads; h++)
        run->cpu->kernels->store_kv(
            state->type, node->op == OP_STORE_KEYS, x + h * size, size, (size_t)slot % PAGE_TOKENS,
            kv_head_at(run, node->result, heads, (size_t)slot / PAGE_TOKENS, h));
}

static void run_node(const cpu_run *run, const graph_node *node, size_t row, int thread) {
    const cpu_kernels *kernels = run->cpu->kernels;
    value_id first = node->operands[0], second = node->operands[node->operand_count > 1];
    const void *a = node->op == OP_GATHER ? NULL : row_of(run, first, row, thread);
    const void *b = row_of(run, second, row, thread);
    void *result = is_store(node) ? NULL : row_of(run, node->result, row, thread);
    const float *x = a, *y = b;
    float *out = result;
    size_t cols = run_value(run, node->result)->cols, y_cols = run_value(run, second)->cols;
    size_t x_cols = run_value(run, first)->cols;
    switch (node->op) {
    case OP_GATHER:
        for (size_t j = 0; j < y_cols; j++)
            gather(run, first, ((const int32_t *)b)[j], thread, out + j * x_cols);
        break;
    case OP_RMS_NORM:
        for (size_t at = 0; at < cols; at += y_cols)
            kernels->rms_norm(x + at, y, y_cols, node->epsilon, out + at);
        break;
    case OP_ADD:
    case OP_MUL:
        pairwise(kernels, node->op, x, y, cols, y_cols, out);
        break;
    case OP_SCALE:
        kernels->scale(x, node->factor, cols, out);
        break;
    case OP_SOFT_CAP:
        kernels->soft_cap(x, node->factor, cols, out);
        break;
    case OP_GLU:
        kernels->glu(x, y, node->activation, cols, out);
        break;
    case OP_ROPE_TABLE:
        rope_table(run, node, a, thread, out);
        break;
    case OP_ROPE:
        rope(kernels, node, x, cols, y, y_cols, out);
        break;
    case OP_STORE_KEYS:
    case OP_STORE_VALUES:
        store(run, node, x, *(const int32_t *)b);
        break;
    case OP_TOP_K:
        route_top_k(x, x_cols, node->groups, cols, result);
        break;
    case OP_SOFTMAX_AT:
    case OP_TAKE:
        route_weights(run, node, x, b, out);
        break;
    case OP_SLICE:
        copy_heads(x + node->slice.first, node->slice.step, cols / node->slice.size,
                   node->slice.size, out, node->slice.size);
        break;
    case OP_CONCAT:
        concat(x, x_cols, y, y_cols, node->head_size, out);
        break;
    case OP_SUM_HEADS:
        for (size_t h = 0; h < cols; h++)
            out[h] = kernels->sum(x + h * node->head_size, node->head_size);
        break;
    case OP_HADAMARD:
        for (size_t at = 0; at < cols; at += node->head_size)
            kernels->hadamard(x + at, node->head_size, out + at);
        break;
    case OP_POSITION_SCALE:
        *out = 1 + node->factor * (float)log1p(floor(*(const int32_t *)a / (double)node->period));
        break;
    case OP_WEIGHTED_SUM:
        kernels->scale(x, y[0], cols, out);
        for (size_t j = 1; j < y_cols; j++) kernels->add_scaled(out, x + j * cols, y[j], cols, out);
        break;
    case OP_LAYER_NORM:
        kernels->signal->layer_norm(x, y, row_of(run, node->operands[2], row, thread), cols,
                                    node->epsilon, out);
        break;
    case OP_ACTIVATE:
        kernels->signal->activate(x, node->activation, cols, out);
        break;
    case OP_SNAKE:
        kernels->signal->snake(x, y, row_of(run, node->operands[2], row, thread), cols, out);
        break;
    default:
        break;
    }
}

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    size_t rows, item_rows;
} rows_job;

static void run_item(const void *argument, size_t item, int thread) {
    const rows_job *job = argument;
    size_t first = item * job->item_rows, end = MIN(first + job->item_rows, job->rows);
    for (size_t row = first; row < end; row++)
        for (size_t i = 0; i < job->task->offer.node_count; i++)
            run_node(job->run, &job->task->nodes[i], row, thread);
}

void run_rows(const cpu_task *task, const cpu_run *run) {
    rows_job job = {task, run, value_rows(rows_value(run->plan->graph, task->nodes), run->sizes),
                    1};
    size_t even_share = job.rows / (ITEMS_PER_THREAD * (size_t)run->cpu->base.threads);
    job.item_rows = MIN(MAX(even_share, 1), MAX_ITEM_ROWS);
    pool_run(run->cpu->pool, ceil_div(job.rows, job.item_rows), run_item, &job);
}
