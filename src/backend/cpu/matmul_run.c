/* Runs a matmul task: prepares the activations, then shares out groups of rows. */
#include <string.h>

#include "backend/cpu/matmul.h"

/* With no more tokens than this, reading the weights takes longer than multiplying them. */
enum { STREAMING_TOKENS = 16, STREAMING_COLS = 256, ITEMS_PER_THREAD = 8 };

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    size_t uses;
    const uint32_t *order;    /* NULL without experts */
    const use_batch *batches; /* likewise */
    size_t batch_count, batch_tokens;
    size_t group_panels, groups[MAX_PRODUCTS], total_groups;
} matmul_job;

static float *thread_sums(const cpu_task *task, int thread, size_t which) {
    return (float *)(thread_scratch(task, thread) + sizeof(matmul_workspace) +
                     which * task->matmul.sums_bytes);
}

static void prepare_input(const void *argument, size_t input, int thread) {
    const matmul_job *job = argument;
    const matmul_task *m = &job->task->matmul;
    size_t cols = m->products[0].shape.cols;
    const float *x = row_of(job->run, m->x, input / m->inputs_per_token, thread);
    x += input % m->inputs_per_token * cols;
    if (m->norm) {
        float *normalized = thread_sums(job->task, thread, 2);
        const float *gain = row_of(job->run, m->norm->operands[1], 0, thread);
        job->run->cpu->kernels->rms_norm(x, gain, cols, m->norm->epsilon, normalized);
        x = normalized;
    }
    for (const matrix_product *p = m->products; p < m->products + m->product_count; p++)
        if (p->prepares)
            p->kernels->prepare(x, cols,
                                job->task->scratch + p->prepared_at + input * p->prepared_stride);
}

/* A counting sort of the uses. False if an id is out of range. */
static bool batch_by_expert(matmul_job *job) {
    const matmul_task *m = &job->task->matmul;
    size_t experts = run_value(job->run, m->products[0].weight)->matrices;
    uint32_t *order = (uint32_t *)(job->task->scratch + m->order_at);
    uint32_t *next = (uint32_t *)(job->task->scratch + m->expert_ends_at);
    use_batch *batches = (use_batch *)(job->task->scratch + m->batches_at);
    size_t tokens = job->uses / m->choices;
    memset(next, 0, experts * sizeof *next);
    for (size_t t = 0; t < tokens; t++) {
        const int32_t *ids = row_of(job->run, m->expert_ids, t, 0);
        for (size_t j = 0; j < m->choices; j++) {
            if (!in_range(job->run, ids[j], experts)) return false;
            next[ids[j]]++;
        }
    }
    for (uint32_t expert = 0, start = 0; expert < experts; expert++) {
        uint32_t count = next[expert];
        for (uint32_t done = 0; done < count; done += BATCH_TOKENS)
            batches[job->batch_count++] =
                (use_batch){expert, start + done, MIN(count - done, BATCH_TOKENS)};
        next[expert] = start;
        start += count;
    }
    for (size_t t = 0; t < tokens; t++) {
        const int32_t *ids = row_of(job->run, m->expert_ids, t, 0);
        for (size_t j = 0; j < m->choices; j++)
            order[next[ids[j]]++] = (uint32_t)(t * m->choices + j);
    }
    job->order = order;
    job->batches = batches;
    return true;
}

static use_batch batch_at(const matmul_job *job, size_t index) {
    if (job->batches) return job->batches[index];
    size_t first = index * job->batch_tokens;
    return (use_batch){0, (uint32_t)first, (uint32_t)MIN(job->uses - first, job->batch_tokens)};
}

static size_t use_at(const matmul_job *job, use_batch batch, size_t index) {
    return job->order ? job->order[batch.first + index] : batch.first + index;
}

/* Tokens past the end of the batch repeat the last one, to fill a tile. */
static void list_inputs(const matmul_job *job, const matrix_product *p, use_batch batch,
                        const uint8_t **prepared) {
    const matmul_task *m = &job->task->matmul;
    const uint8_t *first = job->task->scratch + p->prepared_at;
    for (size_t i = 0; i < batch.count; i++) {
        size_t use = use_at(job, batch, i);
        size_t input = m->inputs_per_token == m->choices ? use : use / m->choices;
        prepared[i] = first + input * p->prepared_stride;
    }
    for (size_t i = batch.count; batch.count > 1 && i < batch.count + MAX_TILE_TOKENS; i++)
        prepared[i] = prepared[i - 1];
}

typedef struct {
    const uint8_t *at;
    size_t bytes;
} byte_range;

/* Meanwhile it draws `next` into the cache, a little before each tile. */
static void multiply_chunk(const matrix_product *p, matmul_workspace *space, const uint8_t *packed,
                           size_t first_block, size_t blocks, size_t tokens, byte_range next,
                           float *sums) {
    const matmul_kernels *kernels = p->kernels;
    const int8_t *codebook = p->shape.type->scheme.codebook;
    size_t offset = first_block * p->sizes.prepared;
    if (tokens == 1) {
        kernels->multiply_packed(packed, blocks, codebook, space->prepared[0] + offset, sums);
        return;
    }
    kernels->expand(packed, blocks, codebook, space->expanded);
    size_t share = next.bytes ? next.bytes * kernels->tile_tokens / tokens + 1 : 0, due = 0;
    for (size_t t = 0, fetched = 0; t < tokens; t += kernels->tile_tokens) {
        for (due += share; fetched < due; fetched += 64)
            __builtin_prefetch(next.at + fetched, 0, 2);
        kernels->multiply_expanded(space->expanded, blocks, space->prepared + t, offset,
                                   sums + t * GROUP_ROWS, GROUP_ROWS);
    }
}

