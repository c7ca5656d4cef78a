/* Finds the pattern  [rms_norm]  matmul...  [glu | add]  and lays out its scratch. */
#include "backend/cpu/matmul.h"

static bool is_private(const graph *g, value_id value, size_t readers) {
    return value_is_private(&g->values[value], readers);
}

static bool add_product(const task_query *query, const graph_node *node, matmul_task *m) {
    if (node->op != OP_MATMUL && node->op != OP_EXPERT_MATMUL) return false;
    value_id ids = node->op == OP_EXPERT_MATMUL ? node->operands[2] : NO_VALUE;
    const graph_value *weight = &query->graph->values[node->operands[0]];
    const matmul_kernels *kernels = matmul_kernels_for(query->cpu->kernels, weight->type);
    if (!kernels) return false;
    if (m->product_count == 0) {
        m->x = node->operands[1];
        m->expert_ids = ids;
    } else {
        const graph_value *first = &query->graph->values[m->products[0].weight];
        if (node->operands[1] != m->x || ids != m->expert_ids || weight->cols != first->cols ||
            weight->matrices != first->matrices)
            return false;
    }
    m->products[m->product_count++] = (matrix_product){
        .weight = node->operands[0],
        .result = node->result,
        .kernels = kernels,
        .sizes = kernels->block_sizes(),
        .shape = packed_shape_of(weight->type, weight->rows.fixed, weight->cols,
                                 query->cpu->kernels->panel_rows),
    };
    return true;
}

static bool can_finish_with(const graph *g, const graph_node *node, matmul_task *m) {
    value_id first = m->products[0].result, a = node->operands[0], b = node->operands[1];
    if (!is_private(g, first, 1)) return false;
    if (node->op == OP_GLU)
        return m->product_count == 2 && a == first && b == m->products[1].result &&
               is_private(g, b, 1);
    if (node->op != OP_ADD || m->product_count != 1 || (a != first && b != first)) return false;
    /* A product of one row may be the operand that is repeated. */
    if (value_is_one_row(&g->values[first]) && !value_is_one_row(&g->values[node->result]))
        return false;
    m->addend = a == first ? b : a;
    return true;
}

static bool is_read_before_finish(const graph *g, const cpu_task *task, value_id value) {
    for (const graph_node *node = task->nodes; node < task->matmul.finish; node++)
        for (int i = 0; i < node->operand_count; i++)
            if (g->values[node->operands[i]].root == g->values[value].root) return true;
    return false;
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
    const graph *g = query->graph;
    matmul_task *m = &task->matmul;
    const graph_node *node = task->nodes, *end = node + query->node_limit;
    if (node->op == OP_RMS_NORM) m->norm = node++;
    while (node < end && m->product_count < MAX_PRODUCTS && add_product(query, node, m)) node++;
    if (m->product_count == 0) return;
    if (m->norm) {
        if (m->x != m->norm->result || !is_private(g, m->x, m->product_count) ||
            g->values[m->norm->operands[1]].cols != g->values[m->x].cols ||
            m->products[0].shape.cols != g->values[m->x].cols)
            return;
        m->x = m->norm->operands[0];
        task->offer.hidden_results = 1;
    }
    if (node < end && can_finish_with(g, node, m)) {
        m->finish = node++;
        task->offer.hidden_results |= ((1u << m->product_count) - 1) << (m->norm != NULL);
        if (m->finish->op == OP_ADD && !value_is_one_row(&g->values[m->addend]) &&
            !is_read_before_finish(g, task, m->addend))
            task->offer.overwritable = m->addend;
    }
    task->offer.node_count = (size_t)(node - task->nodes);
    lay_out_scratch(query, task);
}
