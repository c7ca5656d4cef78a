/* Attention. A prompt goes through attend_tiles.cu where that can run, and attend_rows.cu computes
 * what it leaves. A few tokens go through attend_mma.cu where that can run. Otherwise
 * attend_rows.cu does it all, with the context split if tokens are few. */
#include "backend/gpu/step.h"

/* About as many as hide each other's waits for memory. */
enum { PROCESSOR_WARPS = 16 };

/* One block merges all the splits of attend_mma.cu, so more would cost it more than they save. */
enum { MAX_MMA_SPLITS = 32 };

typedef struct {
    size_t tokens, group, key_size, value_size, value_runs;
    bool tiled;
    size_t mma_blocks; /* zero unless attend_mma.cu takes the step */
    size_t queries, warps,
        splits; /* the first two of attend_rows.cu; `warps` are those of one split */
} attention_step;

static const graph_value *operand(const gpu_query *query, attention_operand which) {
    return gpu_value(query, query->nodes->operands[which]);
}

static bool may_tile(const gpu_query *query, const attention_step *step) {
    return step->tokens > FEW_ROWS && step->key_size == step->value_size &&
           step->key_size % 32 == 0 && step->key_size <= query->traits->tiled_head_size &&
           operand(query, ATTENTION_KEYS)->type != TYPE_F32 &&
           operand(query, ATTENTION_VALUES)->type != TYPE_F32;
}

static bool may_use_mma(const gpu_query *query, const attention_step *step) {
    static const attention_operand indices[] = {ATTENTION_POSITIONS, ATTENTION_SEQUENCES,
                                                ATTENTION_LENGTHS, ATTENTION_PAGES};
    for (size_t i = 0; i < COUNT_OF(indices); i++)
        if (gpu_value(query, operand(query, indices[i])->root)->role != ROLE_INPUT) return false;
    return query->traits->has_mma && step->tokens <= FEW_ROWS &&
           step->key_size == step->value_size && step->key_size % 32 == 0 &&
           step->key_size <= MAX_TILED_HEAD && operand(query, ATTENTION_KEYS)->type == TYPE_F16 &&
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

static attention_step plan_step(const gpu_query *query) {
    const attention_settings *settings = &query->nodes->attention;
    attention_step step = {.tokens = gpu_bound(query, query->nodes->result),
                           .group = settings->heads / settings->kv_heads,
                           .key_size = operand(query, ATTENTION_KEYS)->cols / settings->kv_heads,
                           .value_size =
                               operand(query, ATTENTION_VALUES)->cols / settings->kv_heads};
    step.value_runs = ceil_div(step.value_size, WARP);
    if (step.tokens && may_use_mma(query, &step)) {
        size_t items = step.tokens * settings->kv_heads * ceil_div(step.group, MMA_QUERIES);
        step.splits = MIN(operand(query, ATTENTION_PAGES)->cols, MAX_MMA_SPLITS);
        step.mma_blocks = MAX(items, MIN(items * step.splits, query->traits->processors));
        return step;
    }
    step.tiled = may_tile(query, &step);
    step.queries = choose_queries(&step);
    step.warps = step.tokens * settings->kv_heads * ceil_div(step.group, step.queries);
    size_t wanted = query->traits->processors * PROCESSOR_WARPS / MAX(step.warps, 1);
    size_t most = MIN(operand(query, ATTENTION_PAGES)->cols, MAX_SPLITS);
    step.splits = step.tiled ? 1 : MAX(MIN(wanted, most), 1);
    return step;
}

static void describe_attention(const gpu_query *query, step_offer *offer) {
    if (query->nodes->op != OP_ATTENTION) return;
    attention_step step = plan_step(query);
    offer->node_count = 1;
    if (step.mma_blocks)
        offer->scratch_bytes = step.mma_blocks * mma_part_bytes(&step);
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
        .values = gpu_state_of(list, operands[ATTENTION_VALUES], step->value_size),
        .partials = list->scratch,
        .tickets = list->fault + sizeof(uint32_t),
        .kv_heads = (uint32_t)settings->kv_heads,
        .group = (uint32_t)step->group,
        .key_size = (uint32_t)step->key_size,
        .value_size = (uint32_t)step->value_size,
        .splits = (uint32_t)step->splits,
        .causal = settings->causal,
        .window = (uint32_t)MIN(settings->window, UINT32_MAX),
        .mends = step->tiled,
        .scale = settings->scale,
        .soft_cap = settings->soft_cap};
    if (id == KERNEL_COMBINE) return made;
    uint32_t *constants = made.key.constants;
    constants[CONSTANT_KEY_TYPE] = gpu_state_type(operand(&list->query, ATTENTION_KEYS));
    constants[CONSTANT_VALUE_TYPE] = gpu_state_type(operand(&list->query, ATTENTION_VALUES));
    constants[CONSTANT_VALUE_RUNS] = (uint32_t)step->value_runs;
    return made;
}

/* The parts of eight warps would not fit in shared memory for a wide head. */
static void list_mma(launch_list *list, const attention_step *step) {
    listed_launch made = launch_of(list, step, KERNEL_ATTEND_MMA);
    size_t threads = MMA_ATTEND_THREADS / (step->key_size > MAX_TILED_HEAD / 2 ? 2 : 1);
    made.launch.shared_bytes =
        (uint32_t)(MMA_HEADER_BYTES + MMA_QUERIES * step->key_size * sizeof(float) +
                   threads / WARP * mma_part_bytes(step));
    gpu_add_launch(list, made, step->mma_blocks, 1, 1, threads);
}

static void list_attention(launch_list *list) {
    const attention_settings *settings = &list->query.nodes->attention;
    attention_step step = plan_step(&list->query);
    if (step.mma_blocks) {
        list_mma(list, &step);
        return;
    }
    if (step.tiled) {
        listed_launch tiles = launch_of(list, &step, KERNEL_ATTEND_TILES);
        size_t buffers = step.key_size <= DOUBLE_BUFFERED_HEAD ? 2 : 1;
        tiles.launch.shared_bytes =
            (uint32_t)(8 * TILE_QUERIES + buffers * 4 * PAGE_TOKENS * step.key_size);
        gpu_add_launch(list, tiles, ceil_div(step.tokens * step.group, TILE_QUERIES),
                       settings->kv_heads, buffers == 2 ? 1 : 2, ATTEND_THREADS);
    }
    listed_launch rows = launch_of(list, &step, KERNEL_ATTEND_ROWS);
    size_t warps = ATTEND_THREADS / WARP;
    rows.key.constants[CONSTANT_QUERIES] = (uint32_t)step.queries;
    rows.launch.shared_bytes =
        (uint32_t)(warps * step.queries * (PAGE_TOKENS + round_up(step.key_size, 4)) *
                   sizeof(float));
    gpu_add_launch(list, rows, ceil_div(step.warps, warps), step.splits, 1, ATTEND_THREADS);
    if (step.splits == 1) return;
    listed_launch combine = launch_of(list, &step, KERNEL_COMBINE);
    combine.launch.shared_bytes = 16 * COMBINE_THREADS;
    gpu_add_launch(list, combine, step.tokens * settings->heads, step.value_runs, 1,
                   COMBINE_THREADS);
}

const gpu_family gpu_attention_kernels = {describe_attention, list_attention};
