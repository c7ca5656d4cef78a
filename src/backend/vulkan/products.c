/* The steps that read a weight's rows: products, products by experts, and gathers. */
#include "backend/vulkan/products.h"

#include <stdio.h>

#include "backend/vulkan/step.h"

/* Up to here, reading the weights costs more than the sums, and a product needs no tiles. */
enum { FEW_TOKENS = 8, FEW_ROUNDED_TOKENS = 16, FEW_FOR_EACH_EXPERT = 4 };
enum { VECTOR_ITEMS = 4 };

/* For one token and fewer weights than this, rounding x in each workgroup costs less than a
 * dispatch of its own. */
#define MANY_WEIGHTS ((size_t)32 << 20)

/* Of reading and decoding one weight, in arithmetic operations. */
#define WEIGHT_WORK 32.0

typedef struct {
    const graph_node *product, *gates; /* `gates` is the first product of a pair, or NULL */
    fused_nodes fused;
    value_id result;
    value_id other; /* of the operation that follows */
    const graph_value *weight;
    row_layout layout;
    struct weight_arguments arguments;
    shader_id shader;
    bool rounds_first; /* x goes through round.comp */
} product_job;

static bool is_vector(const product_job *job) {
    return job->shader == SHADER_MATVEC || job->shader == SHADER_MATVEC_DOT;
}

static bool has_same_type(const void *query, const product_match *so_far,
                          const graph_value *weight) {
    return !so_far->count || weight->type == query_value(query, so_far->products->weight)->type;
}

static void find_followers(const step_query *query, product_job *job) {
    product_limits limits = {.max_products = is_vector(job) ? 2 : 1,
                             .addend_after_experts = true,
                             .only_gated_pairs = true,
                             .earlier_gate = true,
                             .takes_weight = has_same_type,
                             .context = query};
    fusion_window window = query_window(query);
    product_match match = match_products(window, &limits);
    if (match.glu && match.glu->activation >= FUSED_ACTIVATIONS) {
        window.node_limit = match.fused.node_count - 1;
        match = match_products(window, &limits);
    }
    job->fused = match.fused;
    job->result = match.products->result;
    if (match.count == 2) job->gates = job->product++;
    job->other = match.glu ? match.gate : match.products->addend;
    if (match.glu)
        job->arguments.follower = glu_mode(match.glu);
    else if (job->other != NO_VALUE)
        job->arguments.follower = MAP_ADD;
}

static shader_id shader_for(const step_query *query, const product_job *job) {
    size_t tokens = value_rows(query_value(query, job->product->result), query->bounds);
    size_t choices = job->arguments.choices;
    kernel_variant variant = job->layout.type->decode ? query->vk->variant : VARIANT_FLOAT;
    if (tokens <= (variant == VARIANT_FLOAT ? FEW_TOKENS : FEW_ROUNDED_TOKENS) ||
        (choices && tokens * choices <= FEW_FOR_EACH_EXPERT * job->weight->matrices))
        return variant == VARIANT_FLOAT ? SHADER_MATVEC : SHADER_MATVEC_DOT;
    return variant == VARIANT_FLOAT ? SHADER_MATMUL
           : variant == VARIANT_DOT ? SHADER_MATMUL_DOT
                                    : SHADER_MATMUL_MATRIX;
}

