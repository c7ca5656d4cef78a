/* A run copies the sizes and inputs from their mirrors, dispatches, and copies the outputs and the
 * fault flags back, so the host only writes memory, submits, waits once and reads memory. */
#include "backend/vulkan/program.h"

#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/profile.h"
#include "base/alloc.h"
#include "base/strings.h"

_Static_assert(sizeof(((dispatch *)0)->push) <= PUSH_BYTES, "every device has this much to push");

/* Of starting a dispatch and draining the device after it, in arithmetic operations. */
#define DISPATCH_WORK 5e6

struct device_program {
    /* Cells: the sizes, then a fault flag for each dispatch. Each is bound on its own. */
    memory_block cells, cells_on_host;
    size_t cell_bytes, dispatch_count;
    op_kind *ops; /* of each dispatch */
    VkDescriptorPool descriptors;
    VkCommandPool pool;
    VkCommandBuffer *commands; /* one for each submit */
    size_t command_count, command_capacity;
    profile *times;
};

static bool is_port(const schedule *plan, value_id id, value_role role) {
    const graph_value *value = &plan->graph->values[id];
    return value->role == role && value->root == id && plan->homes[id].memory.size;
}

/* The host reaches the temporaries that cross between devices by their offsets, which do not say
 * whether an annex is meant. So a plan that is split must need none. */
static keel_status check_part(const vulkan_device *vk, const schedule *plan, keel_error *err) {
    size_t nodes = 0;
    for (size_t i = 0; i < plan->step_count; i++) nodes += plan->steps[i].offer.node_count;
    for (size_t id = 0; nodes < plan->graph->node_count && id < plan->graph->value_count; id++) {
        const device_buffer *arena = plan->homes[id].memory.buffer;
        if (plan->graph->values[id].role == ROLE_TEMPORARY && arena &&
            arena->size > vk->policy.block_bytes)
            return FAIL(err, KEEL_ERROR_LIMIT, "use a smaller batch (-ub)",
                        "a batch needs %s of scratch on %s, and only %s is allowed there when "
                        "devices share a model",
                        format_size(arena->size).text, vk->base.info.name,
                        format_size(vk->policy.block_bytes).text);
    }
    return KEEL_OK;
}

static void list_outputs(dispatch_list *list, const schedule_step *step) {
    const schedule *plan = list->plan;
    value_id id = plan->graph->nodes[step->first_node + step->offer.node_count - 1].result;
    if (list->status != KEEL_OK || !is_port(plan, id, ROLE_OUTPUT)) return;
    region mirror;
    list->status = memory_mirror(list->vk, plan->homes[id].memory, false, &mirror, list->err);
    if (list->status == KEEL_OK) list_copy(list, id, mirror, TO_MIRROR);
}

static bool is_made_by_plan(const schedule *plan, const graph_value *value) {
    const schedule_step *last = &plan->steps[plan->step_count - 1];
    return (size_t)value->producer >= plan->steps->first_node &&
           (size_t)value->producer < last->first_node + last->offer.node_count;
}

/* Temporaries that come from another device, or go to one. They pass through a mirror of their
 * whole buffer, where each lives as long as it does in the buffer itself. */
static void list_crossings(dispatch_list *list, copy_direction direction) {
    const schedule *plan = list->plan;
    const graph *g = plan->graph;
    for (const graph_node *node = g->nodes; node < g->nodes + g->node_count; node++) {
        if (node->op != OP_COPY || list->status != KEEL_OK) continue;
        value_id id = direction == TO_MIRROR ? node->operands[0] : node->result;
        device_memory home = plan->homes[id].memory;
        if (!is_port(plan, id, ROLE_TEMPORARY) ||
            (direction == TO_MIRROR && !is_made_by_plan(plan, &g->values[id])))
            continue;
        region mirror;
        device_memory whole = {home.buffer, 0, home.buffer->size};
        list->status = memory_mirror(list->vk, whole, false, &mirror, list->err);
        if (list->status == KEEL_OK)
            list_copy(list, id, region_part(mirror, home.offset, home.size), direction);
    }
}

static void list_schedule(dispatch_list *list) {
    const schedule *plan = list->plan;
    bool mirrors = !list->vk->policy.shares_memory;
    list->status = check_part(list->vk, plan, list->err);
    if (mirrors) list_crossings(list, FROM_MIRROR);
    list_barrier(list);
    for (size_t i = 0; i < plan->step_count; i++) list_step(list, &plan->steps[i]);
    list_barrier(list);
    for (size_t i = 0; i < plan->step_count; i++) list_outputs(list, &plan->steps[i]);
    if (mirrors) list_crossings(list, TO_MIRROR);
    list_sort(list);
}

