/* The pattern  [snake]  conv  [add]. An item is a block of rows times a group of panels. It copies
 * the rows that it needs, a few channels at a time, through the Snake and with their zero padding,
 * into a buffer that stays in the L2 cache while the panels pass. */
#include <string.h>

#include "backend/cpu/task.h"

enum { BLOCK_ROWS = 192, ITEMS_PER_THREAD = 4 };

typedef struct {
    float staged[(BLOCK_ROWS + MAX_CONV_REACH) * STAGED_STRIDE];
    float sums[BLOCK_ROWS * CONV_SUMS_STRIDE];
    /* For a weight that was not packed at load. Each tap's channels may straddle a block more. */
    float packed[(CONV_CHANNELS + FLOAT_BLOCK_COLS) * MAX_PANEL_ROWS];
} conv_workspace;

void describe_conv(const task_query *query, cpu_task *task) {
    const conv_match *c = &task->conv;
    task->conv = match_conv(task_window(query), &(conv_limits){.snake_before = true});
    if (!c->conv) return;
    offer_fused(&task->offer, c->fused);
    task->offer.overwritable = overwritable_addend(task_window(query), c->fused, c->addend);
    take_scratch(&task->thread_bytes, sizeof(conv_workspace));
    task->offer.scratch_bytes = task->thread_bytes * (size_t)query->cpu->base.threads;
}

typedef struct {
    const cpu_task *task;
    const cpu_run *run;
    const conv_settings *settings;
    packed_shape shape;
    size_t x_rows, groups; /* see conv_groups */
    size_t block_rows, item_panels, items_across;
} conv_job;

typedef struct {
    size_t first, count;
} span;

static void stage(const conv_job *job, span rows, span channels, float *staged) {
    const conv_match *c = &job->task->conv;
    const cpu_run *run = job->run;
    for (size_t i = 0; i < rows.count + conv_reach(job->settings); i++, staged += STAGED_STRIDE) {
        size_t row = rows.first + i - job->settings->padding; /* wraps round before the start */
        if (row >= job->x_rows) {
            memset(staged, 0, channels.count * sizeof *staged);
            continue;
        }
        const float *x = row_of(run, c->x, row, 0);
        if (!c->snake_before) {
            memcpy(staged, x + channels.first, channels.count * sizeof *staged);
            continue;
        }
        const float *frequency = row_of(run, c->snake_before->operands[1], 0, 0);
        const float *gain = row_of(run, c->snake_before->operands[2], 0, 0);
        run->cpu->kernels->signal->snake(x + channels.first, frequency + channels.first,
                                         gain + channels.first, channels.count, staged);
    }
}

static const float *packed_at(const packed_shape *shape, const uint8_t *matrix, size_t panel,
                              size_t col) {
    return (const float *)(matrix + panel * shape->panel_bytes) + col * shape->panel_rows;
}

/* One tap at a time, so that its weights stay in the L1 cache while the rows pass. */
static void convolve_panel(const conv_job *job, size_t panel, span channels, size_t rows,
                           conv_workspace *space, float *sums) {
    const packed_shape *shape = &job->shape;
    value_id weight = job->task->conv.conv->operands[0];
    stored_matrix stored = weight_matrix(job->run, weight, 0);
    const uint8_t *matrix = stored.data;
    bool is_packed = stored.is_packed;
    size_t taps = job->settings->taps, width = shape->cols / taps;
    for (size_t tap = 0; tap < taps; tap++) {
        size_t col = tap * width + channels.first;
        const float *weights, *next;
        if (is_packed) {
            weights = packed_at(shape, matrix, panel, col);
            next = tap + 1 < taps ? packed_at(shape, matrix, panel, col + width)
                                  : packed_at(shape, matrix, MIN(panel + 1, shape->panels - 1),
                                              channels.first);
        } else {
            size_t lead = col % shape->block_cols;
            pack_blocks(shape, matrix, panel, col / shape->block_cols,
                        ceil_div(lead + channels.count, shape->block_cols),
                        (uint8_t *)space->packed);
            weights = next = space->packed + lead * shape->panel_rows;
        }
        const float *staged = space->staged + tap * job->settings->dilation * STAGED_STRIDE;
        job->run->cpu->kernels->signal->convolve(weights, staged, rows, channels.count,
                                                 tap || channels.first, next, sums);
    }
}

