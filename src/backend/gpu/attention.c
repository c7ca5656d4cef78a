/* Attention. A prompt goes through attend_tiles.cu or attend_blocks.cu where one can run, and
 * attend_rows.cu computes what that leaves. A few tokens go through attend_mma.cu, or if many wide
 * heads share their keys through attend_blocks.cu. Otherwise attend_rows.cu does it all. */
#include "backend/gpu/step.h"

/* About as many as hide each other's waits for memory. */
enum { PROCESSOR_WARPS = 16, PROCESSOR_BLOCKS = 2 };

/* One block merges all the splits of attend_mma.cu, so more would cost it more than they save. */
enum { MAX_MMA_SPLITS = 32 };

/* Fewer heads of one token would leave too much of a block's tile empty. */
enum { LEAST_TILED_GROUP = 8 };

typedef struct {
    size_t tokens, group, key_size, value_size, value_runs;
    gpu_kernel_id kernel;
    size_t queries; /* see CONSTANT_QUERIES */
    size_t blocks;  /* along x */
    size_t splits;
} attention_step;

static const graph_value *operand(const gpu_query *query, attention_operand which) {
    return gpu_value(query, query->nodes->operands[which]);
}

/* Whether queries, keys and values may become F16, in whole fragments. */
static bool may_round(const gpu_query *query, const attention_step *step) {
    bool is_wide = step->key_size > MAX_TILED_HEAD && step->group >= LEAST_TILED_GROUP;
    return (step->tokens > FEW_ROWS || is_wide) && step->key_size % 32 == 0 &&
           step->value_size % 32 == 0 && operand(query, ATTENTION_KEYS)->type != TYPE_F32 &&
           operand(query, ATTENTION_VALUES)->type != TYPE_F32;
}

static bool is_plain(const gpu_query *query, const attention_step *step) {
    const attention_settings *settings = &query->nodes->attention;
    return step->key_size == step->value_size && !settings->latent_size && !settings->block_size;
}

static bool may_tile(const gpu_query *query, const attention_step *step) {
    return may_round(query, step) && is_plain(query, step) &&
           step->key_size <= query->traits->tiled_head_size;
}

static size_t block_shared_bytes(const attention_step *step, size_t queries) {
    return CHUNK_BYTES + queries * (PAGE_TOKENS * sizeof(float) + 2 * step->key_size);
}

/* The queries of a block of attend_blocks.cu, or zero if it cannot take the step. */
static size_t block_queries(const gpu_query *query, const attention_step *step) {
    if (!may_round(query, step) || query->traits->never_tiles_attention) return 0;
    size_t most = step->tokens > FEW_ROWS ? TILE_QUERIES : WARP;
    for (size_t queries = most; queries >= WARP; queries /= 2)
        if (queries * step->value_size <= BLOCK_SUMS &&
            block_shared_bytes(step, queries) <= MAX_SHARED_BYTES)
            return queries;
    return 0;
}

static bool may_use_mma(const gpu_query *query, const attention_step *step) {
    static const attention_operand indices[] = {ATTENTION_POSITIONS, ATTENTION_SEQUENCES,
                                                ATTENTION_LENGTHS, ATTENTION_PAGES};
    for (size_t i = 0; i < COUNT_OF(indices); i++)
        if (gpu_value(query, operand(query, indices[i])->root)->role != ROLE_INPUT) return false;
    return query->traits->has_mma && step->tokens <= FEW_ROWS && is_plain(query, step) &&
           step->key_size % 32 == 0 && step->key_size <= MAX_TILED_HEAD &&
           operand(query, ATTENTION_KEYS)->type == TYPE_F16 &&
           operand(query, ATTENTION_VALUES)->type == TYPE_F16;
}

/* What a warp or a block of attend_mma.cu leaves to be merged. */
static size_t mma_part_bytes(const attention_step *step) {
    return MMA_QUERIES * (step->value_size * sizeof(float) + MMA_PART_TAIL);
}

/* Heads that are taken together share their loads, but a lone token has too few to go round. */
static size_t choose_queries(const attention_step *step) {
    size_t queries = step->tokens == 1 ? 2 : MAX_QUERIES;
    while (queries > 1 && (queries * step->value_runs > MAX_VALUE_RUNS ||
                           4 * round_up(step->group, queries) > 5 * step->group))
        queries /= 2;
    return queries;
}

static size_t row_warps(const gpu_query *query, const attention_step *step) {
    return step->tokens * query->nodes->attention.kv_heads * ceil_div(step->group, step->queries);
}

