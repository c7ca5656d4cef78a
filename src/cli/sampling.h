#pragma once

#include "cli/options.h"
#include "generate/request.h"
#include "gguf/gguf.h"

/* The samplers' flags, less the seed, with the file's own defaults for those that were not given.
 */
keel_status choose_sampling(const cli_options *options, const gguf_file *file,
                            sampler_options *chosen, keel_error *err);

/* `biases` gets one for each -l, so it needs room for MAX_LIST_ITEMS. */
keel_status read_bias_flags(const cli_options *options, const tokenizer *vocab, logit_bias *biases,
                            keel_error *err);

/* Adds the stop strings of -r to `request`. It borrows them from `stops`, an array to be freed even
 * after a failure. */
keel_status read_stop_flags(const cli_options *options, completion_request *request, json_t **stops,
                            keel_error *err);
