/* A run copies the sizes and inputs from their mirrors, dispatches, and copies the outputs and the
 * fault flags back, so the host only writes memory, submits, waits once and reads memory. */
#include "backend/vulkan/recording.h"

#include "backend/vulkan/pipelines.h"
#include "base/alloc.h"
#include "base/strings.h"

_Static_assert(sizeof(((dispatch *)0)->push) <= PUSH_BYTES, "every device has this much to push");

/* Of starting a dispatch and draining the device after it, in arithmetic operations. */
#define DISPATCH_WORK 5e6

/* What is kept of a dispatch. */
typedef struct {
    op_kind op;
    uint32_t rows, first_row, most_rows; /* as in its frame */
    bool has_fixed_work;
    double work;
    size_t command; /* the command buffer that holds it */
} dispatch_note;

struct recording {
    const cell_table *cells;
    dispatch_note *notes;
    size_t dispatch_count;
    VkDescriptorPool descriptors;
    VkCommandPool pool;
    VkCommandBuffer *commands; /* each holds as much as one submit may, at the bounds */
    size_t command_count, command_capacity;
    uint32_t *submits; /* the number of command buffers in each of a run's */
    profile *times;
};

keel_status cells_create(vulkan_device *vk, size_t dispatches, cell_table *cells, keel_error *err) {
    cells->each = MAX(vk->physical.properties.limits.minStorageBufferOffsetAlignment,
                      MAX_SYMBOLS * sizeof(uint32_t));
    size_t bytes = (1 + dispatches) * cells->each;
    TRY(block_allocate(vk, bytes, FOR_DEVICE, &cells->on_device, err));
    return block_allocate(vk, bytes, FOR_HOST, &cells->on_host, err);
}

void cells_free(vulkan_device *vk, cell_table *cells) {
    block_free(vk, &cells->on_device);
    block_free(vk, &cells->on_host);
}

static region used_cells(const recording *r, const memory_block *block) {
    return region_part(region_of(block), 0, (1 + r->dispatch_count) * r->cells->each);
}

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

void list_schedule(dispatch_list *list) {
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

static keel_status create_pools(vulkan_device *vk, recording *r, keel_error *err) {
    size_t count = r->dispatch_count;
    r->notes = NEW_ARRAY(dispatch_note, count);
    if (!r->notes) return FAIL_MEMORY(err, "a Vulkan program");
    uint32_t sets = (uint32_t)MAX(count, 1);
    VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                       .maxSets = sets,
                                       .poolSizeCount = 1,
                                       .pPoolSizes = &(VkDescriptorPoolSize){
                                           VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, sets * SLOT_COUNT}};
    TRY(VULKAN_CREATE(vk, CreateDescriptorPool, &info, &r->descriptors, "create a descriptor pool",
                      err));
    return commands_create_pool(vk, &r->pool, err);
}

static VkCommandBuffer current(const recording *r) {
    return r->commands[r->command_count - 1];
}

static keel_status start_submit(vulkan_device *vk, recording *r, keel_error *err) {
    if (r->command_count) TRY(commands_end(vk, current(r), err));
    if (!RESERVE(r->commands, r->command_capacity, r->command_count + 1))
        return FAIL_MEMORY(err, "a Vulkan program");
    TRY(commands_allocate(vk, r->pool, &r->commands[r->command_count++], err));
    return commands_begin(vk, current(r), err);
}

static void record_copy(const vulkan_device *vk, const recording *r, region from, region to) {
    vk->CmdCopyBuffer(current(r), from.buffer, to.buffer, 1,
                      &(VkBufferCopy){from.offset, to.offset, to.size});
}

static keel_status record_inputs(vulkan_device *vk, recording *r, const schedule *plan,
                                 keel_error *err) {
    commands_order_all(vk, current(r));
    record_copy(vk, r, used_cells(r, &r->cells->on_host), used_cells(r, &r->cells->on_device));
    for (value_id id = 0; (size_t)id < plan->graph->value_count; id++) {
        if (!is_port(plan, id, ROLE_INPUT)) continue;
        region mirror, home;
        TRY(memory_mirror(vk, plan->homes[id].memory, true, &mirror, err));
        TRY(memory_locate(vk, plan->homes[id].memory, &home, err));
        record_copy(vk, r, mirror, home);
    }
    commands_order_all(vk, current(r));
    return KEEL_OK;
}

