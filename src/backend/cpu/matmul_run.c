/* Runs a matmul task: prepares the activations, then shares out groups of rows. */
#include <string.h>

#include "backend/cpu/expert_cache.h"
#include "backend/cpu/matmul.h"

enum { ITEMS_PER_THREAD = 8 };
/* For one token, a longer item streams better, but leaves the other threads waiting at the end. */
enum { MOST_STREAMED_BYTES = 256 * 1024 };
/* Up to this many tokens, unpacking the weights for each few costs less than expanding them. */
enum { MOST_STREAMED_TOKENS = 16, MOST_WITHOUT_VERSIONS = 40 };
/* Those tokens take a piece of a panel in turn, while the memory a little past it is fetched. */
enum { PIECE_BYTES = 7 * 1024, PAST_PIECE = 1024 };
/* Experts that may be on disk are taken in waves of about this size, and the next wave is read
 * meanwhile. More could push the first pages out of the little memory that is left for them. */
#define WAVE_BYTES (16 * MIB)
/* How far ahead to look for other products of the same experts. */
enum { LATER_STEPS = 8 };
/* How many tokens ahead the rows of a result are fetched. */
enum { RESULTS_AHEAD = 4 };

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    size_t uses;
    const uint32_t *order;    /* NULL without experts */
    const use_batch *batches; /* likewise */
    size_t batch_count, batch_tokens;
    size_t group_panels, groups[MAX_PRODUCTS], total_groups;
    bool spread; /* a group's panels are far apart, so that successive groups make long streams */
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

/* Tokens past the end of the batch repeat the last one, to fill a tile and the one after it. */
static void list_inputs(const matmul_job *job, const matrix_product *p, use_batch batch,
                        const uint8_t **prepared) {
    const matmul_task *m = &job->task->matmul;
    const uint8_t *first = job->task->scratch + p->prepared_at;
    for (size_t i = 0; i < batch.count; i++) {
        size_t use = use_at(job, batch, i);
        size_t input = m->inputs_per_token == m->choices ? use : use / m->choices;
        prepared[i] = first + input * p->prepared_stride;
    }
    for (size_t i = batch.count; batch.count > 1 && i < batch.count + 2 * MAX_TILE_TOKENS; i++)
        prepared[i] = prepared[i - 1];
}

/* Panels first, first + step, ... */
typedef struct {
    size_t first, step, count;
} panel_group;

static panel_group group_at(const matmul_job *job, size_t product, size_t index) {
    size_t step = job->spread ? job->groups[product] : 1;
    size_t first = job->spread ? index : index * job->group_panels;
    size_t left = ceil_div(job->task->matmul.products[product].shape.panels - first, step);
    return (panel_group){first, step, MIN(left, job->group_panels)};
}

/* Meanwhile it draws as many blocks at `next` into the cache. */
static void multiply_chunk(const matrix_product *p, matmul_workspace *space, const uint8_t *packed,
                           size_t first_block, size_t blocks, size_t tokens, const uint8_t *next,
                           float *sums) {
    const matmul_kernels *kernels = p->kernels;
    size_t offset = first_block * p->sizes.prepared;
    if (tokens == 1) {
        kernels->multiply_packed((panel_streams){packed, 1, 0, false}, blocks,
                                 space->prepared[0] + offset, sums);
        return;
    }
    kernels->expand(packed, blocks, space->expanded);
    size_t tiles = ceil_div(tokens, kernels->tile_tokens);
    size_t share = blocks * p->shape.block_bytes / MAX(tiles, 1);
    read_ahead ahead = {next, share * 32 / (blocks * p->shape.block_cols)};
    for (size_t t = 0; t < tokens; t += kernels->tile_tokens, ahead.at += share)
        kernels->multiply_expanded(space->expanded, blocks, space->prepared + t, offset, ahead,
                                   sums + t * GROUP_ROWS);
}

