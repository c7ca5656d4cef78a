/* Attention: how its queries are grouped, and how far its context is split. A prompt goes in tiles
 * where it can, as do a few tokens with many wide heads, and attention.comp computes what the tiles
 * leave. Otherwise that does it all. */
#include "backend/vulkan/step.h"

enum { MAX_SPLITS = 64, FEW_QUERIES = 4, MAX_QUERIES = 8, FEW_TOKENS = 8 };
_Static_assert(MAX_SPLITS <= THREADS, "combine.comp has an invocation for each split");
_Static_assert(FEW_QUERIES *MAX_KEY_SIZE <= QUERY_FLOATS, "attention.comp holds the widest heads");

/* Up to these, graph.h allows no rounding. */
enum { EXACT_TOKENS = 16, EXACT_KEY_SIZE = 256 };

enum { LEAST_TILE = 16, LARGEST_TILE = 64, LEAST_TILED_GROUP = LEAST_TILE / 2 };

/* Mesa 22 gives RDNA3 only 128 registers, in which more sums leave no room to fetch ahead. */
enum { FEW_SUMS = TILE_SUMS / 2 };

typedef struct {
    struct attention_arguments arguments;
    size_t group, context;   /* heads for each KV head, and the most positions that a token sees */
    kernel_key exact, first; /* attention.comp's; and the tiles', or the same */
    double row_work;
} attention_job;

size_t attention_reach(const graph *g, const graph_node *node) {
    const attention_settings *settings = &node->attention;
    size_t context = g->values[node->operands[ATTENTION_PAGES]].cols * PAGE_TOKENS;
    return settings->window ? MIN(context, settings->window * (settings->causal ? 1 : 2)) : context;
}

/* What attention_tiles.glsl declares. */
static size_t tile_shared_bytes(size_t queries, size_t key_size) {
    size_t query = 2 * key_size + 16 + (4 + 2) * (size_t)PAGE_TOKENS + 2 * (size_t)16 + 4;
    return queries * query + (size_t)PAGE_TOKENS * (2 * CHUNK_COLS + 16) + 4 * (size_t)THREADS + 64;
}

bool shape_attention_tile(const vulkan_device *vk, size_t key_size, size_t value_size, size_t most,
                          kernel_key *key) {
    size_t chunk = MAX(key_size, value_size) <= CHUNK_COLS / 2 ? CHUNK_COLS / 2 : CHUNK_COLS;
    size_t queries = most, room = vk->physical.properties.limits.maxComputeSharedMemorySize;
    size_t cols = round_up(value_size, chunk);
    matrix_shape matrix = vk->physical.half_matrix;
    bool has_matrices = vk->variant == VARIANT_MATRIX && matrix.k;
    if (!has_matrices && queries * cols > FEW_SUMS) queries = MIN(queries, LARGEST_TILE / 2);
    while (queries >= LEAST_TILE &&
           (queries * cols > TILE_SUMS || tile_shared_bytes(queries, key_size) > room))
        queries /= 2;
    if (queries < LEAST_TILE) return false;
    uint32_t *constants = key->constants;
    constants[CONSTANT_BATCH] = (uint32_t)queries;
    constants[CONSTANT_KEY_SIZE] = (uint32_t)key_size;
    constants[CONSTANT_VALUE_SIZE] = (uint32_t)value_size;
    key->shader = SHADER_ATTENTION_TILES;
    constants[CONSTANT_AHEAD] = constants[CONSTANT_KEY_TYPE] == STATE_F16 &&
                                constants[CONSTANT_VALUE_TYPE] == STATE_F16 &&
                                (has_matrices || queries * cols <= FEW_SUMS);
    if (!has_matrices) return true;
    key->shader = SHADER_ATTENTION_MATRIX;
    constants[CONSTANT_SUBGROUPS] = THREADS / vk->physical.subgroup_size;
    constants[CONSTANT_MATRIX_M] = matrix.m;
    constants[CONSTANT_MATRIX_N] = matrix.n;
    constants[CONSTANT_MATRIX_K] = matrix.k;
    return true;
}

static void choose_kernels(const step_query *query, attention_job *job) {
    const graph_node *node = query->nodes;
    struct attention_arguments *a = &job->arguments;
    size_t tokens = value_rows(query_value(query, node->result), query->bounds);
    /* A few tokens are likely of different sequences, which share no keys. */
    bool few = tokens <= FEW_TOKENS || MAX_QUERIES * round_up(a->key_size, 4) > QUERY_FLOATS;
    uint32_t key_type = state_type(query_value(query, node->operands[ATTENTION_KEYS]));
    uint32_t value_type = state_type(query_value(query, node->operands[ATTENTION_VALUES]));
    job->first = job->exact =
        (kernel_key){SHADER_ATTENTION,
                     {[CONSTANT_MODE] = a->soft_cap != 0,
                      [CONSTANT_ALIGNED] = a->key_size % 4 == 0 && a->value_size % 4 == 0,
                      [CONSTANT_BATCH] = few ? FEW_QUERIES : MAX_QUERIES,
                      [CONSTANT_AHEAD] = (uint32_t)query->vk->shapes.ahead,
                      [CONSTANT_KEY_TYPE] = key_type,
                      [CONSTANT_VALUE_TYPE] = value_type,
                      [CONSTANT_LATENT] = node->attention.latent_size != 0}};
    a->tiles_by_token = tokens <= EXACT_TOKENS;
    bool is_wide = a->key_size > EXACT_KEY_SIZE && job->group >= LEAST_TILED_GROUP;
    if ((tokens > EXACT_TOKENS || is_wide) && key_type != STATE_F32 && value_type != STATE_F32 &&
        a->key_size % 16 == 0 && a->value_size % 16 == 0)
        shape_attention_tile(query->vk, a->key_size, a->value_size,
                             a->tiles_by_token ? LEAST_TILE : LARGEST_TILE, &job->first);
}

