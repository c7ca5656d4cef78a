/* A program is a list of launches, captured once as a graph where the driver has those. Row counts
 * are read from device memory, so one graph serves every size up to the bounds. */
#include "backend/gpu/memory.h"
#include "backend/gpu/modules.h"
#include "backend/gpu/persistent.h"
#include "backend/gpu/weights.h"
#include "base/alloc.h"
#include "base/log.h"

/* A larger output takes long to copy, so that a second wait hardly counts. */
#define MOST_EARLY_BYTES (STAGING_BYTES / MAX_EARLY_OUTPUTS - MIB)

struct device_program {
    listed_launch *launches;
    size_t count;
    gpu_pointer counts;          /* see launch_list */
    uint32_t sizes[MAX_SYMBOLS]; /* as they stand there */
    gpu_replay *replay;
    gpu_pointer phases; /* if not zero, this one launch stands for the list */
    gpu_launch persistent;
    struct {
        gpu_pointer at;
        graph_value value;
    } outputs[MAX_EARLY_OUTPUTS];
    size_t output_count;
};

static int launch_one(gpu_device *gpu, const gpu_launch *launch) {
    if (gpu->vendor->launch) return gpu->vendor->launch(gpu, launch);
    return gpu_launch_plainly(gpu, launch);
}

int gpu_launch_plainly(gpu_device *gpu, const gpu_launch *launch) {
    return gpu->api.launch(launch->function, launch->blocks[0], launch->blocks[1],
                           launch->blocks[2], launch->threads, 1, 1, launch->shared_bytes,
                           gpu->stream, (void *[]){(void *)&launch->arguments}, NULL);
}

static int launch_all(gpu_device *gpu, const device_program *program) {
    if (program->phases) return launch_one(gpu, &program->persistent);
    int code = 0;
    for (size_t i = 0; i < program->count && !code; i++)
        code = launch_one(gpu, &program->launches[i].launch);
    return code;
}

/* Any fault of a launch's own shows again when it is made plainly. */
static void capture(gpu_device *gpu, device_program *program) {
    gpu_api *api = &gpu->api;
    gpu_graph *captured = NULL;
    gpu_replay *replay = NULL;
    int code = api->begin_capture(gpu->stream, GPU_CAPTURE_THREAD_LOCAL);
    if (!code) {
        code = launch_all(gpu, program);
        int ended = api->end_capture(gpu->stream, &captured);
        if (!code) code = ended;
    }
    if (!code) code = api->instantiate(&replay, captured, 0);
    if (captured) api->destroy_graph(captured);
    if (!code) {
        program->replay = replay;
        return;
    }
    api->has_graphs = false;
    log_line(LOG_INFO, "%s cannot capture a graph (%s), so kernels are launched one by one",
             gpu->base.info.name, gpu->vendor->error_name(gpu, code));
}

static keel_status write_counts(gpu_device *gpu, const graph *g, device_program *program,
                                keel_error *err) {
    size_t bytes = (MAX_SYMBOLS + g->value_count) * sizeof(uint32_t);
    TRY(gpu_allocate_at(gpu, bytes, &program->counts, err));
    uint32_t *counts = mem_alloc(bytes, 1);
    if (!counts) return FAIL_MEMORY(err, "the counts of rows");
    for (size_t i = 0; i < g->value_count; i++)
        counts[MAX_SYMBOLS + i] = (uint32_t)g->values[i].rows.fixed;
    keel_status status = gpu_upload(gpu, program->counts, counts, bytes, err);
    mem_free(counts);
    return status;
}