static void multiply_in_chunks(const matrix_product *p, const uint8_t *matrix, bool is_packed,
                               panel_group group, size_t tokens, matmul_workspace *space,
                               float *sums) {
    const packed_shape *shape = &p->shape;
    size_t chunk = chunk_blocks(p->sizes), gap = group.step * shape->panel_bytes;
    for (size_t block = 0; block < shape->blocks; block += chunk) {
        size_t blocks = MIN(chunk, shape->blocks - block), bytes = blocks * shape->block_bytes;
        for (size_t i = 0; i < group.count; i++) {
            size_t panel = group.first + i * group.step;
            const uint8_t *packed = space->packed, *next = packed;
            if (is_packed) {
                packed = matrix + panel * shape->panel_bytes + block * shape->block_bytes;
                next = i + 1 < group.count ? packed + gap : packed + bytes;
                if (i + 1 == group.count && block + blocks < shape->blocks) next -= i * gap;
            } else {
                pack_blocks(shape, matrix, panel, block, blocks, space->packed);
            }
            multiply_chunk(p, space, packed, block, blocks, tokens, next,
                           sums + i * shape->panel_rows);
        }
    }
}

/* How many of the tokens that are left go in the next pass over packed weights. None is left alone,
 * and an odd number comes only last. Eight at once pay only where they share a lattice's look-ups.
 */
static size_t pass_tokens(const matrix_product *p, size_t left) {
    size_t many = MIN(left, MAX_TILE_TOKENS);
    if (p->shape.type->scheme.lattice && p->kernels->multiply_few[many] && left != many + 1)
        return many;
    return left == FEW_TOKENS + 1 ? 2 : MIN(left, FEW_TOKENS);
}

static bool is_streamed(const matrix_product *p, size_t tokens) {
    const block_scheme *s = &p->shape.type->scheme;
    size_t tile = p->kernels->tile_tokens;
    /* A lattice's look-ups are too dear to repeat. So are codes that are cut up among lines, if the
     * tokens fill whole tiles. */
    if (s->lattice) return pass_tokens(p, tokens) == tokens;
    if (s->code_bits & (s->code_bits - 1) && tokens > tile && tokens % tile == 0) return false;
    return tokens <= (p->sizes.has_versions ? MOST_WITHOUT_VERSIONS : MOST_STREAMED_TOKENS);
}

/* Reads a panel once, in order, with the fetching spread over all the arithmetic. */
static void stream_panel(const matrix_product *p, const uint8_t *panel, size_t tokens,
                         const uint8_t *const *prepared, float *sums) {
    const packed_shape *shape = &p->shape;
    size_t few[MOST_WITHOUT_VERSIONS / 2], passes = 0;
    for (size_t t = 0; t < tokens; t += few[passes++]) few[passes] = pass_tokens(p, tokens - t);
    /* The tallest panels need longer pieces, or a call would be for a single block. */
    size_t piece_bytes =
        passes > 1 && shape->panel_rows == MAX_PANEL_ROWS ? 2 * PIECE_BYTES : PIECE_BYTES;
    size_t most = passes == 1 ? shape->blocks : MAX(piece_bytes / shape->block_bytes, 1);
    size_t share = shape->block_bytes / MAX(passes, 1), step = share * 32 / shape->block_cols;
    for (size_t block = 0; block < shape->blocks; block += most) {
        size_t blocks = MIN(most, shape->blocks - block);
        const uint8_t *piece = panel + block * shape->block_bytes;
        read_ahead ahead = {piece + piece_bytes + PAST_PIECE, step};
        for (size_t i = 0, t = 0; i < passes; t += few[i++], ahead.at += blocks * share)
            p->kernels->multiply_few[few[i]](piece, blocks, prepared + t, block * p->sizes.prepared,
                                             ahead, sums + t * GROUP_ROWS);
    }
}

