/* How a step's products are cut into blocks. */
#include "backend/gpu/products.h"

/* Where kernels overlap, a matvec leaves half of each processor to the next one, which prefetches
 * about this much for it while it waits. */
enum { PREFETCHED_BYTES = 96 * 1024 };

_Static_assert(FEW_ROWS <= MAX_TEAM * TOKEN_GROUP, "one block takes all of a few tokens");

/* Gives each product its blocks of `rows` rows, and returns how many there are. A gated pair shares
 * its blocks. */
static size_t deal_blocks(const product_step *step, product_arguments *a, size_t rows) {
    size_t blocks = 0;
    for (size_t i = 0; i < MAX_PRODUCTS; i++) {
        if (i < (step->glu ? 1 : step->count)) blocks += ceil_div(a->products[i].rows, rows);
        a->products[i].end_block = (uint32_t)blocks;
    }
    return blocks;
}

static size_t matvec_threads(const gpu_traits *traits, bool is_one) {
    if (!is_one) return MATVEC_FEW_THREADS;
    size_t threads = traits->overlaps ? MATVEC_ONE_THREADS / 2 : MATVEC_ONE_THREADS;
    if (traits->lists_phases) threads = PHASE_THREADS;
    if (traits->tier == TIER_PLAIN) threads = MIN(threads, MATVEC_PLAIN_THREADS);
    return traits->has_waves_of_64 ? MIN(threads, WAVE64_THREADS) : threads;
}

/* There are only as many blocks as run at once, since each has a cost of its own. */
void gpu_add_matvec(launch_list *list, const product_step *step, listed_launch made) {
    const gpu_traits *traits = list->query.traits;
    product_arguments *a = &made.launch.arguments.product;
    bool is_one = step->kernel == KERNEL_MATVEC_ONE;
    size_t tokens = is_one ? 1 : TOKEN_GROUP, team = is_one ? 1 : MAX_TEAM,
           sides = step->glu ? 2 : 1;
    size_t threads = matvec_threads(traits, is_one), group_panels = is_one ? 1 : FEW_PANELS;
    size_t at_once = traits->processors * (is_one || traits->overlaps ? 1 : 2);
    if (step->choices && traits->overlaps) at_once *= 2; /* an expert is not known any sooner */
    size_t most_blocks = MAX(step->choices ? at_once / a->choices : at_once, step->count);

    size_t fixed_bytes = (is_one ? step->stages * RECORD_BYTES : 0) + WARP * sizeof(float);
    size_t partial_bytes = tokens * group_panels * PANEL_ROWS * sizeof(float);
    size_t most_groups = ((MAX_SHARED_BYTES - fixed_bytes) / partial_bytes - threads / WARP) / team;
    size_t more = MAX(group_panels / sides, 1), panels = more;
    while (deal_blocks(step, a, panels * PANEL_ROWS) > most_blocks &&
           (panels + more) * sides <= most_groups * group_panels)
        panels += more;

    size_t groups = panels * sides / group_panels;
    a->panels = (uint32_t)panels;
    a->batches = (uint32_t)MAX(ceil_div(2 * step->stages * group_panels, ONE_PANEL_ITEMS), 1);
    a->run = (uint32_t)ceil_div(groups * a->batches, threads / WARP);
    size_t warps = round_up(ceil_div(groups * a->batches, a->run), team);
    /* F32 has no panels to prefetch. */
    if (traits->overlaps && gpu_value(&list->query, step->products->weight)->type != TYPE_F32 &&
        gpu_value(&list->query, step->products[step->count - 1].weight)->type != TYPE_F32) {
        size_t batch_bytes = group_panels * PANEL_ROWS * a->products->row_bytes / a->batches;
        a->lookahead = (uint32_t)MIN(ceil_div(PREFETCHED_BYTES, warps * batch_bytes), a->run);
        made.key.constants[CONSTANT_PREFETCHES] = true;
    }
    made.launch.shared_bytes = (uint32_t)(fixed_bytes + (groups * team + warps) * partial_bytes);
    size_t useful = MAX(warps * WARP, is_one ? round_up(ceil_div(step->cols, 8), WARP) : 0);
    gpu_add_launch(list, made, a->products[MAX_PRODUCTS - 1].end_block,
                   step->choices ? product_items(step) : 1, 1, MIN(threads, useful));
}

/* The batches in a task with which the busiest warp has least to do, and the tasks still fit. */
static size_t choose_batches(size_t panels, size_t row_batches, size_t warps, size_t most_tasks) {
    size_t best = row_batches, least_rounds = SIZE_MAX;
    for (size_t batches = 1; batches <= row_batches; batches++) {
        size_t tasks = panels * ceil_div(row_batches, batches);
        size_t rounds = ceil_div(tasks, warps) * batches;
        if (tasks <= most_tasks && rounds <= least_rounds) best = batches, least_rounds = rounds;
    }
    return best;
}

