#include "backend/vulkan/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"

typedef struct {
    char label[160];
    uint64_t ticks;
} phase_time;

struct profile {
    VkQueryPool pool;
    phase_time *phases;
    uint64_t *stamps;
    size_t phase_count, marks, runs, bound;
};

static void add_to_label(const dispatch *item, phase_time *phase) {
    size_t used = strlen(phase->label);
    snprintf(phase->label + used, sizeof phase->label - used, "%s%s%s%s", used ? " + " : "",
             vulkan_shaders[item->kernel.shader].name, item->subject[0] ? " " : "", item->subject);
}

keel_status profile_create(const dispatch_list *list, profile **made, keel_error *err) {
    vulkan_device *vk = list->vk;
    const char *wanted = secure_getenv("KEEL_VULKAN_PROFILE");
    if (!wanted || !*wanted || !vk->physical.properties.limits.timestampComputeAndGraphics)
        return KEEL_OK;
    profile *p = *made = NEW(profile);
    if (!p || !(p->phases = NEW_ARRAY(phase_time, list->count)) ||
        !(p->stamps = NEW_ARRAY(uint64_t, list->count + 1)))
        return FAIL_MEMORY(err, "a profile");
    p->bound = list->plan->bounds.of[0];
    for (size_t i = 0; i < list->count; i++) {
        p->phase_count += starts_phase(list, i);
        add_to_label(&list->items[i], &p->phases[p->phase_count - 1]);
    }
    VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                  .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                  .queryCount = (uint32_t)p->phase_count + 1};
    return VULKAN_CREATE(vk, CreateQueryPool, &info, &p->pool, "create timestamps", err);
}

void profile_mark(const vulkan_device *vk, profile *p, VkCommandBuffer commands) {
    if (!p) return;
    if (!p->marks) vk->CmdResetQueryPool(commands, p->pool, 0, (uint32_t)p->phase_count + 1);
    vk->CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, p->pool,
                          (uint32_t)p->marks++);
}

void profile_add_run(const vulkan_device *vk, profile *p) {
    if (!p || vk->GetQueryPoolResults(vk->handle, p->pool, 0, (uint32_t)p->marks,
                                      p->marks * sizeof *p->stamps, p->stamps, sizeof *p->stamps,
                                      VK_QUERY_RESULT_64_BIT) != VK_SUCCESS)
        return;
    for (size_t i = 0; i < p->phase_count; i++) {
        uint64_t ticks = p->stamps[i + 1] - p->stamps[i];
        p->phases[i].ticks = p->runs ? MIN(p->phases[i].ticks, ticks) : ticks;
    }
    p->runs++;
}

static void log_times(const vulkan_device *vk, profile *p) {
    double tick = vk->physical.properties.limits.timestampPeriod * 1e-3, total = 0;
    for (size_t i = 0; i < p->phase_count; i++) total += tick * (double)p->phases[i].ticks;
    log_line(LOG_INFO, "%s: a step of up to %zu rows takes %.0f us (each phase's best of %zu runs)",
             vk->base.info.name, p->bound, total, p->runs);
    for (phase_time *first = p->phases, *end = first + p->phase_count; first < end; first++) {
        size_t count = 1;
        for (phase_time *other = first + 1; first->label[0] && other < end; other++) {
            if (strcmp(first->label, other->label) != 0) continue;
            first->ticks += other->ticks;
            other->label[0] = '\0';
            count++;
        }
        double time = tick * (double)first->ticks;
        if (first->label[0])
            log_line(LOG_INFO, "%5.1f%% %4zu x %8.1f us  %s", 100 * time / total, count,
                     time / (double)count, first->label);
    }
}

void profile_finish(const vulkan_device *vk, profile *p) {
    if (!p) return;
    if (p->runs) log_times(vk, p);
    if (!vk->hung) vk->DestroyQueryPool(vk->handle, p->pool, NULL);
    mem_free(p->phases);
    mem_free(p->stamps);
    mem_free(p);
}
