#include "backend/gpu/products.h"

#include "backend/gpu/weights.h"

/* matvec_one.cu keeps x in shared memory, and this much beside it for sums. */
enum { LEAST_SUM_BYTES = 4096 };

/* Choosing kernels */

static bool is_tiled(gpu_kernel_id kernel) {
    return kernel != KERNEL_MATVEC_ONE && kernel != KERNEL_MATVEC_FEW;
}

static staging_format format_for(const gpu_query *query, const product_step *step, tensor_type type,
                                 bool tiled) {
    const type_info *info = type_info_of(type);
    /* An expert's tokens are scattered, and a bulk copy takes only neighbours. */
    if (info->decode && tiled && query->traits->has_wgmma && !step->choices) return STAGED_SWIZZLED;
    if (info->decode)
        return info->scheme.has_min && unit_groups(&info->scheme) == 2 ? STAGED_BYTES_BY_HALF
                                                                       : STAGED_BYTES;
    if (!tiled || type == TYPE_F32 || query->traits->tier != TIER_MATRIX) return STAGED_FLOATS;
    return type == TYPE_BF16 ? STAGED_BF16 : STAGED_F16_PAIRS;
}

static void choose_kernel(const gpu_query *query, product_step *step) {
    const graph_value *weight = gpu_value(query, step->first->operands[0]);
    step->tokens = gpu_bound(query, step->x);
    step->cols = weight->cols;
    step->parts = gpu_value(query, step->x)->cols / weight->cols;
    step->matrices = weight->matrices;
    step->has_long_blocks = type_info_of(weight->type)->scheme.block_weights == 256;
    step->choices = step->ids == NO_VALUE ? 0 : gpu_value(query, step->ids)->cols;
    bool tiled = step->choices ? step->tokens > 1 && product_items(step) > 2 * step->matrices
                               : step->tokens > FEW_ROWS;
    staging_format format = step->format = format_for(query, step, weight->type, tiled);
    if (format == STAGED_SWIZZLED) {
        step->stages = 2 * ceil_div(step->cols, WGMMA_COLS);
        step->kernel = KERNEL_TILES_WGMMA;
        return;
    }
    bool in_bytes = format == STAGED_BYTES || format == STAGED_BYTES_BY_HALF;
    step->stages = ceil_div(step->cols, in_bytes ? 64 : format == STAGED_FLOATS ? 16 : 32);
    size_t padded = round_up(step->stages, ONE_PANEL_ITEMS / 2);
    bool fits = padded * RECORD_BYTES + LEAST_SUM_BYTES <= MAX_SHARED_BYTES;
    if (tiled)
        step->kernel = in_bytes                  ? KERNEL_TILES_BYTES
                       : format == STAGED_FLOATS ? KERNEL_TILES_FLOATS
                                                 : KERNEL_TILES_HALVES;
    else
        step->kernel =
            fits && (step->choices || step->tokens == 1) ? KERNEL_MATVEC_ONE : KERNEL_MATVEC_FEW;
    if (step->kernel == KERNEL_MATVEC_ONE) step->stages = padded;
}

/* Finding the step */

_Static_assert((int)MAX_PRODUCTS == (int)MAX_FUSED_PRODUCTS, "the kernels take a whole match");

static product_step step_of(const gpu_query *query, const product_match *match) {
    product_step step = {.node_count = match->fused.node_count,
                         .hidden = match->fused.hidden_results,
                         .norm = match->norm,
                         .first = match->first,
                         .glu = match->glu,
                         .x = match->x,
                         .ids = match->ids,
                         .count = match->count};
    memcpy(step.products, match->products, sizeof step.products);
    choose_kernel(query, &step);
    return step;
}

static tensor_type type_of(const gpu_query *query, const product_step *step, size_t product) {
    return gpu_value(query, step->products[product].weight)->type;
}

/* Only the last product may have a type of its own, and experts' rows are counted once. */
static bool may_join(const gpu_query *query, const product_step *step, const graph_value *weight) {
    const graph_value *leader = gpu_value(query, step->products->weight);
    return (!step->choices || weight->rows.fixed == leader->rows.fixed) &&
           type_of(query, step, step->count - 1) == leader->type &&
           format_for(query, step, weight->type, is_tiled(step->kernel)) == step->format;
}

static bool takes_weight(const void *query, const product_match *so_far,
                         const graph_value *weight) {
    if (!so_far->count) return true;
    product_step step = step_of(query, so_far);
    return may_join(query, &step, weight);
}

/* Its node count is zero if there is none. */
static product_step find_step(const gpu_query *query) {
    product_limits limits = {.max_products = MAX_PRODUCTS,
                             .norm = true,
                             .several_addends = true,
                             .takes_weight = takes_weight,
                             .context = query};
    fusion_window window = gpu_window(query);
    product_match match = match_products(window, &limits);
    if (match.glu && (int)match.glu->activation >= FUSED_ACTIVATIONS) {
        window.node_limit = match.fused.node_count - 1;
        match = match_products(window, &limits);
    }
    return match.count ? step_of(query, &match) : (product_step){0};
}

/* Scratch holds staged x, then a list for each expert or the partial sums of tiles. */

static size_t stage_bytes(const product_step *step) {
    if (step->kernel == KERNEL_MATVEC_ONE) return 0;
    /* matvec_few.cu reads whole groups of tokens, and an expert's group may start at any one. */
    size_t runs = step->tokens * step->parts;
    if (step->kernel == KERNEL_MATVEC_FEW)
        runs = step->choices ? runs + TOKEN_GROUP - 1 : round_up(runs, TOKEN_GROUP);
    if (step->kernel == KERNEL_TILES_WGMMA) runs = round_up(runs, WGMMA_TOKENS);
    return runs * staged_record_bytes(step->format);
}