/* The same step, unsplit, for attend_rows.cu. */
static attention_step by_rows(const gpu_query *query, attention_step step) {
    step.kernel = KERNEL_ATTEND_ROWS;
    step.queries = choose_queries(&step);
    step.blocks = ceil_div(row_warps(query, &step), ATTEND_THREADS / WARP);
    step.splits = 1;
    return step;
}

static size_t splits_for(const gpu_query *query, size_t per_processor, size_t unsplit) {
    size_t wanted = query->traits->processors * per_processor / MAX(unsplit, 1);
    return MAX(MIN(wanted, MIN(operand(query, ATTENTION_PAGES)->cols, MAX_SPLITS)), 1);
}

static attention_step plan_step(const gpu_query *query) {
    const attention_settings *settings = &query->nodes->attention;
    attention_step step = {.tokens = gpu_bound(query, query->nodes->result),
                           .group = settings->heads / settings->kv_heads,
                           .key_size = operand(query, ATTENTION_KEYS)->cols / settings->kv_heads,
                           .value_size =
                               gpu_value(query, query->nodes->result)->cols / settings->heads,
                           .splits = 1};
    step.value_runs = ceil_div(step.value_size, WARP);
    step.queries = block_queries(query, &step);
    if (step.tokens && may_use_mma(query, &step)) {
        size_t items = step.tokens * settings->kv_heads * ceil_div(step.group, MMA_QUERIES);
        step.kernel = KERNEL_ATTEND_MMA;
        step.splits = MIN(operand(query, ATTENTION_PAGES)->cols, MAX_MMA_SPLITS);
        step.blocks = MAX(items, MIN(items * step.splits, query->traits->processors));
    } else if (may_tile(query, &step)) {
        step.kernel = KERNEL_ATTEND_TILES;
        step.blocks = ceil_div(step.tokens * step.group, TILE_QUERIES);
    } else if (step.queries) {
        step.kernel = KERNEL_ATTEND_BLOCKS;
        step.blocks = step.tokens > FEW_ROWS ? ceil_div(step.tokens * step.group, step.queries)
                                             : step.tokens * ceil_div(step.group, step.queries);
        step.splits = splits_for(query, PROCESSOR_BLOCKS, step.blocks * settings->kv_heads);
    } else {
        step = by_rows(query, step);
        step.splits = splits_for(query, PROCESSOR_WARPS, row_warps(query, &step));
    }
    return step;
}

static void describe_attention(const gpu_query *query, step_offer *offer) {
    if (query->nodes->op != OP_ATTENTION) return;
    attention_step step = plan_step(query);
    offer->node_count = 1;
    if (step.kernel == KERNEL_ATTEND_MMA)
        offer->scratch_bytes = step.blocks * mma_part_bytes(&step);
    else if (step.splits > 1)
        offer->scratch_bytes = step.tokens * query->nodes->attention.heads * step.splits *
                               (PARTIAL_HEADER_BYTES + step.value_size * sizeof(float));
}

static listed_launch launch_of(const launch_list *list, const attention_step *step,
                               gpu_kernel_id id) {
    const graph_node *node = list->query.nodes;
    const attention_settings *settings = &node->attention;
    const value_id *operands = node->operands;
    listed_launch made = gpu_new_launch(list, id, node->result, sizeof(attention_arguments));
    made.launch.arguments.attention = (attention_arguments){
        .frame = made.launch.arguments.frame,
        .queries = gpu_rows_of(list, operands[ATTENTION_QUERIES]),
        .positions = gpu_rows_of(list, operands[ATTENTION_POSITIONS]),
        .sequences = gpu_rows_of(list, operands[ATTENTION_SEQUENCES]),
        .lengths = gpu_rows_of(list, operands[ATTENTION_LENGTHS]),
        .pages = gpu_rows_of(list, operands[ATTENTION_PAGES]),
        .result = gpu_rows_of(list, node->result),
        .sequence_count = gpu_count_of(list, operands[ATTENTION_PAGES]),
        .keys = gpu_state_of(list, operands[ATTENTION_KEYS], step->key_size),
        .values = gpu_state_of(list, operands[ATTENTION_VALUES],
                               settings->latent_size ? step->key_size : step->value_size),
        .chosen = gpu_rows_of(list, settings->block_size ? operands[ATTENTION_EXTRA] : NO_VALUE),
        .sinks = settings->sinks ? gpu_address_of(list, operands[ATTENTION_EXTRA]) : 0,
        .partials = list->scratch,
        .tickets = list->fault + sizeof(uint32_t),
        .kv_heads = (uint32_t)settings->kv_heads,
        .group = (uint32_t)step->group,
        .key_size = (uint32_t)step->key_size,
        .value_size = (uint32_t)step->value_size,
        .splits = (uint32_t)step->splits,
        .causal = settings->causal,
        .window = (uint32_t)MIN(settings->window, UINT32_MAX),
        .tiles_by_token = step->tokens <= FEW_ROWS,
        .scale = settings->scale,
        .soft_cap = settings->soft_cap};
    if (id == KERNEL_COMBINE) return made;
    uint32_t *constants = made.key.constants;
    constants[CONSTANT_KEY_TYPE] = gpu_state_type(operand(&list->query, ATTENTION_KEYS));
    constants[CONSTANT_VALUE_TYPE] = gpu_state_type(operand(&list->query, ATTENTION_VALUES));
    constants[CONSTANT_VALUE_RUNS] = (uint32_t)step->value_runs;
    constants[CONSTANT_LATENT] = settings->latent_size != 0;
    constants[CONSTANT_BLOCK_SIZE] = (uint32_t)settings->block_size;
    if (id == KERNEL_ATTEND_ROWS || id == KERNEL_ATTEND_BLOCKS)
        constants[CONSTANT_QUERIES] = (uint32_t)step->queries;
    return made;
}

