/* Tells the user what was settled for a model, through the log. */
#pragma once

#include "runtime/tally.h"

/* Where the layers went, the context, and a warning for each thing that will be slow or ignored. */
void report_choice(const workload *work, const memory_choice *choice);

/* Warns of nodes that a GPU could not run. */
void report_unsupported(const device_set *devices, const placed_graph *placed);

void report_snapshots(const model *m, const blueprint *print);

/* `kinds` are those that will be used. */
void report_drafts(const workload *work, unsigned kinds, size_t longest);