static keel_status create_pools(vulkan_device *vk, device_program *program, keel_error *err) {
    size_t count = program->dispatch_count;
    program->cell_bytes = MAX(vk->physical.properties.limits.minStorageBufferOffsetAlignment,
                              MAX_SYMBOLS * sizeof(uint32_t));
    size_t bytes = (1 + count) * program->cell_bytes;
    TRY(block_allocate(vk, bytes, FOR_DEVICE, &program->cells, err));
    TRY(block_allocate(vk, bytes, FOR_HOST, &program->cells_on_host, err));
    program->ops = NEW_ARRAY(op_kind, count);
    if (!program->ops) return FAIL_MEMORY(err, "a Vulkan program");
    uint32_t sets = (uint32_t)MAX(count, 1);
    VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = sets,
                                       .poolSizeCount = 1,
                                       .pPoolSizes = &(VkDescriptorPoolSize){
                                           VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, sets * SLOT_COUNT}};
    TRY(VULKAN_CREATE(vk, CreateDescriptorPool, &info, &program->descriptors,
                      "create a descriptor pool", err));
    return commands_create_pool(vk, &program->pool, err);
}

static VkCommandBuffer current(const device_program *program) {
    return program->commands[program->command_count - 1];
}

static keel_status start_submit(vulkan_device *vk, device_program *program, keel_error *err) {
    if (program->command_count) TRY(commands_end(vk, current(program), err));
    if (!RESERVE(program->commands, program->command_capacity, program->command_count + 1))
        return FAIL_MEMORY(err, "a Vulkan program");
    TRY(commands_allocate(vk, program->pool, &program->commands[program->command_count++], err));
    return commands_begin(vk, current(program), err);
}

static void record_copy(const vulkan_device *vk, const device_program *program, region from,
                        region to) {
    vk->CmdCopyBuffer(current(program), from.buffer, to.buffer, 1,
                      &(VkBufferCopy){from.offset, to.offset, to.size});
}

static keel_status record_inputs(vulkan_device *vk, device_program *program, const schedule *plan,
                                 keel_error *err) {
    commands_order_all(vk, current(program));
    record_copy(vk, program, region_of(&program->cells_on_host), region_of(&program->cells));
    for (value_id id = 0; (size_t)id < plan->graph->value_count; id++) {
        if (!is_port(plan, id, ROLE_INPUT)) continue;
        region mirror, home;
        TRY(memory_mirror(vk, plan->homes[id].memory, true, &mirror, err));
        TRY(memory_locate(vk, plan->homes[id].memory, &home, err));
        record_copy(vk, program, mirror, home);
    }
    commands_order_all(vk, current(program));
    return KEEL_OK;
}

static keel_status make_descriptors(vulkan_device *vk, const device_program *program,
                                    const dispatch *item, size_t index, VkDescriptorSet *set,
                                    keel_error *err) {
    VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = program->descriptors,
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &vk->set_layout};
    TRY(vulkan_check(vk, vk->AllocateDescriptorSets(vk->handle, &info, set),
                     "create a descriptor set", err));
    /* A slot that the dispatch does not use holds the sizes, like SLOT_SIZES. */
    VkDescriptorBufferInfo buffers[SLOT_COUNT];
    VkWriteDescriptorSet writes[SLOT_COUNT];
    for (uint32_t i = 0; i < SLOT_COUNT; i++) {
        size_t cell = i == SLOT_FAULT ? 1 + index : 0;
        region bound = region_part(region_of(&program->cells), cell * program->cell_bytes,
                                   program->cell_bytes);
        if (i < OPERAND_SLOTS && item->slots[i].buffer) bound = item->slots[i];
        buffers[i] = (VkDescriptorBufferInfo){bound.buffer, bound.offset, bound.size};
        writes[i] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           .dstSet = *set,
                                           .dstBinding = i,
                                           .descriptorCount = 1,
                                           .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                           .pBufferInfo = &buffers[i]};
    }
    vk->UpdateDescriptorSets(vk->handle, SLOT_COUNT, writes, 0, NULL);
    return KEEL_OK;
}

