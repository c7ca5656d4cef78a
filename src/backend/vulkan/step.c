#include "backend/vulkan/step.h"

#include "backend/vulkan/weights.h"
#include "base/alloc.h"
#include "base/strings.h"

enum { MAX_SLICE_ROWS = 15 * TILE_SIZE };

static const kernel_family *const families[] = {
    &product_kernels,    &attention_kernels, &short_conv_kernels, &recurrent_kernels,
    &top_blocks_kernels, &signal_kernels,    &row_kernels};

/* Describing */

size_t stride_of(const graph_value *value) {
    return value->role == ROLE_WEIGHT ? row_layout_of(value->type, value->cols).bytes
                                      : value->stride;
}

void choose_slices(const step_query *query, size_t row_scratch, double row_work, size_t least,
                   step_shape *shape) {
    const device_policy *policy = &query->vk->policy;
    size_t widest = MAX(row_scratch, 1);
    for (const graph_node *node = query->nodes; node < query->nodes + shape->offer.node_count;
         node++)
        for (int i = -1; i < node->operand_count; i++)
            widest = MAX(widest,
                         stride_of(query_value(query, i < 0 ? node->result : node->operands[i])));
    double affordable = MIN(policy->submit_work / MAX(row_work, 1), MAX_SLICE_ROWS);
    size_t rows = MAX((size_t)affordable / least, 1) * least;
    rows = MIN(rows, policy->binding_bytes / widest);
    rows = MIN(rows, value_rows(query_value(query, shape->rows_of), query->bounds));
    shape->slice_rows = MAX(rows, 1);
}

static step_shape describe(const step_query *query) {
    step_shape shape;
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        shape = (step_shape){{.kernel = (int)i, .overwritable = NO_VALUE}, query->nodes->result, 0};
        families[i]->describe(query, &shape);
        if (shape.offer.node_count) break;
    }
    return shape;
}

step_offer vulkan_query_step(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first_node, size_t node_limit) {
    (void)layouts;
    step_query query = {(vulkan_device *)dev,
                        g,
                        bounds,
                        &g->nodes[first_node],
                        MIN(node_limit, g->node_count - first_node),
                        SIZE_MAX};
    return describe(&query).offer;
}

/* Listing */

uint32_t count_of_rows(const graph_value *value) {
    return value->rows.symbol == NO_SYMBOL ? (uint32_t)value->rows.fixed
                                           : COUNT_OF_SYMBOL + (uint32_t)value->rows.symbol;
}

dispatch new_dispatch(const dispatch_list *list, shader_id shader) {
    return (dispatch){
        .kernel.shader = shader,
        .push.frame = {.rows = count_of_rows(query_value(&list->query, list->shape.rows_of)),
                       .first_row = (uint32_t)list->first_row,
                       .most_rows = (uint32_t)list->rows},
        .groups = {1, (uint32_t)list->rows, 1},
        .op = list->query.nodes->op};
}

void add_dispatch(dispatch_list *list, const dispatch *made) {
    if (list->status != KEEL_OK) return;
    if (MAX(made->groups[0], MAX(made->groups[1], made->groups[2])) > MAX_GROUPS) {
        list->status = FAIL(list->err, KEEL_ERROR_LIMIT, "run this model on another device",
                            "a %s is too wide for Vulkan", op_name(made->op));
    } else if (!RESERVE(list->items, list->capacity, list->count + 1)) {
        list->status = FAIL_MEMORY(list->err, "the list of dispatches");
    } else {
        list->items[list->count] = *made;
        list->items[list->count++].phase = list->next_phase++;
        list->phase_count = MAX(list->phase_count, list->next_phase);
    }
}

uint32_t threads_for(const vulkan_device *vk, size_t tasks, size_t most) {
    size_t threads = vk->shapes.least_threads;
    while (threads < tasks && 2 * threads <= most) threads *= 2;
    return (uint32_t)threads;
}

void list_barrier(dispatch_list *list) {
    list->first_phase = list->phase_count;
}

/* By insertion, which keeps the order within a phase, and moves a dispatch only past its
 * neighbouring steps'. */
void list_sort(dispatch_list *list) {
    for (size_t i = 1; i < list->count; i++) {
        dispatch moved = list->items[i];
        size_t to = i;
        for (; to && list->items[to - 1].phase > moved.phase; to--)
            list->items[to] = list->items[to - 1];
        list->items[to] = moved;
    }
}