/* Fills sums[token][row of the group]. */
static void multiply_group(const matmul_job *job, const matrix_product *p, use_batch batch,
                           panel_group group, int thread, float *sums) {
    const packed_shape *shape = &p->shape;
    matmul_workspace *space = (matmul_workspace *)thread_scratch(job->task, thread);
    stored_matrix stored = weight_matrix(job->run, p->weight, batch.matrix);
    const uint8_t *matrix = stored.data;
    bool is_packed = stored.is_packed;
    bool streamed = is_packed && is_streamed(p, batch.count);
    size_t sums_rows = batch.count == 1 ? 1
                       : streamed       ? batch.count + 1
                                        : round_up(batch.count, p->kernels->tile_tokens);
    list_inputs(job, p, batch, space->prepared);
    memset(sums, 0, sums_rows * GROUP_ROWS * sizeof *sums);
    if (!streamed) {
        multiply_in_chunks(p, matrix, is_packed, group, batch.count, space, sums);
        return;
    }
    if (batch.count > 1) {
        for (size_t i = 0; i < group.count; i++)
            stream_panel(p, matrix + (group.first + i * group.step) * shape->panel_bytes,
                         batch.count, space->prepared, sums + i * shape->panel_rows);
        return;
    }
    size_t together = job->spread ? group.count : 1, gap = group.step * shape->panel_bytes;
    for (size_t i = 0; i < group.count; i += together) {
        panel_streams streams = {matrix + group.first * shape->panel_bytes + i * gap, together, gap,
                                 job->run->cpu->streams_unaided};
        p->kernels->multiply_packed(streams, shape->blocks, space->prepared[0],
                                    sums + i * shape->panel_rows);
    }
}

/* Where one use's `row` of the matrix lies in a value that has the result's shape. */
static float *place_in(const matmul_job *job, const matrix_product *p, value_id value, size_t use,
                       size_t row) {
    size_t choices = job->task->matmul.choices, token = job->order ? use / choices : use;
    return (float *)row_of(job->run, value, token, 0) + (use - token * choices) * p->shape.rows +
           row;
}

/* Writes one use's sums for `count` rows of the matrix. */
static void finish_rows(const matmul_job *job, const matrix_product *p, size_t use,
                        size_t first_row, size_t count, const float *sums, const float *ups) {
    const cpu_run *run = job->run;
    const matmul_task *m = &job->task->matmul;
    float *out = place_in(job, p, p->result, use, first_row);
    count = MIN(count, p->shape.rows - first_row);
    if (m->glu)
        run->cpu->kernels->glu(sums, ups, m->glu->activation, count, out);
    else if (m->addend != NO_VALUE)
        run->cpu->kernels->add(sums, place_in(job, p, m->addend, use, first_row), count, out);
    else
        memcpy(out, sums, count * sizeof *out);
}

static void multiply_item(const void *argument, size_t item, int thread) {
    const matmul_job *job = argument;
    const matmul_task *m = &job->task->matmul;
    use_batch batch = batch_at(job, item / job->total_groups);
    size_t index = item % job->total_groups, product = 0;
    while (index >= job->groups[product]) index -= job->groups[product++];
    const matrix_product *p = &m->products[product];
    panel_group group = group_at(job, product, index);

    float *sums = thread_sums(job->task, thread, 0), *ups = thread_sums(job->task, thread, 1);
    multiply_group(job, p, batch, group, thread, sums);
    if (m->glu) multiply_group(job, p + 1, batch, group, thread, ups);

    size_t rows = p->shape.panel_rows, together = job->spread ? 1 : group.count;
    for (size_t t = 0; t < batch.count; t++) {
        if (t + RESULTS_AHEAD < batch.count)
            fetch_floats(place_in(job, p, p->result, use_at(job, batch, t + RESULTS_AHEAD),
                                  group.first * rows),
                         together * rows);
        for (size_t i = 0; i < group.count; i += together) {
            size_t at = t * GROUP_ROWS + i * rows;
            finish_rows(job, p, use_at(job, batch, t), (group.first + i * group.step) * rows,
                        together * rows, sums + at, ups + at);
        }
    }
}

