#include "backend/schedule.h"

#include "backend/seal.h"
#include "base/alloc.h"

struct verified_schedule {
    schedule contents;
};

/* With no homes yet. */
static verified_schedule *copy_steps(const schedule *plan, size_t first, size_t count) {
    verified_schedule *verified = NEW(verified_schedule);
    if (!verified) return NULL;
    schedule *copy = &verified->contents;
    *copy = *plan;
    copy->step_count = count;
    copy->steps = NEW_ARRAY(schedule_step, count);
    copy->homes = NEW_ARRAY(value_home, plan->graph->value_count);
    if (!copy->steps || !copy->homes) {
        verified_free(verified);
        return NULL;
    }
    for (size_t i = 0; i < count; i++) copy->steps[i] = plan->steps[first + i];
    return verified;
}

verified_schedule *schedule_seal(const schedule *plan) {
    verified_schedule *verified = copy_steps(plan, 0, plan->step_count);
    for (size_t i = 0; verified && i < plan->graph->value_count; i++)
        verified->contents.homes[i] = plan->homes[i];
    return verified;
}

verified_schedule *verified_part(const verified_schedule *whole, size_t first_step, size_t count) {
    const schedule *plan = &whole->contents;
    verified_schedule *part = copy_steps(plan, first_step, count);
    for (size_t s = first_step; part && s < first_step + count; s++) {
        for (size_t i = 0; i < plan->steps[s].offer.node_count; i++) {
            const graph_node *node = &plan->graph->nodes[plan->steps[s].first_node + i];
            part->contents.homes[node->result] = plan->homes[node->result];
            for (int j = 0; j < node->operand_count; j++) {
                value_id root = plan->graph->values[node->operands[j]].root;
                part->contents.homes[root] = plan->homes[root];
            }
        }
    }
    return part;
}

const schedule *verified_contents(const verified_schedule *verified) {
    return &verified->contents;
}

void verified_free(verified_schedule *verified) {
    if (!verified) return;
    mem_free(verified->contents.steps);
    mem_free(verified->contents.homes);
    mem_free(verified);
}
