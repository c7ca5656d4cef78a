/* Finds how many of a network's layers fit on GPUs, for the engine and the runner alike. fit.h
 * proposes a share from the layers' sizes, and the real plans confirm it. */
#pragma once

#include "runtime/placer.h"

typedef struct {
    const struct network *net;
    const device_set *devices;
    const offload_options *asked;
    uint64_t weight_room;      /* see placer_place */
    const plan_options *plans; /* all are held at once */
    size_t plan_count;
} placing;

/* Places the network in `made`, which starts as zeros or as an earlier result, and counts the needs
 * of each of MAX_PLACES places. The caller frees `made`, even after a failure. */
keel_status place_share(const placing *job, const offload *share, placed_network *made,
                        memory_needs *on, keel_error *err);

/* As place_share, with the share that it finds. `problem` has only the GPUs' and the host's rooms.
 * If nothing fits, the share is the last that was tried. */
keel_status search_layers(const placing *job, fit_problem *problem, offload *share,
                          placed_network *made, memory_needs *on, keel_error *err);
