#include "backend/schedule.h"

#include "backend/seal.h"
#include "base/alloc.h"

struct verified_schedule {
    schedule contents;
};

verified_schedule *schedule_seal(const schedule *plan) {
    verified_schedule *verified = NEW(verified_schedule);
    if (!verified) return NULL;
    schedule *copy = &verified->contents;
    *copy = *plan;
    copy->steps = NEW_ARRAY(schedule_step, plan->step_count);
    copy->homes = NEW_ARRAY(value_home, plan->graph->value_count);
    if (!copy->steps || !copy->homes) {
        verified_free(verified);
        return NULL;
    }
    for (size_t i = 0; i < plan->step_count; i++) copy->steps[i] = plan->steps[i];
    for (size_t i = 0; i < plan->graph->value_count; i++) copy->homes[i] = plan->homes[i];
    return verified;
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
