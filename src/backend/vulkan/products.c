/* The steps that read a weight's rows: products, products by experts, and gathers. */
#include "backend/vulkan/step.h"
#include "backend/vulkan/weights.h"

/* Up to here, reading the weights costs more than the sums, and matvec.comp is the faster. */
enum { FEW_TOKENS = 8, FEW_FOR_EACH_EXPERT = 4 };
enum { VECTOR_ITEMS = 4, MAX_PIECE_ROWS = 65535 * VECTOR_ROWS };

/* Of reading and decoding one weight, in arithmetic operations. */
#define WEIGHT_WORK 32.0

typedef struct {
    const graph_node *product, *gates; /* `gates` is the first product of a pair, or NULL */
    size_t node_count;
    value_id other; /* of the operation that follows */
    const graph_value *weight;
    row_layout layout;
    struct weight_arguments arguments;
    shader_id shader;
} product_job;

static bool is_product(const graph_node *node) {
    return node->op == OP_MATMUL || node->op == OP_EXPERT_MATMUL;
}

/* Two products of the same x, by weights of one type and shape, that only a GLU reads. */
static bool starts_pair(const step_query *query) {
    if (!feeds_only(query, 0, 2, OP_GLU, 0) || !feeds_only(query, 1, 2, OP_GLU, 1)) return false;
    const graph_node *gates = query->nodes, *ups = gates + 1;
    if (ups->op != gates->op) return false;
    for (int i = 1; i < gates->operand_count; i++)
        if (gates->operands[i] != ups->operands[i]) return false;
    const graph_value *a = query_value(query, gates->operands[0]),
                      *b = query_value(query, ups->operands[0]);
    return a->type == b->type && a->cols == b->cols && a->matrices == b->matrices;
}

static void find_followers(const step_query *query, product_job *job) {
    if (job->shader == SHADER_MATVEC && starts_pair(query)) {
        job->gates = job->product++;
        job->node_count = 3;
        job->arguments.follower = glu_mode(&query->nodes[2]);
    } else if (feeds_only(query, 0, 1, OP_GLU, 1)) {
        job->other = query->nodes[1].operands[0];
        job->arguments.follower = glu_mode(&query->nodes[1]);
    } else if ((job->other = addend_after(query, 0)) != NO_VALUE) {
        job->arguments.follower = MAP_ADD;
    }
    if (job->other != NO_VALUE) job->node_count = 2;
}

static shader_id shader_for(const step_query *query, const product_job *job) {
    size_t tokens = value_rows(query_value(query, job->product->result), query->bounds);
    size_t choices = job->arguments.choices;
    if (tokens <= FEW_TOKENS ||
        (choices && tokens * choices <= FEW_FOR_EACH_EXPERT * job->weight->matrices))
        return SHADER_MATVEC;
    const vulkan_device *vk = query->vk;
    const type_info *type = job->layout.type;
    if (!type->decode || vk->variant == VARIANT_FLOAT) return SHADER_MATMUL;
    bool fits = vk->physical.matrix.k <= (uint32_t)type->scheme.group_weights;
    return vk->variant == VARIANT_MATRIX && fits ? SHADER_MATMUL_MATRIX : SHADER_MATMUL_DOT;
}

