#include "cluster/shares.h"

#include <math.h>

#include "base/alloc.h"
#include "plan/states.h"

/* The context that keel plans for, unless it is given. It then takes what fits beside the layers.
 */
enum { PLANNED_CONTEXT = 4096 };

/* A speed this near to a higher one counts as equal to it, so that noise moves no layer. A brief
 * load can halve a measurement, so like machines may be further apart. */
static const double NEAR = 0.8, NEAR_IF_ALIKE = 1.0 / 3;
/* Work past the last cache is only for tokens with logits: all of a stream's, and one of a
 * prompt's. */
static const double OUTPUT_PART = 0.25;
static const double OVERFLOW_COST = 1e30;

typedef struct {
    /* Sums over the layers before each. The embedding counts with the first, and the output with
     * the last. Work is the bytes that a token is multiplied by. */
    double bytes[MAX_LAYERS + 1], work[MAX_LAYERS + 1];
    double buffers; /* that any stage needs */
    size_t layers;
    rank_power powers[MAX_STAGES];
    const double *parts;
    /* For so many stages that end before a layer: the least cost, and where the last one starts. */
    double best[MAX_STAGES + 1][MAX_LAYERS + 1];
    uint32_t start[MAX_STAGES + 1][MAX_LAYERS + 1];
} problem;

static double stored_bytes(const graph_value *value) {
    if (value->role != ROLE_WEIGHT) return (double)state_bytes(value);
    return (double)(value->matrices * value->rows.fixed * value->stride);
}

static double work_of(const graph *g, const graph_node *node) {
    if (!op_is_product(node->op)) return 0;
    const graph_value *weight = &g->values[node->operands[0]];
    size_t used = node->op == OP_EXPERT_MATMUL ? g->values[node->operands[2]].cols : 1;
    return (double)(used * weight->rows.fixed * weight->stride);
}

/* `counted_in` has, for each value, one more than the last layer that it was counted in. */
static void add_nodes(problem *p, const forward_pass *pass, size_t *counted_in) {
    const graph *g = pass->graph;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        size_t after = MIN(MAX(node->layer, 1), p->layers);
        bool is_for_all = g->values[node->result].rows.symbol == pass->token_symbol;
        p->work[after] += work_of(g, node) * (is_for_all ? 1 : OUTPUT_PART);
        for (int j = 0; j < node->operand_count; j++) {
            const graph_value *value = &g->values[node->operands[j]];
            size_t *counted = &counted_in[node->operands[j]];
            if (*counted == after || (*counted && value->role == ROLE_STATE)) continue;
            *counted = after;
            p->bytes[after] += stored_bytes(value);
        }
    }
    for (size_t i = 1; i <= p->layers; i++) {
        p->bytes[i] += p->bytes[i - 1];
        p->work[i] += p->work[i - 1];
    }
}

static keel_status measure_layers(problem *p, const model *m, engine_options options,
                                  keel_error *err) {
    if (!options.context)
        options.context = MIN(model_describe(m)->trained_context, PLANNED_CONTEXT);
    device *cpu;
    memory_needs needs;
    TRY(device_open(NULL, &(device_options){.threads = 1}, &cpu, err));
    keel_status status = memory_count(m, cpu, &options, &needs, err);
    device_close(cpu);
    TRY(status);
    p->buffers = (double)needs.buffers;
    blueprint print;
    TRY(blueprint_build(m, &options, options.context, &print, err));
    size_t *counted_in = NEW_ARRAY(size_t, print.pass.graph->value_count);
    if (counted_in) add_nodes(p, &print.pass, counted_in);
    status = counted_in ? KEEL_OK : FAIL_MEMORY(err, "sharing out the layers");
    mem_free(counted_in);
    blueprint_free(&print);
    return status;
}

static rank_power evened(rank_power own, const rank_power *all, size_t ranks) {
    rank_power even = own;
    for (const rank_power *other = all; other < all + ranks; other++) {
        double least = other->hardware == own.hardware ? NEAR_IF_ALIKE : NEAR;
        if (own.cpu_speed > least * other->cpu_speed)
            even.cpu_speed = MAX(even.cpu_speed, other->cpu_speed);
        if (own.gpu_speed > least * other->gpu_speed)
            even.gpu_speed = MAX(even.gpu_speed, other->gpu_speed);
    }
    return even;
}

/* The sum of work times time is least where the times are equal. A share that does not fit costs
 * more than any that does, and least where the ranks overflow in proportion to their memory. */
static double cost_of(const problem *p, size_t rank, size_t first, size_t end) {
    if (p->parts) return (double)((end - first) * (end - first)) / p->parts[rank];
    const rank_power *power = &p->powers[rank];
    double bytes = p->bytes[end] - p->bytes[first] + p->buffers;
    double work = p->work[end] - p->work[first], room = (double)(power->gpu_room + power->cpu_room);
    double on_gpu = MIN((double)power->gpu_room / bytes, 1), over = MAX(bytes - room, 0);
    double seconds = work * (on_gpu / power->gpu_speed + (1 - on_gpu) / power->cpu_speed);
    return work * seconds + OVERFLOW_COST * over * over / (room + 1);
}

static void search(problem *p, const model *m, size_t ranks) {
    bool can_start[MAX_LAYERS];
    for (uint32_t i = 0; i < p->layers; i++) can_start[i] = !i || model_can_cut(m, i);
    for (size_t stages = 0; stages <= ranks; stages++) {
        for (size_t end = 0; end <= p->layers; end++) {
            double *best = &p->best[stages][end];
            *best = stages || end ? INFINITY : 0;
            for (uint32_t first = 0; stages && first < end; first++) {
                double cost = p->best[stages - 1][first] +
                              cost_of(p, rank_of_stage(stages - 1, ranks), first, end);
                if (!can_start[first] || !(cost < *best)) continue;
                *best = cost;
                p->start[stages][end] = first;
            }
        }
    }
}

static keel_status read_result(const problem *p, size_t ranks, stage_range *stages,
                               keel_error *err) {
    size_t most = ranks;
    while (most > 1 && isinf(p->best[most][p->layers])) most--;
    if (most < ranks)
        return FAIL(
            err, KEEL_ERROR_LIMIT, "start fewer ranks",
            "the job has %zu ranks, and this model's %zu layers can be shared among at most "
            "%zu",
            ranks, p->layers, most);
    for (size_t stage = ranks, end = p->layers; stage; end = p->start[stage--][end])
        stages[rank_of_stage(stage - 1, ranks)] =
            (stage_range){.before = p->start[stage][end], .after = (uint32_t)(p->layers - end)};
    return KEEL_OK;
}

keel_status share_layers(const model *m, const engine_options *options, const rank_power *powers,
                         const double *parts, size_t ranks, stage_range *stages, keel_error *err) {
    problem *p = NEW(problem);
    if (!p) return FAIL_MEMORY(err, "sharing out the layers");
    p->layers = model_describe(m)->layers;
    p->parts = parts;
    for (size_t rank = 0; rank < ranks; rank++)
        p->powers[rank] = evened(powers[rank], powers, ranks);
    keel_status status = parts ? KEEL_OK : measure_layers(p, m, *options, err);
    if (status == KEEL_OK) {
        search(p, m, ranks);
        status = read_result(p, ranks, stages, err);
    }
    mem_free(p);
    return status;
}
