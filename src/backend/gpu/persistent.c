#include "backend/gpu/persistent.h"

#include "backend/gpu/memory.h"
#include "backend/gpu/modules.h"
#include "base/alloc.h"

_Static_assert(sizeof(gpu_phase) % 16 == 0 && sizeof(gpu_phase) <= (size_t)16 * WARP,
               "one warp loads a phase");

/* The count of arrivals comes first, in a cache line of its own. */
enum { COUNTER_BYTES = 128 };

enum { MAX_PHASE_HEAD = 128 };

bool gpu_is_phase(const gpu_traits *traits, const listed_launch *launch) {
    const gpu_launch *l = &launch->launch;
    /* Wider heads take all the registers, and a phase needs a few more than a kernel. */
    if (launch->key.id == KERNEL_ATTEND_MMA &&
        launch->key.constants[CONSTANT_VALUE_RUNS] * WARP > MAX_PHASE_HEAD)
        return false;
    return traits->has_phase(launch->key.id) && l->is_short && l->threads <= PHASE_THREADS &&
           l->shared_bytes <= MAX_SHARED_BYTES && l->blocks[2] == 1 &&
           (uint64_t)l->blocks[0] * l->blocks[1] <= INT32_MAX;
}

static keel_status upload_phases(gpu_device *gpu, const launch_list *list, const gpu_key_set *kinds,
                                 gpu_pointer *table, keel_error *err) {
    TRY(gpu_allocate_at(gpu, COUNTER_BYTES + list->count * sizeof(gpu_phase), table, err));
    gpu_phase *phases = NEW_ARRAY(gpu_phase, list->count);
    if (!phases) return FAIL_MEMORY(err, "a program's phases");
    for (size_t i = 0; i < list->count; i++) {
        const gpu_launch *l = &list->items[i].launch;
        phases[i] = (gpu_phase){.kind = (uint32_t)gpu_find_key(kinds, &list->items[i].key),
                                .threads = l->threads,
                                .blocks_x = l->blocks[0],
                                .blocks = l->blocks[0] * l->blocks[1],
                                .arguments = l->arguments};
    }
    keel_status status =
        gpu_upload(gpu, *table + COUNTER_BYTES, phases, list->count * sizeof *phases, err);
    mem_free(phases);
    return status;
}

static keel_status join(gpu_device *gpu, const launch_list *list, gpu_key_set *kinds,
                        gpu_launch *joined, gpu_pointer *table, keel_error *err) {
    for (size_t i = 0; i < list->count; i++) {
        if (!gpu_is_phase(&gpu->traits, &list->items[i])) return KEEL_OK;
        TRY(gpu_add_key(kinds, &list->items[i].key, err));
    }
    if (!kinds->count || kinds->count > MAX_PHASE_KINDS) return KEEL_OK;
    *joined = (gpu_launch){.blocks = {0, 1, 1},
                           .threads = PHASE_THREADS,
                           .shared_bytes = PERSISTENT_SHARED_BYTES,
                           .argument_bytes = sizeof(persistent_arguments),
                           .is_cooperative = true};
    TRY(gpu_find_persistent(gpu, kinds, joined, err));
    TRY(gpu_check(gpu, gpu->vendor->size_grid(gpu, joined), "size its persistent kernel", err));
    if (!joined->blocks[0]) return KEEL_OK;
    TRY(upload_phases(gpu, list, kinds, table, err));
    joined->arguments.persistent = (persistent_arguments){
        .phases = *table + COUNTER_BYTES, .arrivals = *table, .count = (uint32_t)list->count};
    return KEEL_OK;
}

keel_status gpu_join_phases(gpu_device *gpu, const launch_list *list, gpu_launch *joined,
                            gpu_pointer *table, keel_error *err) {
    gpu_key_set kinds = {0};
    keel_status status = join(gpu, list, &kinds, joined, table, err);
    mem_free(kinds.keys);
    return status;
}
