#include "backend/reference/reference.h"

#include "backend/host.h"
#include "backend/reference/ops.h"
#include "base/alloc.h"
#include "os/resources.h"

struct device_program {
    const schedule *plan;
};

static keel_status enumerate(const driver_info *driver, device_info *found, size_t capacity,
                             size_t *count, keel_error *err) {
    (void)driver, (void)err;
    *count = MIN(capacity, 1);
    if (*count)
        *found = (device_info){.backend = &reference_backend,
                               .name = "reference",
                               .description = "plain loops on one thread",
                               .kind = DEVICE_SOFTWARE,
                               .free_bytes = usable_memory()};
    return KEEL_OK;
}

static keel_status open_device(const device_info *info, const device_options *options,
                               device **opened, keel_error *err) {
    (void)options;
    *opened = NEW(device);
    if (!*opened) return FAIL_MEMORY(err, "the reference device");
    **opened = (device){*info, 1};
    return KEEL_OK;
}

static void close_device(device *dev) {
    mem_free(dev);
}

static weight_layout query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    (void)dev, (void)usage;
    return (weight_layout){LAYOUT_PLAIN, weight->matrices * weight->rows.fixed * weight->stride};
}

static step_offer query_step(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first_node, size_t node_limit) {
    (void)dev, (void)layouts, (void)bounds, (void)node_limit;
    const graph_node *node = &g->nodes[first_node];
    step_offer offer = {.node_count = reference_has(node->op), .overwritable = NO_VALUE};
    switch (node->op) {
    case OP_MATMUL:
    case OP_EXPERT_MATMUL:
        offer.scratch_bytes = g->values[node->operands[0]].cols * sizeof(float);
        break;
    case OP_CAUSAL_CONV:
    case OP_SCAN:
        offer.scratch_bytes = g->values[node->operands[RECURRENT_SLOTS]].stride +
                              g->values[node->operands[RECURRENT_LOG]].stride;
        break;
    case OP_TOP_BLOCKS:
        offer.scratch_bytes = g->values[node->result].cols * 32 * sizeof(float);
        break;
    case OP_RMS_NORM:
    case OP_ADD:
    case OP_MUL:
    case OP_SCALE:
    case OP_SOFT_CAP:
    case OP_GLU:
    case OP_ROPE:
    case OP_LAYER_NORM:
    case OP_ACTIVATE:
    case OP_SNAKE:
        offer.overwritable = node->operands[0];
        break;
    default:
        break;
    }
    return offer;
}

static keel_status load_weight(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err) {
    (void)dev, (void)layout;
    return host_load_plain(source, to, err);
}

static keel_status compile(device *dev, const verified_schedule *verified, device_program **program,
                           keel_error *err) {
    (void)dev;
    *program = NEW(device_program);
    if (!*program) return FAIL_MEMORY(err, "a program");
    (*program)->plan = verified_contents(verified);
    return KEEL_OK;
}

static void drop(device *dev, device_program *program) {
    (void)dev;
    mem_free(program);
}

static keel_status submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    (void)dev;
    const schedule *plan = program->plan;
    for (size_t i = 0; i < plan->step_count; i++)
        TRY(reference_run_node(plan, plan->steps[i].first_node, plan->steps[i].scratch, sizes,
                               err));
    return KEEL_OK;
}

const backend reference_backend = {
    .name = "reference",
    .features = FEATURE(REPEATED_ROW) | FEATURE(GROUPED_NORM) | FEATURE(ROPE_HALVES) |
                FEATURE(PARTIAL_ROPE) | FEATURE(F16_STATE) | FEATURE(Q8_0_STATE) |
                FEATURE(GROUPED_QUERIES) | FEATURE(UNEQUAL_HEAD_SIZES) | FEATURE(CAPPED_SCORES) |
                FEATURE(BIDIRECTIONAL) | FEATURE(WINDOW) | FEATURE(EXPERT_INPUTS) |
                FEATURE(DILATION) | FEATURE(TRANSPOSED_CONV) | FEATURE(VALUE_PER_HEAD) |
                FEATURE(SEVERAL_IDS) | FEATURE(POSITION_AXES) | FEATURE(EXPERT_GROUPS) |
                FEATURE(MANY_CHOICES) | FEATURE(WIDE_KEYS) | FEATURE(LATENT_VALUES) |
                FEATURE(SINKS) | FEATURE(CHOSEN_BLOCKS) | FEATURE(SPANS) | FEATURE(Q4_0_STATE) |
                FEATURE(Q4_1_STATE),
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .query_weight = query_weight,
    .query_step = query_step,
    .allocate = host_allocate,
    .release = host_release,
    .load_weight = load_weight,
    .write = host_write,
    .read = host_read,
    .compile = compile,
    .drop = drop,
    .submit = submit,
    .wait = host_wait,
};
