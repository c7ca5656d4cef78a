/* Which products make one task, and the layout of its scratch. */
#include "backend/cpu/matmul.h"

static bool has_kernels(const void *kernels, const product_match *so_far,
                        const graph_value *weight) {
    (void)so_far;
    return matmul_kernels_for(kernels, weight->type) != NULL;
}

static matrix_product product_of(const task_query *query, const fused_product *fused) {
    const graph_value *weight = &query->graph->values[fused->weight];
    const matmul_kernels *kernels = matmul_kernels_for(query->cpu->kernels, weight->type);
    return (matrix_product){
        .weight = fused->weight,
        .result = fused->result,
        .kernels = kernels,
        .sizes = kernels->block_sizes(),
        .shape = packed_shape_of(weight->type, weight->rows.fixed, weight->cols,
                                 query->cpu->kernels->panel_rows),
    };
}

static void lay_out_scratch(const task_query *query, cpu_task *task) {
    matmul_task *m = &task->matmul;
    const graph_value *values = query->graph->values, *x = &values[m->x];
    size_t tokens = value_rows(x, query->bounds), cols = m->products[0].shape.cols;
    m->choices = m->expert_ids == NO_VALUE ? 1 : values[m->expert_ids].cols;
    m->inputs_per_token = x->cols / cols;

    size_t uses = tokens * m->choices;
    m->sums_bytes = (MIN(uses, BATCH_TOKENS) + MAX_TILE_TOKENS) * GROUP_ROWS * sizeof(float);
    take_scratch(&task->thread_bytes, sizeof(matmul_workspace) + 2 * m->sums_bytes +
                                          (m->norm ? cols * sizeof(float) : 0));
    size_t *total = &task->offer.scratch_bytes;
    *total = task->thread_bytes * (size_t)query->cpu->base.threads;

    for (size_t i = 0; i < m->product_count; i++) {
        matrix_product *product = &m->products[i], *twin = m->products;
        while (twin->kernels != product->kernels) twin++;
        /* An odd number of cache lines keeps the tokens of a tile in different cache sets. */
        product->prepared_stride =
            round_up(product->shape.blocks * product->sizes.prepared, 64) | 64;
        product->prepares = twin == product;
        product->prepared_at =
            product->prepares
                ? take_scratch(total, tokens * m->inputs_per_token * product->prepared_stride)
                : twin->prepared_at;
    }
    if (m->expert_ids == NO_VALUE) return;
    size_t experts = values[m->products[0].weight].matrices;
    m->order_at = take_scratch(total, uses * sizeof(uint32_t));
    m->expert_ends_at = take_scratch(total, experts * sizeof(uint32_t));
    m->batches_at = take_scratch(total, (uses / BATCH_TOKENS + experts) * sizeof(use_batch));
}

void describe_matmul(const task_query *query, cpu_task *task) {
    product_limits limits = {.max_products = MAX_PRODUCTS,
                             .norm = true,
                             .norm_before_experts = true,
                             .addend_after_experts = true,
                             .gated_pair_of_two_types = true,
                             .takes_weight = has_kernels,
                             .context = query->cpu->kernels};
    product_match match = match_products(task_window(query), &limits);
    if (!match.count) return;
    matmul_task *m = &task->matmul;
    *m = (matmul_task){.norm = match.norm,
                       .glu = match.glu,
                       .x = match.x,
                       .expert_ids = match.ids,
                       .addend = match.products->addend,
                       .product_count = match.count};
    for (size_t i = 0; i < match.count; i++) m->products[i] = product_of(query, &match.products[i]);
    offer_fused(&task->offer, match.fused);
    task->offer.overwritable = overwritable_addend(task_window(query), match.fused, m->addend);
    lay_out_scratch(query, task);
}
