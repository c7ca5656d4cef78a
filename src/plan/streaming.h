/* A second placement of a graph, for large batches, in which GPUs run the experts that the first
 * leaves to the host. It shares the first's weights and states wherever they lie on the same
 * device.
 *
 * The other stacks of matrices are streamed: in each run they pass through a window of the GPU's
 * memory, a turn at a time. The window has two halves, so that one turn is loaded while the last
 * one's work runs. Neighbouring products share a turn, so the window holds about one layer's. */
#pragma once

#include "plan/weights.h"

/* Sets resident->streaming, before that is reserved. `where` has the same source, and outlives it.
 */
keel_status weights_add_streaming(weight_set *resident, const placement *where, keel_error *err);

/* What each run of a streaming set loads. */
uint64_t streamed_bytes(const weight_set *weights);