static void find_outputs(const schedule *plan, device_program *program) {
    const graph *g = plan->graph;
    for (const schedule_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (size_t i = 0; i < step->offer.node_count; i++) {
            value_id id = g->nodes[step->first_node + i].result;
            if (g->values[id].role != ROLE_OUTPUT || program->output_count == MAX_EARLY_OUTPUTS)
                continue;
            program->outputs[program->output_count].at = gpu_address(plan->homes[id].memory);
            program->outputs[program->output_count++].value = g->values[id];
        }
}

static void expect_outputs(gpu_device *gpu, const device_program *program,
                           const symbol_sizes *sizes) {
    memset(gpu->outputs, 0, sizeof gpu->outputs);
    early_output *next = gpu->outputs;
    for (size_t i = 0; i < program->output_count; i++) {
        const graph_value *value = &program->outputs[i].value;
        size_t size = value_rows(value, sizes) * value->stride;
        if (size && size <= MOST_EARLY_BYTES)
            *next++ = (early_output){.at = program->outputs[i].at, .size = size};
    }
}

static launch_list list_launches(const gpu_device *gpu, const gpu_traits *traits,
                                 const schedule *plan, const device_program *program,
                                 keel_error *err) {
    launch_list list = {.plan = plan,
                        .counts = program->counts,
                        .fault = gpu->fault,
                        .lattices = gpu->lattices,
                        .err = err};
    for (size_t i = 0; i < plan->step_count; i++) gpu_list_step(&list, traits, &plan->steps[i]);
    return list;
}

static keel_status try_persistent(gpu_device *gpu, const schedule *plan, device_program *program,
                                  keel_error *err) {
    gpu_traits traits = gpu_phase_traits(gpu->traits);
    launch_list list = list_launches(gpu, &traits, plan, program, err);
    keel_status status = list.status;
    if (status == KEEL_OK)
        status = gpu_join_phases(gpu, &list, &program->persistent, &program->phases, err);
    mem_free(list.items);
    return status;
}

static keel_status fill_program(gpu_device *gpu, const schedule *plan, device_program *program,
                                keel_error *err) {
    TRY(write_counts(gpu, plan->graph, program, err));
    TRY(gpu_load_lattices(gpu, plan->graph, err));
    find_outputs(plan, program);
    if (gpu->traits.has_phase) TRY(try_persistent(gpu, plan, program, err));
    if (program->phases) return gpu_finish(gpu, err);
    launch_list list = list_launches(gpu, &gpu->traits, plan, program, err);
    program->launches = list.items;
    program->count = list.count;
    TRY(list.status);
    TRY(gpu_find_functions(gpu, program->launches, program->count, err));
    TRY(gpu_finish(gpu, err));
    if (gpu->api.has_graphs && program->count) capture(gpu, program);
    return KEEL_OK;
}

keel_status gpu_compile(device *dev, const verified_schedule *verified, device_program **program,
                        keel_error *err) {
    *program = NULL;
    TRY(gpu_enter((gpu_device *)dev, err));
    device_program *made = NEW(device_program);
    if (!made) return FAIL_MEMORY(err, "a program");
    keel_status status = fill_program((gpu_device *)dev, verified_contents(verified), made, err);
    if (status == KEEL_OK)
        *program = made;
    else
        gpu_drop(dev, made);
    return status;
}

void gpu_drop(device *dev, device_program *program) {
    gpu_device *gpu = (gpu_device *)dev;
    if (!program) return;
    gpu->vendor->enter(gpu);
    gpu_release_at(gpu, program->counts);
    gpu_release_at(gpu, program->phases);
    if (program->replay) gpu->api.destroy_replay(program->replay);
    mem_free(program->launches);
    mem_free(program);
}

keel_status gpu_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                       keel_error *err) {
    gpu_device *gpu = (gpu_device *)dev;
    TRY(gpu_enter(gpu, err));
    uint32_t wanted[MAX_SYMBOLS];
    for (size_t i = 0; i < MAX_SYMBOLS; i++) wanted[i] = (uint32_t)sizes->of[i];
    if (memcmp(wanted, program->sizes, sizeof wanted) != 0) {
        TRY(gpu_upload(gpu, program->counts, wanted, sizeof wanted, err));
        memcpy(program->sizes, wanted, sizeof wanted);
    }
    int code =
        program->replay ? gpu->api.replay(program->replay, gpu->stream) : launch_all(gpu, program);
    gpu->is_running = true;
    expect_outputs(gpu, program, sizes);
    return gpu_check(gpu, code, "launch its kernels", err);
}

keel_status gpu_wait(device *dev, keel_error *err) {
    gpu_device *gpu = (gpu_device *)dev;
    uint32_t fault;
    gpu->is_running = false;
    TRY(gpu_enter(gpu, err));
    TRY(gpu_finish_run(gpu, &fault, err));
    if (!fault) return KEEL_OK;
    TRY(gpu_upload(gpu, gpu->fault, &(uint32_t){0}, sizeof fault, err));
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_REPORT, "%s met an index that is out of range",
                op_name((op_kind)MIN(fault - 1, OP_COUNT - 1)));
}