static attention_job job_of(const step_query *query) {
    const graph_node *node = query->nodes;
    const attention_settings *settings = &node->attention;
    const graph_value *keys = query_value(query, node->operands[ATTENTION_KEYS]),
                      *positions = query_value(query, node->operands[ATTENTION_POSITIONS]),
                      *pages = query_value(query, node->operands[ATTENTION_PAGES]);
    size_t key_size = keys->cols / settings->kv_heads,
           value_size = query_value(query, node->result)->cols / settings->heads;
    attention_job job = {.arguments = {.heads = (uint32_t)settings->heads,
                                       .kv_heads = (uint32_t)settings->kv_heads,
                                       .key_size = (uint32_t)key_size,
                                       .value_size = (uint32_t)value_size,
                                       .sequences = count_of_rows(pages),
                                       .table_pages = (uint32_t)pages->cols,
                                       .state_pages = (uint32_t)(keys->rows.fixed / PAGE_TOKENS),
                                       .causal = settings->causal,
                                       .window = (uint32_t)settings->window,
                                       .last_col = (uint32_t)positions->cols - 1,
                                       .sinks = settings->sinks,
                                       .block_size = (uint32_t)settings->block_size,
                                       .scale = settings->scale,
                                       .soft_cap = settings->soft_cap},
                         .group = settings->heads / settings->kv_heads,
                         .context = MIN(attention_reach(query->graph, node), query->length)};
    job.row_work = 2 * (double)(job.context * settings->heads * (key_size + value_size));
    choose_kernels(query, &job);
    return job;
}

/* For each KV head and split. */
static size_t groups_for(const attention_job *job, const kernel_key *key, size_t rows) {
    size_t queries = key->constants[CONSTANT_BATCH];
    return key->shader != SHADER_ATTENTION && job->arguments.tiles_by_token
               ? rows * ceil_div(job->group, queries)
               : ceil_div(rows * job->group, queries);
}

static size_t splits_for(const step_query *query, const attention_job *job, size_t rows) {
    size_t groups = groups_for(job, &job->first, rows) * job->arguments.kv_heads;
    size_t splits = MIN(query->vk->policy.busy_groups / groups, ceil_div(job->context, THREADS));
    return MAX(MIN(splits, MAX_SPLITS), 1);
}

static size_t row_scratch(const attention_job *job, size_t splits) {
    size_t floats = job->arguments.heads * splits * (job->arguments.value_size + 2);
    return splits > 1 ? floats * sizeof(float) : 0;
}

static void slice_for_length(const step_query *query, step_shape *shape) {
    attention_job job = job_of(query);
    choose_slices(query, 0, job.row_work, 1, shape);
    size_t rows = shape->slice_rows;
    size_t scratch = rows * row_scratch(&job, splits_for(query, &job, rows));
    shape->offer.scratch_bytes = MAX(shape->offer.scratch_bytes, scratch);
}

/* The recordings for all lengths share one scratch. */
static void describe_attention(const step_query *query, step_shape *shape) {
    if (query->nodes->op != OP_ATTENTION) return;
    shape->offer.node_count = 1;
    step_query other = *query;
    for (size_t i = 0; i < LENGTH_CLASSES; i++) {
        other.length = class_length(i);
        slice_for_length(&other, shape);
    }
    slice_for_length(query, shape);
}

/* All but the result. */
static dispatch attend(dispatch_list *list, const attention_job *job, const kernel_key *key,
                       size_t splits) {
    const graph_node *node = list->query.nodes;
    dispatch made = new_dispatch(list, key->shader);
    made.kernel = *key;
    made.push.attention = job->arguments;
    made.groups[0] = (uint32_t)groups_for(job, key, list->rows);
    made.groups[1] = job->arguments.kv_heads;
    made.groups[2] = made.push.attention.splits = (uint32_t)splits;
    for (int i = 0; i < node->operand_count; i++) {
        bool by_token = i == ATTENTION_QUERIES || i == ATTENTION_POSITIONS ||
                        i == ATTENTION_SEQUENCES || i == ATTENTION_EXTRA;
        (by_token ? bind_rows : bind_whole)(list, &made, 1 + i, node->operands[i]);
    }
    return made;
}

static void list_attention(dispatch_list *list) {
    const graph_node *node = list->query.nodes;
    attention_job job = job_of(&list->query);
    size_t splits = splits_for(&list->query, &job, list->shape.slice_rows);
    dispatch made = attend(list, &job, &job.first, splits);
    made.work = job.row_work * (double)list->rows;
    if (splits > 1) {
        bind_region(list, &made, SLOT_RESULT, list->scratch, row_scratch(&job, splits));
        add_dispatch(list, &made);
        made = new_dispatch(list, SHADER_COMBINE);
        made.push.attention = job.arguments;
        made.push.attention.splits = (uint32_t)splits;
        made.groups[0] = job.arguments.heads;
        bind_region(list, &made, 1, list->scratch, row_scratch(&job, splits));
        if (job.arguments.sinks)
            bind_rows(list, &made, SLOT_EXTRA, node->operands[ATTENTION_EXTRA]);
    }
    bind_rows(list, &made, SLOT_RESULT, node->result);
    add_dispatch(list, &made);
    if (job.first.shader == SHADER_ATTENTION) return;
    made = attend(list, &job, &job.exact, 1);
    made.push.attention.mends = true;
    bind_rows(list, &made, SLOT_RESULT, node->result);
    add_dispatch(list, &made);
}

const kernel_family attention_kernels = {describe_attention, list_attention};