static product_job job_of(const step_query *query) {
    const graph_node *node = query->nodes;
    const graph_value *weight = query_value(query, node->operands[0]);
    row_layout layout = row_layout_of(weight->type, weight->cols);
    product_job job = {.product = node,
                       .fused = {.node_count = 1},
                       .result = node->result,
                       .other = NO_VALUE,
                       .weight = weight,
                       .layout = layout,
                       .arguments = {.rows = (uint32_t)weight->rows.fixed,
                                     .cols = (uint32_t)weight->cols,
                                     .matrices = (uint32_t)weight->matrices,
                                     .high_at = (uint32_t)layout.high_at / 4,
                                     .scales_at = (uint32_t)layout.scales_at / 4,
                                     .factors_at = (uint32_t)layout.factors_at / 4,
                                     .follower = MAP_COPY},
                       .shader = SHADER_GATHER};
    if (!op_is_product(node->op)) return job;
    job.arguments.parts = (uint32_t)(query_value(query, node->operands[1])->cols / weight->cols);
    if (node->op == OP_EXPERT_MATMUL)
        job.arguments.choices = (uint32_t)query_value(query, node->operands[2])->cols;
    job.shader = shader_for(query, &job);
    size_t tokens = value_rows(query_value(query, node->result), query->bounds);
    find_followers(query, &job);
    size_t weights = weight->rows.fixed * weight->cols * MAX(job.arguments.choices, 1);
    job.rounds_first = job.shader != SHADER_MATVEC && job.shader != SHADER_MATMUL &&
                       (tokens > 1 || weights * (job.gates ? 2 : 1) >= MANY_WEIGHTS);
    return job;
}

static bool is_tiled(const product_job *job) {
    return !is_vector(job) && job->shader != SHADER_GATHER;
}

/* Scratch holds a row of rounded x for each token, then a list for each expert. */
static size_t rounded_row_bytes(const product_job *job) {
    return job->rounds_first ? job->arguments.parts * job->layout.units * ROUNDED_WORDS * 4 : 0;
}

static size_t list_bytes(const product_job *job, size_t tokens) {
    return is_tiled(job) && job->arguments.choices ? (1 + tokens * job->arguments.choices) * 4 : 0;
}

/* Of one row of the result's weights, for one token. */
static double work_of_row(const product_job *job) {
    double each = is_tiled(job) ? 2 : WEIGHT_WORK * (job->gates ? 2 : 1);
    return each * (double)job->weight->cols * MAX(job->arguments.choices, 1);
}

static void describe_product(const step_query *query, step_shape *shape) {
    const graph_node *node = query->nodes;
    bool gathers =
        node->op == OP_GATHER && query_value(query, node->operands[0])->role == ROLE_WEIGHT;
    if (!gathers && !op_is_product(node->op)) return;
    product_job job = job_of(query);
    offer_fused(&shape->offer, job.fused);
    /* A dense product is cut between its weight's rows instead, which keeps its tiles full. */
    double work = job.arguments.choices ? work_of_row(&job) * job.arguments.rows : 0;
    choose_slices(query, rounded_row_bytes(&job), work, is_tiled(&job) ? TILE_SIZE : 1, shape);
    shape->offer.scratch_bytes = shape->slice_rows * rounded_row_bytes(&job) +
                                 job.weight->matrices * list_bytes(&job, shape->slice_rows);
}

static dispatch start_dispatch(const dispatch_list *list, const product_job *job,
                               shader_id shader) {
    dispatch made = new_dispatch(list, shader);
    made.push.weight = job->arguments;
    return made;
}

static void bind_floats(dispatch_list *list, const product_job *job, dispatch *made) {
    bind_rows(list, made, SLOT_X, job->product->operands[1]);
    made->kernel.constants[CONSTANT_ALIGNED] =
        rows_are_aligned(made, SLOT_X) && job->weight->cols % UNIT_WEIGHTS == 0;
}

static void bind_x(dispatch_list *list, const product_job *job, dispatch *made) {
    size_t stride = rounded_row_bytes(job);
    if (!stride) {
        bind_floats(list, job, made);
        return;
    }
    region rounded = region_part(list->scratch, 0, list->rows * stride);
    dispatch rounding = start_dispatch(list, job, SHADER_ROUND);
    rounding.groups[0] = (uint32_t)ceil_div(job->arguments.parts * job->layout.units, THREADS);
    /* Neighbouring invocations read neighbouring tokens of a tile, and otherwise units. */
    size_t unit_words = is_tiled(job) ? list->rows * ROUNDED_WORDS : ROUNDED_WORDS;
    made->push.weight.unit_stride = rounding.push.weight.unit_stride = (uint32_t)unit_words;
    if (is_tiled(job)) stride = ROUNDED_WORDS * sizeof(uint32_t);
    bind_region(list, &rounding, SLOT_RESULT, rounded, stride);
    bind_floats(list, job, &rounding);
    add_dispatch(list, &rounding);
    bind_region(list, made, SLOT_X, rounded, stride);
}