/* The parts of eight warps would not fit in shared memory for a wide head. */
static void list_mma(launch_list *list, const attention_step *step) {
    listed_launch made = launch_of(list, step, KERNEL_ATTEND_MMA);
    size_t threads = MMA_ATTEND_THREADS / (step->key_size > MAX_TILED_HEAD / 2 ? 2 : 1);
    made.launch.shared_bytes =
        (uint32_t)(MMA_HEADER_BYTES + MMA_QUERIES * step->key_size * sizeof(float) +
                   threads / WARP * mma_part_bytes(step));
    gpu_add_launch(list, made, step->blocks, 1, 1, threads);
}

static void list_tiles(launch_list *list, const attention_step *step) {
    listed_launch made = launch_of(list, step, KERNEL_ATTEND_TILES);
    size_t buffers = step->key_size <= DOUBLE_BUFFERED_HEAD ? 2 : 1;
    made.launch.shared_bytes =
        (uint32_t)(8 * TILE_QUERIES + buffers * 4 * PAGE_TOKENS * step->key_size);
    gpu_add_launch(list, made, step->blocks, list->query.nodes->attention.kv_heads,
                   buffers == 2 ? 1 : 2, ATTEND_THREADS);
}

static void list_blocks(launch_list *list, const attention_step *step) {
    listed_launch made = launch_of(list, step, KERNEL_ATTEND_BLOCKS);
    made.launch.shared_bytes = (uint32_t)block_shared_bytes(step, step->queries);
    gpu_add_launch(list, made, step->blocks, list->query.nodes->attention.kv_heads, step->splits,
                   ATTEND_THREADS);
}

static void list_rows(launch_list *list, const attention_step *step, bool mends) {
    listed_launch made = launch_of(list, step, KERNEL_ATTEND_ROWS);
    made.launch.arguments.attention.mends = mends;
    made.launch.shared_bytes =
        (uint32_t)(ATTEND_THREADS / WARP * step->queries *
                   (PAGE_TOKENS + round_up(step->key_size, 4)) * sizeof(float));
    gpu_add_launch(list, made, step->blocks, step->splits, 1, ATTEND_THREADS);
}

static void list_combine(launch_list *list, const attention_step *step) {
    listed_launch made = launch_of(list, step, KERNEL_COMBINE);
    made.launch.shared_bytes = 16 * COMBINE_THREADS;
    gpu_add_launch(list, made, step->tokens * list->query.nodes->attention.heads, step->value_runs,
                   1, COMBINE_THREADS);
}

static void list_attention(launch_list *list) {
    attention_step step = plan_step(&list->query);
    if (step.kernel == KERNEL_ATTEND_MMA) {
        list_mma(list, &step);
        return;
    }
    if (step.kernel == KERNEL_ATTEND_TILES) list_tiles(list, &step);
    if (step.kernel == KERNEL_ATTEND_BLOCKS) list_blocks(list, &step);
    if (step.kernel == KERNEL_ATTEND_ROWS) list_rows(list, &step, false);
    if (step.splits > 1) list_combine(list, &step);
    if (step.kernel == KERNEL_ATTEND_ROWS) return;
    step = by_rows(&list->query, step);
    list_rows(list, &step, true);
}

const gpu_family gpu_attention_kernels = {describe_attention, list_attention};
