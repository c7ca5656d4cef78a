/* The CPU as a device: choosing its tier, and compiling and replaying a list of tasks. */
#include "backend/cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/task.h"
#include "backend/cpu/weights.h"
#include "backend/host.h"
#include "base/alloc.h"
#include "os/cpu_features.h"
#include "os/resources.h"

enum { MODEL_NAME_SIZE = 64 };

struct device_program {
    const schedule *plan;
    value_place *places;
    cpu_task *tasks; /* one for each step */
};

static const struct {
    void (*describe)(const task_query *query, cpu_task *task);
    void (*run)(const cpu_task *task, const cpu_run *run);
} task_kinds[] = {
    [TASK_MATMUL] = {describe_matmul, run_matmul},
    [TASK_ATTENTION] = {describe_attention, run_attention},
    [TASK_CONV] = {describe_conv, run_conv},
    [TASK_SHORT_CONV] = {describe_short_conv, run_short_conv},
    [TASK_CAUSAL_CONV] = {describe_causal_conv, run_causal_conv},
    [TASK_SCAN] = {describe_scan, run_scan},
    [TASK_TOP_BLOCKS] = {describe_top_blocks, run_top_blocks},
    [TASK_ROWS] = {describe_rows, run_rows},
};

static keel_status cpu_enumerate(const driver_info *driver, device_info *found, size_t capacity,
                                 size_t *count, keel_error *err) {
    (void)driver, (void)err;
    *count = MIN(capacity, 1);
    if (!*count) return KEEL_OK;
    *found = (device_info){
        .backend = &cpu_backend, .name = "cpu", .kind = DEVICE_CPU, .free_bytes = usable_memory()};
    cpu_model_name(found->description, MODEL_NAME_SIZE);
    return KEEL_OK;
}

static keel_status choose_tier(const char *cap, const cpu_tier **best, keel_error *err) {
    if (!cap) cap = getenv("KEEL_CPU");
    char names[128] = "";
    const cpu_tier *tier = *best = cpu_tier_at(0);
    for (size_t i = 0; tier; tier = cpu_tier_at(++i)) {
        if (cpu_tier_runs_here(tier)) *best = tier;
        if (cap && strcmp(cap, tier->name) == 0) return KEEL_OK;
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", tier->name);
    }
    if (!cap || !*cap) return KEEL_OK;
    error_set(err, KEEL_ERROR_ARGUMENT, "", "KEEL_CPU names an unknown instruction set, '%s'", cap);
    error_remedy(err, "unset it, or use one of: %s", names);
    return KEEL_ERROR_ARGUMENT;
}

static void cpu_close(device *dev) {
    if (dev) pool_free(((cpu_device *)dev)->pool);
    mem_free(dev);
}

static keel_status cpu_open(const device_info *info, const device_options *options, device **opened,
                            keel_error *err) {
    const cpu_tier *tier;
    TRY(choose_tier(options->instruction_cap, &tier, err));
    cpu_device *cpu = NEW(cpu_device);
    if (!cpu) return FAIL_MEMORY(err, "the CPU device");
    keel_status status = pool_create(options->threads, &cpu->pool, err);
    if (status != KEEL_OK) {
        cpu_close(&cpu->base);
        return status;
    }
    int threads = pool_size(cpu->pool);
    cpu->base = (device){*info, threads};
    cpu->kernels = tier->kernels;
    cpu->streams_unaided = cpu_streams_best_unaided();
    snprintf(cpu->base.info.description, sizeof info->description, "%.*s, %s, %d thread%s",
             MODEL_NAME_SIZE, info->description, tier->name, threads, threads == 1 ? "" : "s");
    *opened = &cpu->base;
    return KEEL_OK;
}

static void describe_task(const task_query *query, cpu_task *task) {
    for (size_t kind = 0; kind < COUNT_OF(task_kinds); kind++) {
        *task = (cpu_task){.offer = {.kernel = (int)kind, .overwritable = NO_VALUE},
                           .nodes = &query->graph->nodes[query->first_node]};
        task_kinds[kind].describe(query, task);
        if (task->offer.node_count) return;
    }
}

static step_offer cpu_query_step(device *dev, const graph *g, const weight_layout *layouts,
                                 const symbol_sizes *bounds, size_t first_node, size_t node_limit) {
    (void)layouts;
    node_limit = MIN(node_limit, g->node_count - first_node);
    cpu_task task;
    describe_task(&(task_query){(cpu_device *)dev, g, bounds, first_node, node_limit}, &task);
    return task.offer;
}

static void cpu_drop(device *dev, device_program *program) {
    (void)dev;
    if (!program) return;
    mem_free(program->places);
    mem_free(program->tasks);
    mem_free(program);
}

