/* OP_TOP_BLOCKS. Scores are not negative, so their bits rank as they do, with NaN the largest. */
#include <math.h>
#include <string.h>

#include "backend/cpu/task.h"
#include "quant/half.h"

void describe_top_blocks(const task_query *query, cpu_task *task) {
    if (task->nodes->op != OP_TOP_BLOCKS) return;
    offer_one(query, task, query->graph->values[task->nodes->result].cols * 32 * sizeof(float));
}

static uint32_t rank_of(float score) {
    return isnan(score) ? UINT32_MAX : bits_of_float(fabsf(score));
}

/* The rank of the last score that is used, found a byte at a time. *used becomes the number of
 * scores of just that rank to use. */
static uint32_t lowest_used(const float *scores, size_t count, size_t *used) {
    uint32_t found = 0, known = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        uint32_t counts[256] = {0}, byte = 255;
        for (size_t i = 0; i < count; i++) {
            uint32_t rank = rank_of(scores[i]);
            if ((rank & known) == found) counts[rank >> shift & 255]++;
        }
        for (; counts[byte] < *used; byte--) *used -= counts[byte];
        found |= byte << shift;
        known |= 255u << shift;
    }
    return found;
}

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
} blocks_job;

/* With no scores wanted, it only checks the pages. False if one is out of range. */
static bool score_all(const blocks_job *job, size_t token, const int32_t *pages, size_t blocks,
                      float *scores) {
    const cpu_run *run = job->run;
    const graph_node *node = job->task->nodes;
    value_id queries = node->operands[TOP_BLOCKS_QUERIES], state = node->operands[TOP_BLOCKS_KEYS];
    const graph_value *keys = run_value(run, state);
    size_t size = node->blocks.size, in_page = PAGE_TOKENS / size;
    for (size_t first = 0; first < blocks; first += in_page, pages++) {
        if (!in_range(run, *pages, keys->rows.fixed / PAGE_TOKENS)) return false;
        if (scores)
            run->cpu->kernels->score_blocks(
                row_of(run, queries, token, 0), run_value(run, queries)->cols / keys->cols,
                keys->cols, keys->type,
                kv_head_at(run, state, 1, (size_t)*pages, 0) + (size - 1) * keys->stride,
                size * keys->stride, MIN(blocks - first, in_page), scores + first);
    }
    return true;
}

static void choose_for(const void *argument, size_t token, int thread) {
    const blocks_job *job = argument;
    const cpu_run *run = job->run;
    const graph_node *node = job->task->nodes;
    const value_id *in = node->operands;
    const graph_value *table = run_value(run, in[TOP_BLOCKS_PAGES]);
    int32_t position = *(const int32_t *)row_of(run, in[TOP_BLOCKS_POSITIONS], token, 0);
    int32_t sequence = *(const int32_t *)row_of(run, in[TOP_BLOCKS_SEQUENCES], token, 0);
    if (!in_range(run, sequence, value_rows(table, run->sizes)) ||
        !in_range(run, position, table->cols * PAGE_TOKENS))
        return;
    size_t size = node->blocks.size, whole = ((size_t)position + 1) / size,
           used = node->blocks.used;
    float *scores = whole > used ? (float *)thread_scratch(job->task, thread) : NULL;
    if (!score_all(job, token, row_of(run, in[TOP_BLOCKS_PAGES], (size_t)sequence, 0), whole,
                   scores))
        return;
    uint32_t *bits = row_of(run, node->result, token, 0);
    uint32_t lowest = scores ? lowest_used(scores, whole, &used) : 0;
    memset(bits, 0, run_value(run, node->result)->cols * sizeof *bits);
    for (size_t block = 0; block <= (size_t)position / size; block++) {
        uint32_t rank = scores && block < whole ? rank_of(scores[block]) : lowest;
        bool ties = block < whole && rank == lowest && used;
        used -= ties;
        bits[block / 32] |= (uint32_t)(rank > lowest || ties || block == whole) << block % 32;
    }
}

void run_top_blocks(const cpu_task *task, const cpu_run *run) {
    pool_run(run->cpu->pool, value_rows(run_value(run, task->nodes->result), run->sizes),
             choose_for, &(blocks_job){task, run});
}
