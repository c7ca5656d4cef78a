/* Flags that come from elsewhere than the command line: variables, presets and a model's store. */
#pragma once

#include "cli/options.h"

/* Gives each flag, unless something earlier has given it. A switch takes true or false, on or off,
 * and 1 or 0. `options` borrows the values. */
keel_status options_set(cli_options *options, const flag_setting *settings, size_t count,
                        keel_error *err);

/* Whether the command has that flag. */
bool options_can_set(const cli_options *options, const char *name);

/* Those that a flag such as --fim-qwen-7b-default stands for, then the LLAMA_ARG_ variables. */
keel_status options_set_implied(cli_options *options, keel_error *err);
