/* What keel and keel-mpi have in common, and the two places where they differ. */
#pragma once

#include "cli/commands.h"
#include "cli/load.h"

typedef struct {
    /* In place of the command's `main`, and of engine_create. */
    keel_status (*run_command)(const command *chosen, const cli_options *options, keel_error *err);
    keel_status (*create_engine)(const model_flags *named, const engine_options *wanted,
                                 loaded_model *loaded, keel_error *err);
} cluster_hooks;

extern const cluster_hooks *cluster; /* NULL in keel itself */

int cli_main(int argc, char **argv);
