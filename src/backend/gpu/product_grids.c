/* How a step's products are cut into blocks. */
#include "backend/gpu/products.h"

/* Blocks of matvec_few.cu for each processor. */
enum { FEW_BLOCKS = 4 };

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

/* Each block of matvec_one.cu stages x for itself, so there are only as many as run at once. */
void gpu_add_matvec(launch_list *list, const product_step *step, listed_launch made) {
    product_arguments *a = &made.launch.arguments.product;
    bool is_one = step->kernel == KERNEL_MATVEC_ONE;
    size_t tokens = is_one ? 1 : FEW_TOKENS, sides = step->glu ? 2 : 1;
    size_t threads = is_one ? MATVEC_ONE_THREADS : MATVEC_FEW_THREADS;
    if (list->query.traits->tier == TIER_PLAIN) threads = MIN(threads, MATVEC_PLAIN_THREADS);
    if (list->query.traits->has_waves_of_64) threads = MIN(threads, WAVE64_THREADS);
    size_t groups = step->choices ? product_items(step) : ceil_div(step->tokens, tokens);
    size_t at_once = list->query.traits->processors * (is_one ? 1 : FEW_BLOCKS);
    size_t most_blocks = MAX(step->choices ? at_once / a->choices : at_once, step->count);

    size_t fixed_bytes = (is_one ? step->stages * RECORD_BYTES : 0) + WARP * sizeof(float);
    size_t task_bytes = tokens * PANEL_ROWS * sizeof(float);
    size_t most_tasks = MIN((MAX_SHARED_BYTES - fixed_bytes) / task_bytes, MAX_TASKS);
    size_t panels = 1;
    while (deal_blocks(step, a, panels * PANEL_ROWS) > most_blocks &&
           (panels + 1) * sides <= most_tasks)
        panels++;

    size_t row_batches = MAX(ceil_div(2 * step->stages, BATCH_ITEMS), 1);
    size_t batches = choose_batches(panels * sides, row_batches, threads / WARP, most_tasks);
    size_t slices = ceil_div(row_batches, batches), tasks = panels * sides * slices;
    a->panels = (uint32_t)panels;
    a->batches = (uint32_t)batches;
    a->slices = (uint32_t)slices;
    a->slices_reciprocal = (uint32_t)ceil_div((size_t)1 << RECIPROCAL_BITS, slices);
    made.launch.shared_bytes = (uint32_t)(fixed_bytes + tasks * task_bytes);
    size_t useful = MAX(tasks * WARP, is_one ? round_up(ceil_div(step->cols, 8), WARP) : 0);
    gpu_add_launch(list, made, a->products[MAX_PRODUCTS - 1].end_block, groups, 1,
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