static void bind_choices(dispatch_list *list, const product_job *job, dispatch *made) {
    size_t stride = list_bytes(job, list->rows);
    if (!stride) {
        bind_rows(list, made, SLOT_IDS, job->product->operands[2]);
        return;
    }
    region lists = region_part(list->scratch, list->rows * rounded_row_bytes(job),
                               job->weight->matrices * stride);
    dispatch routing = start_dispatch(list, job, SHADER_ROUTE);
    routing.groups[0] = job->arguments.matrices;
    routing.groups[1] = 1;
    bind_region(list, &routing, SLOT_RESULT, lists, stride);
    bind_rows(list, &routing, SLOT_IDS, job->product->operands[2]);
    add_dispatch(list, &routing);
    bind_region(list, made, SLOT_IDS, lists, stride);
}

void shape_vectors(const vulkan_device *vk, const row_layout *layout, bool alone, kernel_key *key) {
    bool reads_rounded = key->shader == SHADER_MATVEC_DOT && !key->constants[CONSTANT_BATCH];
    size_t rows = alone && !reads_rounded ? vk->shapes.vector_rows : vk->shapes.batch_rows;
    /* An invocation holds a unit of each row in registers. */
    key->constants[CONSTANT_TILE_ROWS] = (uint32_t)MIN(rows, MAX(64 / layout->low_bits, 2));
    key->constants[CONSTANT_TILE_ITEMS] = alone ? 1 : VECTOR_ITEMS;
    key->constants[CONSTANT_THREADS] = threads_for(vk, layout->units, vk->shapes.vector_threads);
}

void shape_tiles(const vulkan_device *vk, kernel_key *key) {
    uint32_t *constants = key->constants;
    constants[CONSTANT_TILE_ROWS] = constants[CONSTANT_TILE_ITEMS] = TILE_SIZE;
    constants[CONSTANT_THREADS] = 2 * constants[CONSTANT_TILE_ITEMS];
    if (key->shader != SHADER_MATMUL_MATRIX) return;
    constants[CONSTANT_BATCH] = constants[CONSTANT_THREADS] / vk->physical.subgroup_size;
    constants[CONSTANT_MATRIX_M] = vk->physical.matrix.m;
    constants[CONSTANT_MATRIX_N] = vk->physical.matrix.n;
    constants[CONSTANT_MATRIX_K] = vk->physical.matrix.k;
}

/* All but the weights, and the grid over them. */
static dispatch prepare_product(dispatch_list *list, const product_job *job) {
    dispatch made = start_dispatch(list, job, job->shader);
    size_t items = list->rows * MAX(job->arguments.choices, 1);
    bind_x(list, job, &made);
    if (job->arguments.choices) bind_choices(list, job, &made);
    if (job->other != NO_VALUE) bind_rows(list, &made, SLOT_OTHER, job->other);
    uint32_t *constants = made.kernel.constants;
    if (is_tiled(job)) {
        shape_tiles(list->vk, &made.kernel);
        /* A workgroup goes on to further tiles if its expert has more than twice its share. */
        if (job->arguments.choices) items = MIN(ceil_div(2 * items, job->weight->matrices), items);
    } else {
        constants[CONSTANT_MODE] = job->gates != NULL;
        constants[CONSTANT_BATCH] = job->shader == SHADER_MATVEC_DOT && !job->rounds_first;
        shape_vectors(list->vk, &job->layout, job->arguments.choices || items == 1, &made.kernel);
    }
    made.groups[is_tiled(job)] = (uint32_t)ceil_div(items, constants[CONSTANT_TILE_ITEMS]);
    snprintf(made.subject, sizeof made.subject, "%.6s %ux%u", job->layout.type->name,
             job->arguments.rows * (job->gates ? 2 : 1), job->arguments.cols);
    return made;
}