static keel_status record_dispatch(vulkan_device *vk, device_program *program, const dispatch *item,
                                   size_t index, keel_error *err) {
    VkPipeline pipeline;
    VkDescriptorSet set;
    TRY(pipeline_for(vk, &item->kernel, &pipeline, err));
    TRY(make_descriptors(vk, program, item, index, &set, err));
    VkCommandBuffer commands = current(program);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, vk->pipeline_layout, 0, 1,
                              &set, 0, NULL);
    vk->CmdPushConstants(commands, vk->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof item->push, &item->push);
    vk->CmdDispatch(commands, item->groups[0], item->groups[1], item->groups[2]);
    program->ops[index] = item->op;
    return KEEL_OK;
}

static keel_status record(device_program *program, const dispatch_list *list, keel_error *err) {
    vulkan_device *vk = list->vk;
    program->dispatch_count = list->count;
    TRY(create_pools(vk, program, err));
    TRY(profile_create(list, &program->times, err));
    TRY(start_submit(vk, program, err));
    TRY(record_inputs(vk, program, list->plan, err));
    double work = 0;
    for (size_t i = 0; i < list->count; i++) {
        double cost = list->items[i].work + DISPATCH_WORK;
        if (work > 0 && work + cost > vk->policy.submit_work) {
            TRY(start_submit(vk, program, err));
            work = 0;
        }
        work += cost;
        if (starts_phase(list, i)) {
            profile_mark(vk, program->times, current(program));
            if (i) commands_order_dispatches(vk, current(program));
        }
        TRY(record_dispatch(vk, program, &list->items[i], i, err));
    }
    profile_mark(vk, program->times, current(program));
    commands_order_all(vk, current(program));
    record_copy(vk, program, region_of(&program->cells), region_of(&program->cells_on_host));
    commands_order_all(vk, current(program));
    return commands_end(vk, current(program), err);
}

keel_status vulkan_compile(device *dev, const verified_schedule *verified,
                           device_program **compiled, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(vulkan_check_alive(vk, err));
    device_program *program = NEW(device_program);
    if (!program) return FAIL_MEMORY(err, "a Vulkan program");
    dispatch_list list = {.vk = vk, .plan = verified_contents(verified), .err = err};
    size_t pipelines_before = vk->pipeline_count;
    list_schedule(&list);
    keel_status status = list.status == KEEL_OK ? record(program, &list, err) : list.status;
    mem_free(list.items);
    if (status != KEEL_OK) {
        vulkan_drop(dev, program);
        return status;
    }
    if (vk->pipeline_count > pipelines_before) pipelines_save(vk);
    *compiled = program;
    return KEEL_OK;
}

void vulkan_drop(device *dev, device_program *program) {
    vulkan_device *vk = (vulkan_device *)dev;
    if (!program) return;
    if (vk->running == program) vulkan_wait(dev, &(keel_error){0});
    if (!vk->hung) {
        vk->DestroyCommandPool(vk->handle, program->pool, NULL);
        vk->DestroyDescriptorPool(vk->handle, program->descriptors, NULL);
    }
    profile_finish(vk, program->times);
    block_free(vk, &program->cells);
    block_free(vk, &program->cells_on_host);
    mem_free(program->ops);
    mem_free(program->commands);
    mem_free(program);
}

keel_status vulkan_submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    TRY(vulkan_wait(dev, err));
    uint32_t *cells = (uint32_t *)program->cells_on_host.mapped;
    memset(cells, 0, program->cells_on_host.size);
    for (size_t i = 0; i < MAX_SYMBOLS; i++) cells[i] = (uint32_t)sizes->of[i];
    TRY(queue_submit(vk, program->commands, program->command_count, err));
    vk->running = program;
    return KEEL_OK;
}

keel_status vulkan_wait(device *dev, keel_error *err) {
    vulkan_device *vk = (vulkan_device *)dev;
    const device_program *program = vk->running;
    vk->running = NULL;
    TRY(queue_wait(vk, err));
    if (program) profile_add_run(vk, program->times);
    for (size_t i = 0; program && i < program->dispatch_count; i++)
        if (program->cells_on_host.mapped[(1 + i) * program->cell_bytes])
            return FAIL(err, KEEL_ERROR_ARGUMENT, "check the inputs of the run",
                        "an id, slot, sequence or page is out of range, in %s",
                        op_name(program->ops[i]));
    return KEEL_OK;
}