static product_job job_of(const step_query *query) {
    const graph_node *node = query->nodes;
    const graph_value *weight = query_value(query, node->operands[0]);
    row_layout layout = row_layout_of(weight->type, weight->cols);
    product_job job = {.product = node,
                       .node_count = 1,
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
    if (!is_product(node)) return job;
    job.arguments.parts = (uint32_t)(query_value(query, node->operands[1])->cols / weight->cols);
    if (node->op == OP_EXPERT_MATMUL)
        job.arguments.choices = (uint32_t)query_value(query, node->operands[2])->cols;
    job.shader = shader_for(query, &job);
    find_followers(query, &job);
    return job;
}

static bool is_tiled(const product_job *job) {
    return job->shader != SHADER_MATVEC && job->shader != SHADER_GATHER;
}

/* Scratch holds a row of rounded x for each token, then a list for each expert. */
static size_t rounded_row_bytes(const product_job *job) {
    bool rounds = is_tiled(job) && job->shader != SHADER_MATMUL;
    return rounds ? job->arguments.parts * job->layout.units * ROUNDED_WORDS * 4 : 0;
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
    if (!gathers && !is_product(node)) return;
    product_job job = job_of(query);
    shape->offer.node_count = job.node_count;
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
    const struct dispatch_frame *frame = &made->push.frame;
    made->kernel.constants[CONSTANT_ALIGNED] = frame->at[SLOT_X] % 4 == 0 &&
                                               frame->stride[SLOT_X] % 4 == 0 &&
                                               job->weight->cols % UNIT_WEIGHTS == 0;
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

/* All but the weights, and the grid over them. */
static dispatch prepare_product(dispatch_list *list, const product_job *job) {
    const physical_device *physical = &list->vk->physical;
    dispatch made = start_dispatch(list, job, job->shader);
    uint32_t *constants = made.kernel.constants;
    size_t choices = job->arguments.choices, items = list->rows * MAX(choices, 1);
    bind_x(list, job, &made);
    if (choices) bind_choices(list, job, &made);
    if (job->other != NO_VALUE) bind_rows(list, &made, SLOT_OTHER, job->other);
    if (job->shader == SHADER_MATVEC) {
        constants[CONSTANT_THREADS] = MIN(2 * physical->subgroup_size, THREADS);
        constants[CONSTANT_MODE] = job->gates != NULL;
        constants[CONSTANT_BATCH] = choices || items == 1 ? 1 : VECTOR_ITEMS;
        made.groups[1] = (uint32_t)ceil_div(items, constants[CONSTANT_BATCH]);
        return made;
    }
    /* A workgroup goes on to further tiles if its expert has more than twice its share. */
    size_t expected = choices ? MIN(ceil_div(2 * items, job->weight->matrices), items) : items;
    made.groups[1] = (uint32_t)ceil_div(expected, TILE_SIZE);
    if (job->shader == SHADER_MATMUL_MATRIX) {
        constants[CONSTANT_BATCH] = THREADS / physical->subgroup_size;
        constants[CONSTANT_MATRIX_M] = physical->matrix.m;
        constants[CONSTANT_MATRIX_N] = physical->matrix.n;
        constants[CONSTANT_MATRIX_K] = physical->matrix.k;
    }
    return made;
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

static void set_grid(const dispatch_list *list, const product_job *job, dispatch *made) {
    const struct weight_arguments *a = &made->push.weight;
    if (job->shader == SHADER_GATHER) {
        made->groups[0] = (uint32_t)ceil_div(job->layout.units, THREADS);
        return;
    }
    size_t rows = a->choices ? a->rows : a->end - a->first;
    made->groups[0] = (uint32_t)ceil_div(rows, is_tiled(job) ? TILE_SIZE : VECTOR_ROWS);
    if (is_tiled(job)) made->groups[2] = (a->end - 1) / a->rows - a->first / a->rows + 1;
    made->work = work_of_row(job) * (double)(rows * list->rows);
}

/* The most rows of the weight for one dispatch. */
static size_t piece_limit(const dispatch_list *list, const product_job *job) {
    if (job->shader == SHADER_GATHER || job->arguments.choices) return SIZE_MAX;
    double affordable = list->vk->policy.submit_work / (work_of_row(job) * (double)list->rows);
    return MAX((size_t)MIN(affordable, MAX_PIECE_ROWS) / TILE_SIZE, 1) * TILE_SIZE;
}

static void list_product(dispatch_list *list) {
    product_job job = job_of(&list->query);
    dispatch made = job.shader == SHADER_GATHER ? start_dispatch(list, &job, SHADER_GATHER)
                                                : prepare_product(list, &job);
    if (job.shader == SHADER_GATHER) bind_rows(list, &made, SLOT_IDS, job.product->operands[1]);
    set_decoder_constants(&job.layout, &made.kernel);
    bind_rows(list, &made, SLOT_RESULT, list->query.nodes[job.node_count - 1].result);
    size_t total = job.weight->matrices * job.weight->rows.fixed, limit = piece_limit(list, &job);
    for (size_t first = 0, rows; first < total && list->status == KEEL_OK; first += rows) {
        rows = bind_piece(list, &job, &made, SLOT_WEIGHTS, job.product, first, limit);
        if (job.gates) rows = bind_piece(list, &job, &made, SLOT_GATES, job.gates, first, rows);
        made.push.weight.first = (uint32_t)first;
        made.push.weight.end = (uint32_t)(first + rows);
        set_grid(list, &job, &made);
        add_dispatch(list, &made);
    }
}

const kernel_family product_kernels = {describe_product, list_product};