static void count_groups(matmul_job *job) {
    const matmul_task *m = &job->task->matmul;
    job->total_groups = 0;
    for (size_t i = 0; i < (m->glu ? 1 : m->product_count); i++)
        job->total_groups += job->groups[i] =
            ceil_div(m->products[i].shape.panels, job->group_panels);
}

static void read_ahead_batches(const matmul_job *job, value_id weight, size_t first, size_t count) {
    const expert_cache *cache = expert_cache_of(job->run, weight);
    for (size_t i = first; cache && i < MIN(first + count, job->batch_count); i++)
        expert_cache_read_ahead(cache, job->batches[i].matrix);
}

/* The same choice of experts goes on to their other matrices, so the disk can start on those. */
static void read_ahead_later_steps(const matmul_job *job, size_t wave) {
    const schedule *plan = job->run->plan;
    const schedule_step *step = plan->steps, *end = step + plan->step_count;
    while (step < end && &plan->graph->nodes[step->first_node] <= job->task->nodes) step++;
    for (end = step + MIN(end - step, LATER_STEPS); step < end; step++) {
        const graph_node *nodes = &plan->graph->nodes[step->first_node];
        for (size_t i = 0; i < step->offer.node_count; i++)
            if (nodes[i].op == OP_EXPERT_MATMUL &&
                nodes[i].operands[2] == job->task->matmul.expert_ids)
                read_ahead_batches(job, nodes[i].operands[0], 0, wave);
    }
}

static void multiply_in_waves(const matmul_job *job) {
    const matmul_task *m = &job->task->matmul;
    const matrix_product *end = m->products + m->product_count;
    size_t bytes = 0;
    for (const matrix_product *p = m->products; p < end; p++) {
        expert_cache *cache = expert_cache_of(job->run, p->weight);
        bytes += p->shape.rows * p->shape.file_row_bytes;
        if (cache) expert_cache_begin_step(cache);
        for (size_t i = 0; cache && i < job->batch_count; i++)
            expert_cache_count(cache, job->batches[i].matrix, job->batches[i].count);
    }
    size_t wave = ceil_div(WAVE_BYTES, MAX(bytes, 1));
    for (size_t first = 0, asked = 0; first < job->batch_count; first += wave) {
        for (; asked < MIN(first + 2 * wave, job->batch_count); asked++)
            for (const matrix_product *p = m->products; p < end; p++)
                read_ahead_batches(job, p->weight, asked, 1);
        if (first + wave >= job->batch_count) read_ahead_later_steps(job, wave);
        matmul_job part = *job;
        part.batches += first;
        part.batch_count = MIN(wave, job->batch_count - first);
        for (size_t i = 0; i < part.batch_count; i++)
            for (const matrix_product *p = m->products; p < end; p++) {
                expert_cache *cache = expert_cache_of(job->run, p->weight);
                if (cache) expert_cache_admit(cache, part.batches[i].matrix, job->run->cpu->pool);
            }
        pool_run(job->run->cpu->pool, part.batch_count * part.total_groups, multiply_item, &part);
    }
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

    const cpu_kernels *kernels = run->cpu->kernels;
    bool one_token_each = job.uses == job.batch_count;
    job.spread = one_token_each && kernels->streams > 1;
    job.group_panels = job.spread ? kernels->streams : GROUP_ROWS / kernels->panel_rows;
    if (one_token_each && !job.spread)
        job.group_panels =
            MIN(job.group_panels, ceil_div(MOST_STREAMED_BYTES, m->products[0].shape.panel_bytes));
    count_groups(&job);
    while (job.group_panels > 1 &&
           job.batch_count * job.total_groups < ITEMS_PER_THREAD * (size_t)run->cpu->base.threads) {
        job.group_panels /= 2;
        count_groups(&job);
    }
    if (job.batches && expert_cache_of(run, m->products[0].weight))
        multiply_in_waves(&job);
    else
        pool_run(run->cpu->pool, job.batch_count * job.total_groups, multiply_item, &job);
}