static size_t group_rows(const product_job *job, const dispatch *made) {
    return made->kernel.constants[CONSTANT_TILE_ROWS] / (job->gates ? 2 : 1);
}

/* Binds at most `rows` rows from `first`, and returns how many. */
static size_t bind_piece(dispatch_list *list, const product_job *job, dispatch *made, int slot,
                         const graph_node *node, size_t first, size_t rows) {
    region piece;
    size_t stride = job->layout.bytes;
    if (list->status == KEEL_OK)
        list->status = weight_piece(list->vk, list->plan->homes[node->operands[0]], stride, first,
                                    &piece, list->err);
    if (list->status != KEEL_OK) return rows;
    bind_region(list, made, slot, piece, stride);
    return MIN(rows, piece.size / stride);
}

static void bind_lattice(dispatch_list *list, const product_job *job, dispatch *made) {
    region table;
    if (list->status != KEEL_OK || !job->layout.type->scheme.lattice) return;
    list->status = lattice_table(list->vk, job->weight->type, &table, list->err);
    if (list->status == KEEL_OK) bind_region(list, made, SLOT_LATTICE, table, 0);
}

static void set_grid(const dispatch_list *list, const product_job *job, dispatch *made) {
    const struct weight_arguments *a = &made->push.weight;
    if (job->shader == SHADER_GATHER) {
        made->groups[0] = (uint32_t)ceil_div(job->layout.units, THREADS);
        made->groups[2] = (uint32_t)query_value(&list->query, job->product->operands[1])->cols;
        return;
    }
    size_t rows = a->choices ? a->rows : a->end - a->first;
    made->groups[!is_tiled(job)] = (uint32_t)ceil_div(rows, group_rows(job, made));
    if (is_tiled(job)) made->groups[2] = (a->end - 1) / a->rows - a->first / a->rows + 1;
    made->work = work_of_row(job) * (double)(rows * list->rows);
    /* A few tokens may already give every expert a tile. */
    made->has_fixed_work = is_tiled(job) && a->choices;
}

/* The most rows of the weight for one dispatch. */
static size_t piece_limit(const dispatch_list *list, const product_job *job, const dispatch *made) {
    if (job->shader == SHADER_GATHER || job->arguments.choices) return SIZE_MAX;
    double affordable = list->vk->policy.submit_work / (work_of_row(job) * (double)list->rows);
    size_t rows = group_rows(job, made);
    return MAX((size_t)MIN(affordable / (double)rows, MAX_GROUPS), 1) * rows;
}

static void list_product(dispatch_list *list) {
    product_job job = job_of(&list->query);
    dispatch made = job.shader == SHADER_GATHER ? start_dispatch(list, &job, SHADER_GATHER)
                                                : prepare_product(list, &job);
    if (job.shader == SHADER_GATHER) bind_rows(list, &made, SLOT_IDS, job.product->operands[1]);
    set_decoder_constants(&job.layout, &made.kernel);
    bind_lattice(list, &job, &made);
    bind_rows(list, &made, SLOT_RESULT, job.result);
    size_t total = job.weight->matrices * job.weight->rows.fixed,
           limit = piece_limit(list, &job, &made);
    for (size_t first = 0, rows; first < total && list->status == KEEL_OK; first += rows) {
        rows = bind_piece(list, &job, &made, SLOT_WEIGHTS, job.product, first,
                          MIN(limit, total - first));
        if (job.gates) rows = bind_piece(list, &job, &made, SLOT_GATES, job.gates, first, rows);
        made.push.weight.first = (uint32_t)first;
        made.push.weight.end = (uint32_t)(first + rows);
        set_grid(list, &job, &made);
        add_dispatch(list, &made);
    }
}

const kernel_family product_kernels = {describe_product, list_product};