void bind_region(dispatch_list *list, dispatch *made, int slot, region bytes, size_t stride) {
    const vulkan_device *vk = list->vk;
    if (list->status == KEEL_OK && bytes.size > vk->policy.binding_bytes)
        list->status = FAIL(list->err, KEEL_ERROR_LIMIT,
                            "use a smaller context (-c), KV type (-ctk, -ctv) or batch (-ub)",
                            "%s needs an operand of %s, and %s can bind only %s", op_name(made->op),
                            format_size(bytes.size).text, vk->base.info.name,
                            format_size(vk->policy.binding_bytes).text);
    if (list->status == KEEL_OK && stride / 4 > UINT32_MAX >> START_BITS)
        list->status = FAIL(list->err, KEEL_ERROR_LIMIT, "run this model on another device",
                            "a %s is too wide for Vulkan", op_name(made->op));
    /* Shaders index by 16 bytes as well as by words. */
    size_t alignment = MAX(vk->physical.properties.limits.minStorageBufferOffsetAlignment, 16);
    size_t lead = bytes.offset % alignment;
    made->slots[slot] = (region){bytes.buffer, NULL, bytes.offset - lead, bytes.size + lead};
    made->push.frame.places[slot] = (uint32_t)(stride / 4 << START_BITS | lead / 4);
}

void bind_part(dispatch_list *list, dispatch *made, int slot, value_id id, size_t first,
               size_t rows) {
    const graph_value *value = query_value(&list->query, id);
    region root;
    if (list->status != KEEL_OK || !rows) return;
    list->status = memory_locate(list->vk, list->plan->homes[value->root].memory, &root, list->err);
    size_t stride = stride_of(value);
    region part = region_part(root, value->offset + first * stride,
                              (rows - 1) * stride + type_row_bytes(value->type, value->cols));
    bind_region(list, made, slot, part, value_is_one_row(value) ? 0 : stride);
}

void bind_rows(dispatch_list *list, dispatch *made, int slot, value_id id) {
    bool one = value_is_one_row(query_value(&list->query, id));
    bind_part(list, made, slot, id, one ? 0 : list->first_row, one ? 1 : list->rows);
}

void bind_whole(dispatch_list *list, dispatch *made, int slot, value_id id) {
    bind_part(list, made, slot, id, 0,
              value_rows(query_value(&list->query, id), list->query.bounds));
}

/* Moves to the next slice, from one of no rows at row zero. False after the last. */
static bool next_slice(dispatch_list *list) {
    size_t total = value_rows(query_value(&list->query, list->shape.rows_of), list->query.bounds);
    list->first_row += list->rows;
    list->rows = MIN(list->shape.slice_rows, total - list->first_row);
    if (!list->rows) list->first_row = 0;
    return list->rows && list->status == KEEL_OK;
}

static step_query query_at(const dispatch_list *list, size_t first_node, size_t node_count) {
    const graph *g = list->plan->graph;
    return (step_query){list->vk,   g,           &list->plan->bounds, &g->nodes[first_node],
                        node_count, list->length};
}

void list_step(dispatch_list *list, const schedule_step *step) {
    if (list->status != KEEL_OK) return;
    list->query = query_at(list, step->first_node, step->offer.node_count);
    list->shape = describe(&list->query);
    const step_offer *offer = &list->shape.offer;
    if (offer->node_count != step->offer.node_count ||
        offer->hidden_results != step->offer.hidden_results ||
        offer->scratch_bytes > step->scratch.size) {
        list->status =
            FAIL(list->err, KEEL_ERROR_INTERNAL, REMEDY_REPORT,
                 "the step at node %zu is not one that Vulkan offered", step->first_node);
        return;
    }
    list->status = memory_locate(list->vk, step->scratch, &list->scratch, list->err);
    if (step->barrier) list_barrier(list);
    list->next_phase = list->first_phase;
    while (next_slice(list)) families[offer->kernel]->list(list);
}

void list_copy(dispatch_list *list, value_id value, region mirror, copy_direction direction) {
    const graph_value *copied = &list->plan->graph->values[value];
    list->query = query_at(list, (size_t)copied->producer, 1);
    list->shape = (step_shape){.offer.node_count = 1, .rows_of = value};
    choose_slices(&list->query, 0, 0, 1, &list->shape);
    while (next_slice(list)) {
        dispatch made = new_dispatch(list, SHADER_MAP);
        made.kernel.constants[CONSTANT_MODE] = MAP_COPY;
        made.push.map.cols = (uint32_t)copied->cols;
        made.groups[0] = (uint32_t)ceil_div(copied->cols, THREADS);
        size_t stride = copied->stride;
        bind_region(list, &made, direction == TO_MIRROR ? SLOT_RESULT : 1,
                    region_part(mirror, list->first_row * stride, list->rows * stride), stride);
        bind_rows(list, &made, direction == TO_MIRROR ? 1 : SLOT_RESULT, value);
        list->next_phase = list->first_phase;
        add_dispatch(list, &made);
    }
}