static size_t list_bytes(const product_step *step) {
    return step->choices && is_tiled(step->kernel) ? (1 + product_items(step)) * sizeof(uint32_t)
                                                   : 0;
}

static bool gathers_weight(const gpu_query *query) {
    return query->nodes->op == OP_GATHER &&
           gpu_value(query, query->nodes->operands[0])->role == ROLE_WEIGHT;
}

static void describe_products(const gpu_query *query, step_offer *offer) {
    product_step step = find_step(query);
    offer->node_count = gathers_weight(query) ? 1 : step.node_count;
    offer->hidden_results = step.hidden;
    offer->scratch_bytes = step.stages * stage_bytes(&step) + step.matrices * list_bytes(&step) +
                           gpu_partial_bytes(query->traits, &step);
}

/* Listing */

static void list_gather(launch_list *list) {
    const graph_node *node = list->query.nodes;
    const graph_value *table = gpu_value(&list->query, node->operands[0]);
    listed_launch made =
        gpu_new_launch(list, KERNEL_GATHER, node->result, sizeof(product_arguments));
    product_arguments *a = &made.launch.arguments.product;
    gpu_set_scheme(&made.key, CONSTANT_SCHEME, table->type);
    a->cols = (uint32_t)table->cols;
    a->ids = gpu_rows_of(list, node->operands[1]);
    a->products[0] = gpu_product_of(list, node->operands[0]);
    a->products[0].result = gpu_rows_of(list, node->result);
    size_t items = ceil_div(table->cols, type_info_of(table->type)->decode ? PLANE_UNIT : 8);
    size_t threads = MIN(round_up(items, WARP), MAP_THREADS);
    gpu_add_launch(list, made, gpu_bound(&list->query, node->result) * a->ids.cols,
                   ceil_div(items, threads), 1, threads);
}

static listed_launch launch_of(const launch_list *list, const product_step *step,
                               gpu_kernel_id id) {
    listed_launch made = gpu_new_launch(list, id, step->x, sizeof(product_arguments));
    product_arguments *a = &made.launch.arguments.product;
    a->frame.op = step->first->op;
    a->x = gpu_rows_of(list, step->x);
    a->gain = step->norm ? gpu_address_of(list, step->norm->operands[1]) : 0;
    a->epsilon = step->norm ? step->norm->epsilon : 0;
    a->cols = (uint32_t)step->cols;
    a->parts = (uint32_t)step->parts;
    a->staged = list->scratch;
    a->stage_bytes = (uint32_t)stage_bytes(step);
    a->stages = (uint32_t)step->stages;
    a->ids = gpu_rows_of(list, step->ids);
    a->lists = list->scratch + step->stages * stage_bytes(step);
    a->partials = gpu_partial_bytes(list->query.traits, step) ? a->lists : 0;
    a->list_bytes = (uint32_t)list_bytes(step);
    a->choices = (uint32_t)step->choices;
    a->matrices = (uint32_t)step->matrices;
    a->glu = step->glu ? gpu_glu(step->glu) : GLU_NONE;
    for (size_t i = 0; i < step->count; i++) {
        a->products[i] = gpu_product_of(list, step->products[i].weight);
        if (step->glu && i) continue;
        a->products[i].result = gpu_rows_of(list, step->products[i].result);
        a->products[i].addend = gpu_rows_of(list, step->products[i].addend);
    }
    if (id != KERNEL_ROUTE && step->format != STAGED_SWIZZLED)
        made.key.constants[CONSTANT_STAGING] = step->format;
    return made;
}

/* A few tokens are spread over more blocks, so that no thread waits for memory twice. */
static void list_staging(launch_list *list, const product_step *step) {
    bool is_wgmma = step->kernel == KERNEL_TILES_WGMMA;
    listed_launch made = launch_of(list, step, is_wgmma ? KERNEL_STAGE_WGMMA : KERNEL_STAGE);
    size_t octets = round_up(ceil_div(step->cols, 8), WARP);
    size_t threads = MIN(octets, is_wgmma ? WGMMA_STAGE_THREADS : STAGE_THREADS);
    size_t run = is_tiled(step->kernel) ? octets : threads;
    made.launch.arguments.product.run = (uint32_t)run;
    made.launch.shared_bytes = 2 * WARP * sizeof(float);
    gpu_add_launch(list, made, step->tokens * step->parts, ceil_div(octets, run), 1, threads);
}

static void list_products(launch_list *list) {
    const gpu_query *query = &list->query;
    if (gathers_weight(query)) {
        list_gather(list);
        return;
    }
    product_step step = find_step(query);
    if (!step.tokens) return;
    bool is_wgmma = step.kernel == KERNEL_TILES_WGMMA;
    if (stage_bytes(&step)) list_staging(list, &step);
    if (list_bytes(&step)) {
        listed_launch routing = launch_of(list, &step, KERNEL_ROUTE);
        routing.launch.shared_bytes = sizeof(uint32_t);
        gpu_add_launch(list, routing, step.matrices, 1, 1, MAP_THREADS);
    }
    listed_launch made = launch_of(list, &step, step.kernel);
    tensor_type first = type_of(query, &step, 0), last = type_of(query, &step, step.count - 1);
    gpu_set_scheme(&made.key, CONSTANT_SCHEME, first);
    if (last != first) gpu_set_scheme(&made.key, CONSTANT_LAST_SCHEME, last);
    (is_wgmma                   ? gpu_add_wgmma
     : is_tiled(step.kernel)    ? gpu_add_tiles
     : query->traits->has_tasks ? gpu_add_tasks
                                : gpu_add_matvec)(list, &step, made);
}

const gpu_family gpu_product_kernels = {describe_products, list_products};