void gpu_add_tasks(launch_list *list, const product_step *step, listed_launch made) {
    enum { FEW_BLOCKS = 4 }; /* of tasks_few.cu, for each processor */
    product_arguments *a = &made.launch.arguments.product;
    bool is_one = step->kernel == KERNEL_MATVEC_ONE;
    made.key.id = is_one ? KERNEL_TASKS_ONE : KERNEL_TASKS_FEW;
    size_t tokens = is_one ? 1 : TASK_TOKENS, sides = step->glu ? 2 : 1;
    size_t threads = matvec_threads(list->query.traits, is_one);
    size_t at_once = list->query.traits->processors * (is_one ? 1 : FEW_BLOCKS);
    size_t most_blocks = MAX(step->choices ? at_once / a->choices : at_once, step->count);

    size_t fixed_bytes = (is_one ? step->stages * RECORD_BYTES : 0) + WARP * sizeof(float);
    size_t task_bytes = tokens * PANEL_ROWS * sizeof(float), panels = 1;
    size_t most_tasks = MIN((MAX_SHARED_BYTES - fixed_bytes) / task_bytes, MAX_TASKS);
    while (deal_blocks(step, a, panels * PANEL_ROWS) > most_blocks &&
           (panels + 1) * sides <= most_tasks)
        panels++;

    size_t row_batches = MAX(ceil_div(2 * step->stages, ONE_PANEL_ITEMS), 1);
    size_t batches = choose_batches(panels * sides, row_batches, threads / WARP, most_tasks);
    size_t slices = ceil_div(row_batches, batches), tasks = panels * sides * slices;
    a->panels = (uint32_t)panels;
    a->batches = (uint32_t)batches;
    a->slices = (uint32_t)slices;
    a->slices_reciprocal = (uint32_t)ceil_div((size_t)1 << RECIPROCAL_BITS, slices);
    made.launch.shared_bytes = (uint32_t)(fixed_bytes + tasks * task_bytes);
    size_t useful = MAX(tasks * WARP, is_one ? round_up(ceil_div(step->cols, 8), WARP) : 0);
    gpu_add_launch(list, made, a->products[MAX_PRODUCTS - 1].end_block,
                   step->choices ? product_items(step) : ceil_div(step->tokens, tokens), 1,
                   MIN(threads, useful));
}

/* Four fit only beside matrix instructions, and the narrower records. */
static size_t choose_fragments(const gpu_traits *traits, const product_step *step, size_t tokens) {
    bool four_fit = traits->tier == TIER_MATRIX &&
                    (step->format == STAGED_BYTES || step->format == STAGED_BF16);
    return tokens <= 32 ? 1 : tokens <= 64 || !four_fit ? 2 : 4;
}

void gpu_add_tiles(launch_list *list, const product_step *step, listed_launch made) {
    size_t blocks =
        deal_blocks(step, &made.launch.arguments.product, step->glu ? TILE_ROWS / 2 : TILE_ROWS);
    size_t items = product_items(step), share = ceil_div(items, step->matrices);
    size_t fragments = choose_fragments(list->query.traits, step, share), tokens = 32 * fragments;
    size_t weight_record = step->format == STAGED_BYTES_BY_HALF ? WIDE_RECORD_BYTES : RECORD_BYTES;
    made.key.constants[CONSTANT_FRAGMENTS] = (uint32_t)fragments;
    made.launch.shared_bytes =
        (uint32_t)(2 * (TILE_ROWS * weight_record + tokens * staged_record_bytes(step->format)));
    gpu_add_launch(list, made, ceil_div(MIN(2 * share, items), tokens), blocks, step->matrices,
                   TILE_THREADS);
}

size_t gpu_partial_bytes(const gpu_traits *traits, const product_step *step) {
    size_t threads = traits->processors * MAX_WARPGROUPS * WARPGROUP;
    bool splits = step->kernel == KERNEL_TILES_WGMMA && step->has_long_blocks &&
                  step->stages / 2 >= (size_t)2 * WGMMA_SPLIT_ROUNDS &&
                  threads / WARP <= MAX_TICKETS;
    return splits ? 2 * threads * WGMMA_SUM_BYTES : 0;
}

/* Returns about how many rounds the busiest processor takes. */
static size_t deal_wgmma(const launch_list *list, const product_step *step, product_arguments *a,
                         size_t warpgroups, size_t *blocks) {
    const gpu_traits *traits = list->query.traits;
    size_t tiles = deal_blocks(step, a, warpgroups * WARPGROUP_ROWS / (step->glu ? 2 : 1)) *
                   ceil_div(step->tokens, WGMMA_TOKENS);
    size_t rounds = step->stages / 2, unsplit = ceil_div(tiles, traits->processors) * rounds;
    bool splits = gpu_partial_bytes(traits, step);
    *blocks =
        MIN(splits ? ceil_div(tiles * rounds, WGMMA_SPLIT_ROUNDS) : tiles, traits->processors);
    return splits ? MIN(unsplit, ceil_div(tiles * rounds, MAX(*blocks, 1)) + WGMMA_SPLIT_ROUNDS)
                  : unsplit;
}

/* A lone warpgroup cannot decode while it multiplies, so it takes nearly as long as two. */
void gpu_add_wgmma(launch_list *list, const product_step *step, listed_launch made) {
    product_arguments *a = &made.launch.arguments.product;
    size_t best = 0, least_time = SIZE_MAX, blocks;
    for (size_t warpgroups = 1; warpgroups <= MAX_WARPGROUPS; warpgroups++) {
        size_t time = deal_wgmma(list, step, a, warpgroups, &blocks) * MAX(4 * warpgroups, 7);
        if (time <= least_time) best = warpgroups, least_time = time;
    }
    deal_wgmma(list, step, a, best, &blocks);
    made.launch.shared_bytes = WGMMA_SHARED_BYTES;
    gpu_add_launch(list, made, blocks, 1, 1, best * WARPGROUP);
}
