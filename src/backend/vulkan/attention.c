/* Attention: how its queries are grouped, and how far its context is split. */
#include "backend/vulkan/step.h"

enum { MAX_SPLITS = 64, FEW_QUERIES = 4, MAX_QUERIES = 8, FEW_TOKENS = 8 };
_Static_assert(MAX_SPLITS <= THREADS, "combine.comp has an invocation for each split");

typedef struct {
    struct attention_arguments arguments;
    size_t group, context; /* heads for each KV head, and the most positions that a token sees */
    size_t queries;        /* for each workgroup */
    double row_work;
} attention_job;

size_t attention_reach(const graph *g, const graph_node *node) {
    const attention_settings *settings = &node->attention;
    size_t context = g->values[node->operands[ATTENTION_PAGES]].cols * PAGE_TOKENS;
    return settings->window ? MIN(context, settings->window * (settings->causal ? 1 : 2)) : context;
}

static attention_job job_of(const step_query *query) {
    const graph_node *node = query->nodes;
    const attention_settings *settings = &node->attention;
    const graph_value *keys = query_value(query, node->operands[ATTENTION_KEYS]),
                      *values = query_value(query, node->operands[ATTENTION_VALUES]),
                      *pages = query_value(query, node->operands[ATTENTION_PAGES]);
    size_t key_size = keys->cols / settings->kv_heads,
           value_size = values->cols / settings->kv_heads;
    attention_job job = {.arguments = {.heads = (uint32_t)settings->heads,
                                       .kv_heads = (uint32_t)settings->kv_heads,
                                       .key_size = (uint32_t)key_size,
                                       .value_size = (uint32_t)value_size,
                                       .sequences = count_of_rows(pages),
                                       .table_pages = (uint32_t)pages->cols,
                                       .state_pages = (uint32_t)(keys->rows.fixed / PAGE_TOKENS),
                                       .causal = settings->causal,
                                       .window = (uint32_t)settings->window,
                                       .scale = settings->scale,
                                       .soft_cap = settings->soft_cap},
                         .group = settings->heads / settings->kv_heads,
                         .context = MIN(attention_reach(query->graph, node), query->length)};
    job.row_work = 2 * (double)(job.context * settings->heads * (key_size + value_size));

    /* A few tokens are likely of different sequences, which share no keys. */
    bool few = value_rows(query_value(query, node->result), query->bounds) <= FEW_TOKENS;
    job.queries = few ? FEW_QUERIES : MAX_QUERIES;
    while (job.queries * round_up(key_size, 4) > QUERY_FLOATS) job.queries /= 2;
    return job;
}

static size_t splits_for(const step_query *query, const attention_job *job, size_t rows) {
    size_t groups = ceil_div(rows * job->group, job->queries) * job->arguments.kv_heads;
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

static void list_attention(dispatch_list *list) {
    const step_query *query = &list->query;
    const graph_node *node = query->nodes;
    attention_job job = job_of(query);
    size_t splits = splits_for(query, &job, list->shape.slice_rows);
    job.arguments.splits = (uint32_t)splits;

    dispatch made = new_dispatch(list, SHADER_ATTENTION);
    uint32_t *constants = made.kernel.constants;
    constants[CONSTANT_MODE] = node->attention.soft_cap != 0;
    constants[CONSTANT_ALIGNED] =
        job.arguments.key_size % 4 == 0 && job.arguments.value_size % 4 == 0;
    constants[CONSTANT_BATCH] = (uint32_t)job.queries;
    constants[CONSTANT_AHEAD] = (uint32_t)list->vk->shapes.ahead;
    constants[CONSTANT_KEY_TYPE] = state_type(query_value(query, node->operands[ATTENTION_KEYS]));
    constants[CONSTANT_VALUE_TYPE] =
        state_type(query_value(query, node->operands[ATTENTION_VALUES]));
    made.push.attention = job.arguments;
    made.groups[0] = (uint32_t)ceil_div(list->rows * job.group, job.queries);
    made.groups[1] = job.arguments.kv_heads;
    made.groups[2] = (uint32_t)splits;
    made.work = job.row_work * (double)list->rows;
    for (int i = 0; i < node->operand_count; i++) {
        bool by_token =
            i == ATTENTION_QUERIES || i == ATTENTION_POSITIONS || i == ATTENTION_SEQUENCES;
        (by_token ? bind_rows : bind_whole)(list, &made, 1 + i, node->operands[i]);
    }
    if (splits > 1) {
        bind_region(list, &made, SLOT_RESULT, list->scratch, row_scratch(&job, splits));
        add_dispatch(list, &made);
        made = new_dispatch(list, SHADER_COMBINE);
        made.push.attention = job.arguments;
        made.groups[0] = job.arguments.heads;
        bind_region(list, &made, 1, list->scratch, row_scratch(&job, splits));
    }
    bind_rows(list, &made, SLOT_RESULT, node->result);
    add_dispatch(list, &made);
}

const kernel_family attention_kernels = {describe_attention, list_attention};
