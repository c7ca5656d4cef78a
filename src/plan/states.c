#include "plan/states.h"

#include "base/alloc.h"

static size_t state_size(const graph_value *value) {
    return value->role == ROLE_STATE ? round_up(value->rows.fixed * value->stride, MEMORY_ALIGNMENT)
                                     : 0;
}

size_t states_bytes(const graph *g) {
    size_t bytes = 0;
    for (size_t i = 0; i < g->value_count; i++) bytes += state_size(&g->values[i]);
    return bytes;
}

keel_status states_create(device *dev, const graph *g, state_set **states, keel_error *err) {
    *states = NULL;
    state_set *made = NEW(state_set);
    if (!made) return FAIL_MEMORY(err, "the table of states");
    *made = (state_set){.dev = dev, .graph = g, .memory = NEW_ARRAY(device_memory, g->value_count)};
    keel_status status = made->memory
                             ? dev->info.backend->allocate(dev, states_bytes(g), &made->buffer, err)
                             : FAIL_MEMORY(err, "the table of states");
    if (status != KEEL_OK) {
        states_free(made);
        return status;
    }
    for (size_t i = 0, offset = 0; i < g->value_count; i++) {
        size_t size = state_size(&g->values[i]);
        if (size) made->memory[i] = (device_memory){made->buffer, offset, size};
        offset += size;
    }
    *states = made;
    return KEEL_OK;
}

void states_free(state_set *states) {
    if (!states) return;
    if (states->buffer) states->dev->info.backend->release(states->dev, states->buffer);
    mem_free(states->memory);
    mem_free(states);
}
