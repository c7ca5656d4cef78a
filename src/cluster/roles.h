/* Rank 0 leads: it runs the command, as keel would, with an engine that has only the last layers.
 * The other ranks follow its orders, and relay its steps. */
#pragma once

#include "cli/load.h"

/* In place of engine_create. Freeing the engine unloads every rank. */
keel_status lead_load(const model_flags *named, const engine_options *wanted, loaded_model *loaded,
                      keel_error *err);

/* Returns when the leader leaves, or the link fails. */
void follow(const cli_options *options);