static keel_status compile_step(const cpu_device *cpu, device_program *program, size_t index,
                                keel_error *err) {
    const schedule *plan = program->plan;
    const schedule_step *step = &plan->steps[index];
    cpu_task *task = &program->tasks[index];
    describe_task(
        &(task_query){cpu, plan->graph, &plan->bounds, step->first_node, step->offer.node_count},
        task);
    if (task->offer.node_count != step->offer.node_count ||
        task->offer.hidden_results != step->offer.hidden_results ||
        task->offer.scratch_bytes > step->scratch.size)
        return FAIL(err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                    "step %zu is not one that the CPU offered", index);
    task->scratch = host_address(step->scratch);
    for (size_t i = 0; task->offer.kernel == TASK_ROWS && i < task->offer.node_count; i++)
        if (task->offer.hidden_results >> i & 1)
            program->places[task->nodes[i].result] =
                (value_place){task->scratch + task->hidden_at[i], 0, task->thread_bytes};
    return KEEL_OK;
}

static keel_status cpu_compile(device *dev, const verified_schedule *verified,
                               device_program **compiled, keel_error *err) {
    const schedule *plan = verified_contents(verified);
    device_program *program = NEW(device_program);
    if (!program) return FAIL_MEMORY(err, "the CPU's task list");
    program->plan = plan;
    program->places = NEW_ARRAY(value_place, plan->graph->value_count);
    program->tasks = NEW_ARRAY(cpu_task, plan->step_count);
    keel_status status =
        program->places && program->tasks ? KEEL_OK : FAIL_MEMORY(err, "the CPU's task list");
    for (value_id v = 0; status == KEEL_OK && (size_t)v < plan->graph->value_count; v++) {
        const graph_value *value = &plan->graph->values[v];
        size_t stride = value_is_one_row(value) ? 0 : value->stride;
        program->places[v] = (value_place){host_value_address(plan, v), stride, 0};
    }
    for (size_t i = 0; status == KEEL_OK && i < plan->step_count; i++)
        status = compile_step((cpu_device *)dev, program, i, err);
    if (status == KEEL_OK)
        *compiled = program;
    else
        cpu_drop(dev, program);
    return status;
}

static keel_status cpu_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                              keel_error *err) {
    atomic_bool out_of_range = false;
    cpu_run run = {(cpu_device *)dev, program->plan, program->places, sizes, &out_of_range};
    for (size_t i = 0; i < program->plan->step_count; i++) {
        const cpu_task *task = &program->tasks[i];
        task_kinds[task->offer.kernel].run(task, &run);
        if (out_of_range)
            return FAIL(
                err, KEEL_ERROR_ARGUMENT, "check the inputs of the run",
                "an id, slot, sequence or page is out of range, in the step that ends in %s",
                op_name(task->nodes[task->offer.node_count - 1].op));
    }
    return KEEL_OK;
}

const backend cpu_backend = {
    .name = "cpu",
    .features = FEATURE(REPEATED_ROW) | FEATURE(GROUPED_NORM) | FEATURE(ROPE_HALVES) |
                FEATURE(PARTIAL_ROPE) | FEATURE(F16_STATE) | FEATURE(Q8_0_STATE) |
                FEATURE(GROUPED_QUERIES) | FEATURE(UNEQUAL_HEAD_SIZES) | FEATURE(CAPPED_SCORES) |
                FEATURE(BIDIRECTIONAL) | FEATURE(WINDOW) | FEATURE(EXPERT_INPUTS) |
                FEATURE(DILATION) | FEATURE(TRANSPOSED_CONV) | FEATURE(VALUE_PER_HEAD) |
                FEATURE(SEVERAL_IDS) | FEATURE(POSITION_AXES) | FEATURE(EXPERT_GROUPS) |
                FEATURE(MANY_CHOICES) | FEATURE(WIDE_KEYS) | FEATURE(LATENT_VALUES) |
                FEATURE(SINKS) | FEATURE(CHOSEN_BLOCKS) | FEATURE(SPANS) | FEATURE(Q4_0_STATE) |
                FEATURE(Q4_1_STATE),
    .enumerate = cpu_enumerate,
    .open = cpu_open,
    .close = cpu_close,
    .query_weight = cpu_query_weight,
    .query_step = cpu_query_step,
    .allocate = host_allocate,
    .release = host_release,
    .load_weight = cpu_load_weight,
    .write = host_write,
    .read = host_read,
    .compile = cpu_compile,
    .drop = cpu_drop,
    .submit = cpu_submit,
    .wait = host_wait,
};
