#include "plan/states.h"

#include "base/alloc.h"

size_t state_bytes(const graph_value *value) {
    return value->role == ROLE_STATE ? round_up(value->rows.fixed * value->stride, MEMORY_ALIGNMENT)
                                     : 0;
}

size_t states_bytes(const placement *where, size_t place) {
    size_t bytes = 0;
    for (value_id id = 0; (size_t)id < where->graph->value_count; id++)
        if (place_of(where, id) == place) bytes += state_bytes(&where->graph->values[id]);
    return bytes;
}

static keel_status allocate(state_set *states, keel_error *err) {
    const placement *where = &states->where;
    const graph *g = where->graph;
    states->memory = NEW_ARRAY(device_memory, g->value_count);
    if (!states->memory) return FAIL_MEMORY(err, "the table of states");
    size_t sizes[MAX_PLACES] = {0};
    for (value_id id = 0; (size_t)id < g->value_count; id++) {
        size_t size = state_bytes(&g->values[id]), *used = &sizes[place_of(where, id)];
        if (size) states->memory[id] = (device_memory){NULL, *used, size};
        *used += size;
    }
    TRY(buffers_allocate(where, sizes, &states->buffers, err));
    for (value_id id = 0; (size_t)id < g->value_count; id++)
        if (states->memory[id].size)
            states->memory[id].buffer = states->buffers.on[place_of(where, id)];
    return KEEL_OK;
}

keel_status states_create_placed(const placement *where, state_set **states, keel_error *err) {
    *states = NULL;
    state_set *made = NEW(state_set);
    if (!made) return FAIL_MEMORY(err, "the table of states");
    made->where = *where;
    keel_status status = allocate(made, err);
    if (status == KEEL_OK)
        *states = made;
    else
        states_free(made);
    return status;
}

keel_status states_create(device *dev, const graph *g, state_set **states, keel_error *err) {
    placement where = placement_on(dev, g);
    return states_create_placed(&where, states, err);
}

keel_status states_share(const state_set *first, const placement *where, state_set **states,
                         keel_error *err) {
    state_set *made = NEW(state_set);
    device_memory *memory = NEW_ARRAY(device_memory, where->graph->value_count);
    *states = made && memory ? made : NULL;
    if (!*states) {
        mem_free(made);
        mem_free(memory);
        return FAIL_MEMORY(err, "the table of states");
    }
    *made = (state_set){*where, first->buffers, memory, .borrows_buffers = true};
    memcpy(memory, first->memory, where->source->value_count * sizeof *memory);
    return KEEL_OK;
}

void states_free(state_set *states) {
    if (!states) return;
    if (!states->borrows_buffers) buffers_release(&states->where, &states->buffers);
    mem_free(states->memory);
    mem_free(states);
}
