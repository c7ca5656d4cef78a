/* A schedule as command buffers, cut for sequences of up to some length. It computes the same for
 * longer ones, but its submits would then be too long for the watchdog. */
#pragma once

#include "backend/vulkan/profile.h"

/* The sizes of a run, then a fault flag for each dispatch. Each is bound on its own. */
typedef struct {
    memory_block on_device, on_host;
    size_t each; /* bytes */
} cell_table;

keel_status cells_create(vulkan_device *vk, size_t dispatches, cell_table *cells, keel_error *err);
void cells_free(vulkan_device *vk, cell_table *cells);

/* Lists all that a run of the list's plan does on the device, in order. */
void list_schedule(dispatch_list *list);

typedef struct recording recording;

/* It borrows the cells. Free it whether or not this succeeds. */
keel_status recording_create(const dispatch_list *list, const cell_table *cells, recording **made,
                             keel_error *err);
void recording_free(vulkan_device *vk, recording *r);

/* Joins command buffers into as few submits as the rows of this run allow. */
keel_status recording_submit(vulkan_device *vk, recording *r, const symbol_sizes *sizes,
                             keel_error *err);

/* Once its run has ended: fails if a dispatch met an index out of range. */
keel_status recording_finish(const vulkan_device *vk, const recording *r, keel_error *err);