/* Writes some of one group's sums, which may belong to several rows of the result. */
static void finish_group(const conv_job *job, size_t group, span outputs, float *sums) {
    const conv_match *c = &job->task->conv;
    const cpu_run *run = job->run;
    const float *bias = row_of(run, c->conv->operands[2], 0, 0);
    size_t width = run_value(run, c->sum)->cols, phases = job->settings->phases;
    for (size_t done = 0, count; done < outputs.count; done += count) {
        size_t phase = (outputs.first + done) / width, col = (outputs.first + done) % width;
        size_t row = group * phases + phase - job->settings->skip;
        count = MIN(outputs.count - done, width - col);
        if (row >= job->x_rows * phases) continue;
        float *out = (float *)row_of(run, c->sum, row, 0) + col, *own = sums + done;
        run->cpu->kernels->add(own, bias + col, count, c->addend == NO_VALUE ? out : own);
        if (c->addend != NO_VALUE)
            run->cpu->kernels->add(own, (float *)row_of(run, c->addend, row, 0) + col, count, out);
    }
}

static void run_item(const void *argument, size_t item, int thread) {
    const conv_job *job = argument;
    conv_workspace *space = (conv_workspace *)thread_scratch(job->task, thread);
    size_t first_group = item / job->items_across * job->block_rows;
    size_t groups = MIN(job->block_rows, job->groups - first_group);
    span rows = {first_group, round_up(groups, job->run->cpu->kernels->signal->conv_tile)};
    size_t first_panel = item % job->items_across * job->item_panels;
    size_t panels = MIN(job->item_panels, job->shape.panels - first_panel);
    size_t panel_rows = job->shape.panel_rows, width = job->shape.cols / job->settings->taps;

    for (size_t first = 0; first < width; first += CONV_CHANNELS) {
        span channels = {first, MIN(width - first, CONV_CHANNELS)};
        stage(job, rows, channels, space->staged);
        for (size_t i = 0; i < panels; i++)
            convolve_panel(job, first_panel + i, channels, rows.count, space,
                           space->sums + i * panel_rows);
    }
    span outputs = {first_panel * panel_rows, panels * panel_rows};
    outputs.count = MIN(outputs.count, job->shape.rows - outputs.first);
    for (size_t i = 0; i < groups; i++)
        finish_group(job, first_group + i, outputs, space->sums + i * CONV_SUMS_STRIDE);
}

void run_conv(const cpu_task *task, const cpu_run *run) {
    const conv_match *c = &task->conv;
    const cpu_kernels *kernels = run->cpu->kernels;
    const graph_value *weight = run_value(run, c->conv->operands[0]);
    conv_job job = {
        .task = task,
        .run = run,
        .settings = &c->conv->conv,
        .shape = packed_shape_of(TYPE_F32, weight->rows.fixed, weight->cols, kernels->panel_rows),
        .x_rows = value_rows(run_value(run, c->x), run->sizes),
        .item_panels = CONV_OUTPUTS / kernels->panel_rows};
    job.groups = conv_groups(job.settings, job.x_rows);
    if (!job.groups) return;
    job.block_rows = round_up(ceil_div(job.groups, ceil_div(job.groups, BLOCK_ROWS)),
                              kernels->signal->conv_tile);
    size_t blocks = ceil_div(job.groups, job.block_rows);
    while (job.item_panels > 1 && blocks * ceil_div(job.shape.panels, job.item_panels) <
                                      ITEMS_PER_THREAD * (size_t)run->cpu->base.threads)
        job.item_panels /= 2;
    job.items_across = ceil_div(job.shape.panels, job.item_panels);
    pool_run(run->cpu->pool, blocks * job.items_across, run_item, &job);
}