static size_t chunk_blocks(const matrix_product *p, size_t tokens, bool is_packed) {
    if (tokens == 1 && is_packed) return p->shape.blocks;
    size_t fitting = CHUNK_BYTES / p->sizes.expanded;
    if (tokens > STREAMING_TOKENS) return fitting;
    return MIN(fitting, ceil_div(p->shape.blocks * STREAMING_COLS, p->shape.cols));
}

/* Fills sums[token][row of the group]. */
static void multiply_group(const matmul_job *job, const matrix_product *p, use_batch batch,
                           size_t group, int thread, float *sums) {
    const packed_shape *shape = &p->shape;
    matmul_workspace *space = (matmul_workspace *)thread_scratch(job->task, thread);
    const uint8_t *matrix = weight_matrix(job->run, p->weight, batch.matrix);
    bool is_packed = job->run->plan->homes[p->weight].layout.kind == LAYOUT_PACKED;
    size_t first = group * job->group_panels, end = MIN(first + job->group_panels, shape->panels);
    size_t chunk = chunk_blocks(p, batch.count, is_packed);
    size_t sums_rows = batch.count == 1 ? 1 : round_up(batch.count, p->kernels->tile_tokens);
    list_inputs(job, p, batch, space->prepared);
    memset(sums, 0, sums_rows * GROUP_ROWS * sizeof *sums);

    for (size_t block = 0; block < shape->blocks; block += chunk) {
        size_t blocks = MIN(chunk, shape->blocks - block), bytes = blocks * shape->block_bytes;
        for (size_t panel = first; panel < end; panel++) {
            const uint8_t *packed = space->packed;
            byte_range next = {0};
            if (is_packed)
                packed = matrix + panel * shape->panel_bytes + block * shape->block_bytes;
            else
                pack_blocks(shape, matrix, panel, block, blocks, space->packed);
            if (is_packed && batch.count > STREAMING_TOKENS) {
                next = (byte_range){packed + bytes, chunk * shape->block_bytes};
                if (panel + 1 < end)
                    next.at = packed + shape->panel_bytes;
                else if (block + chunk < shape->blocks)
                    next.at -= (panel - first) * shape->panel_bytes;
            }
            multiply_chunk(p, space, packed, block, blocks, batch.count, next,
                           sums + (panel - first) * shape->panel_rows);
        }
    }
}

static void multiply_item(const void *argument, size_t item, int thread) {
    const matmul_job *job = argument;
    const cpu_run *run = job->run;
    const matmul_task *m = &job->task->matmul;
    use_batch batch = batch_at(job, item / job->total_groups);
    size_t group = item % job->total_groups, index = 0;
    while (group >= job->groups[index]) group -= job->groups[index++];
    const matrix_product *p = &m->products[index];

    bool gated = m->finish && m->finish->op == OP_GLU;
    float *sums = thread_sums(job->task, thread, 0), *ups = thread_sums(job->task, thread, 1);
    multiply_group(job, p, batch, group, thread, sums);
    if (gated) multiply_group(job, p + 1, batch, group, thread, ups);

    size_t group_rows = job->group_panels * p->shape.panel_rows, first_row = group * group_rows;
    size_t count = MIN(group_rows, p->shape.rows - first_row);
    value_id result = m->finish ? m->finish->result : p->result;
    for (size_t i = 0; i < batch.count; i++, sums += GROUP_ROWS, ups += GROUP_ROWS) {
        size_t use = use_at(job, batch, i), token = job->order ? use / m->choices : use;
        size_t col = (use - token * m->choices) * p->shape.rows + first_row;
        float *out = (float *)row_of(run, result, token, thread) + col;
        if (gated)
            run->cpu->kernels->glu(sums, ups, m->finish->activation, count, out);
        else if (m->finish)
            run->cpu->kernels->add(sums, (float *)row_of(run, m->addend, token, thread) + col,
                                   count, out);
        else
            memcpy(out, sums, count * sizeof *out);
    }
}

static void count_groups(matmul_job *job) {
    const matmul_task *m = &job->task->matmul;
    job->total_groups = 0;
    for (size_t i = 0; i < (m->finish ? 1 : m->product_count); i++)
        job->total_groups += job->groups[i] =
            ceil_div(m->products[i].shape.panels, job->group_panels);
}

void run_matmul(const cpu_task *task, const cpu_run *run) {
    const matmul_task *m = &task->matmul;
    size_t tokens = value_rows(run_value(run, m->x), run->sizes);
    if (tokens == 0) return;
    matmul_job job = {.task = task, .run = run, .uses = tokens * m->choices};
    if (m->expert_ids == NO_VALUE) {
        /* Equal batches of whole tiles. */
        size_t even = ceil_div(tokens, ceil_div(tokens, BATCH_TOKENS));
        job.batch_tokens = MIN(round_up(even, m->products[0].kernels->tile_tokens), BATCH_TOKENS);
        job.batch_count = ceil_div(tokens, job.batch_tokens);
    } else if (!batch_by_expert(&job)) {
        return;
    }
    pool_run(run->cpu->pool, tokens * m->inputs_per_token, prepare_input, &job);

    bool streaming = job.uses <= STREAMING_TOKENS * job.batch_count;
    job.group_panels = streaming ? 1 : GROUP_ROWS / run->cpu->kernels->panel_rows;
    count_groups(&job);
    while (job.group_panels > 1 &&
           job.batch_count * job.total_groups < ITEMS_PER_THREAD * (size_t)run->cpu->base.threads) {
        job.group_panels /= 2;
        count_groups(&job);
    }
    pool_run(run->cpu->pool, job.batch_count * job.total_groups, multiply_item, &job);
}