static keel_status make_descriptors(vulkan_device *vk, const recording *r, const dispatch *item,
                                    size_t index, VkDescriptorSet *set, keel_error *err) {
    VkDescriptorSetAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                        .descriptorPool = r->descriptors,
                                        .descriptorSetCount = 1,
                                        .pSetLayouts = &vk->set_layout};
    TRY(vulkan_check(vk, vk->AllocateDescriptorSets(vk->handle, &info, set),
                     "create a descriptor set", err));
    /* A slot that the dispatch does not use holds the sizes, like SLOT_SIZES. */
    VkDescriptorBufferInfo buffers[SLOT_COUNT];
    VkWriteDescriptorSet writes[SLOT_COUNT];
    for (uint32_t i = 0; i < SLOT_COUNT; i++) {
        size_t cell = i == SLOT_FAULT ? 1 + index : 0;
        region bound =
            region_part(used_cells(r, &r->cells->on_device), cell * r->cells->each, r->cells->each);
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

static keel_status record_dispatch(vulkan_device *vk, recording *r, const dispatch *item,
                                   size_t index, keel_error *err) {
    VkPipeline pipeline;
    VkDescriptorSet set;
    TRY(pipeline_for(vk, &item->kernel, &pipeline, err));
    TRY(make_descriptors(vk, r, item, index, &set, err));
    VkCommandBuffer commands = current(r);
    vk->CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vk->CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, vk->pipeline_layout, 0, 1,
                              &set, 0, NULL);
    vk->CmdPushConstants(commands, vk->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof item->push, &item->push);
    vk->CmdDispatch(commands, item->groups[0], item->groups[1], item->groups[2]);
    const struct dispatch_frame *frame = &item->push.frame;
    r->notes[index] = (dispatch_note){
        item->op,   frame->rows,         frame->first_row, frame->most_rows, item->has_fixed_work,
        item->work, r->command_count - 1};
    return KEEL_OK;
}

static keel_status record(recording *r, const dispatch_list *list, keel_error *err) {
    vulkan_device *vk = list->vk;
    r->dispatch_count = list->count;
    TRY(create_pools(vk, r, err));
    TRY(profile_create(list, &r->times, err));
    TRY(start_submit(vk, r, err));
    TRY(record_inputs(vk, r, list->plan, err));
    double work = 0;
    for (size_t i = 0; i < list->count; i++) {
        double cost = list->items[i].work + DISPATCH_WORK;
        if (work > 0 && work + cost > vk->policy.submit_work) {
            TRY(start_submit(vk, r, err));
            work = 0;
        }
        work += cost;
        if (starts_phase(list, i)) {
            profile_mark(vk, r->times, current(r));
            if (i) commands_order_dispatches(vk, current(r));
        }
        TRY(record_dispatch(vk, r, &list->items[i], i, err));
    }
    profile_mark(vk, r->times, current(r));
    commands_order_all(vk, current(r));
    record_copy(vk, r, used_cells(r, &r->cells->on_device), used_cells(r, &r->cells->on_host));
    commands_order_all(vk, current(r));
    r->submits = NEW_ARRAY(uint32_t, r->command_count);
    return r->submits ? commands_end(vk, current(r), err) : FAIL_MEMORY(err, "a Vulkan program");
}

keel_status recording_create(const dispatch_list *list, const cell_table *cells, recording **made,
                             keel_error *err) {
    recording *r = *made = NEW(recording);
    if (!r) return FAIL_MEMORY(err, "a Vulkan program");
    r->cells = cells;
    return record(r, list, err);
}

void recording_free(vulkan_device *vk, recording *r) {
    if (!r) return;
    if (!vk->hung) {
        vk->DestroyCommandPool(vk->handle, r->pool, NULL);
        vk->DestroyDescriptorPool(vk->handle, r->descriptors, NULL);
    }
    profile_finish(vk, r->times);
    mem_free(r->notes);
    mem_free(r->commands);
    mem_free(r->submits);
    mem_free(r);
}

/* Workgroups past the rows of a run return at once, but a tile costs as much part full. */
static double work_now(const dispatch_note *note, const symbol_sizes *sizes) {
    size_t all =
        note->rows >= COUNT_OF_SYMBOL ? sizes->of[note->rows - COUNT_OF_SYMBOL] : note->rows;
    size_t rows = round_up(all - MIN(all, note->first_row), TILE_SIZE);
    bool is_whole = rows >= note->most_rows || (rows && note->has_fixed_work);
    return DISPATCH_WORK + note->work * (is_whole ? 1 : (double)rows / note->most_rows);
}

static size_t plan_submits(const vulkan_device *vk, recording *r, const symbol_sizes *sizes) {
    const dispatch_note *note = r->notes, *end = note + r->dispatch_count;
    size_t count = 0;
    double so_far = 0;
    for (size_t command = 0; command < r->command_count; command++) {
        double work = 0;
        for (; note < end && note->command == command; note++) work += work_now(note, sizes);
        if (!count || so_far + work > vk->policy.submit_work) {
            r->submits[count++] = 0;
            so_far = 0;
        }
        r->submits[count - 1]++;
        so_far += work;
    }
    return count;
}

keel_status recording_submit(vulkan_device *vk, recording *r, const symbol_sizes *sizes,
                             keel_error *err) {
    region cells = used_cells(r, &r->cells->on_host);
    memset(cells.mapped, 0, cells.size);
    for (size_t i = 0; i < MAX_SYMBOLS; i++) ((uint32_t *)cells.mapped)[i] = (uint32_t)sizes->of[i];
    return queue_submit(vk, r->commands, r->submits, plan_submits(vk, r, sizes), err);
}

keel_status recording_finish(const vulkan_device *vk, const recording *r, keel_error *err) {
    profile_add_run(vk, r->times);
    for (size_t i = 0; i < r->dispatch_count; i++)
        if (r->cells->on_host.mapped[(1 + i) * r->cells->each])
            return FAIL(err, KEEL_ERROR_ARGUMENT, "check the inputs of the run",
                        "an id, slot, sequence or page is out of range, in %s",
                        op_name(r->notes[i].op));
    return KEEL_OK;
}
