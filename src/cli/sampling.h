#pragma once

#include "cli/options.h"
#include "gguf/gguf.h"

/* The sampling flags, with the file's own defaults for those that were not given. */
keel_status choose_sampling(const cli_options *options, const gguf_file *file,
                            sampling_flags *chosen, keel_error *err);
