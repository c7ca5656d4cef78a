/* Keeps a network's weights on their devices once it is unloaded, and gives them to the next that
 * has the same. Graphs, caches and buffers are made anew for each job, at its own sizes. */
#pragma once

#include "music/system.h"

/* Each does nothing if the order has no shelf. */

void shelf_begin_job(const music_job *job);
void shelf_end_job(const music_job *job, keel_status status);

/* The system holds so many bytes of arrays during some stage. */
void shelf_leave_room(const music_job *job, uint64_t host_bytes);

/* For the network that is loaded next, which needs so much at each place. */
weights_offer shelf_offer(const music_job *job, const memory_needs *needs);
