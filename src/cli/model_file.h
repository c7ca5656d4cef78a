/* Finds and opens the file that the model flags name. */
#pragma once

#include "cli/options.h"
#include "gguf/gguf.h"
#include "hub/hub.h"
#include "hub/stored.h"

/* Makes `m` the model, and its settings the defaults. `options` then borrows from it. */
keel_status use_stored_model(cli_options *options, const stored_model *m, keel_error *err);

/* Looks for a model that is no file among the stored ones, which it lists in `stored`. An operand
 * after the model's becomes the prompt. */
keel_status resolve_model_name(cli_options *options, stored_list *stored, keel_error *err);

/* Refuses flags that name no model, or two. */
keel_status check_model_flags(const cli_options *options, keel_error *err);

/* Appends the path of what -hf names: with `sets` as hub_get_set does, or else as hub_get_model. */
keel_status download_model(const model_flags *named, const hub_set *sets, strbuf *path,
                           const hub_set **set, keel_error *err);

/* The same for a model, with `companions` as in hub_request. */
keel_status download_model_files(const model_flags *named, strbuf *const *companions, strbuf *path,
                                 keel_error *err);

/* For -hf, this downloads what the cache lacks. */
keel_status open_model_file(const cli_options *options, gguf_file **file, keel_error *err);

/* The same, and -hf also fetches `companions`, which are as in hub_request. */
keel_status open_model_files(const cli_options *options, strbuf *const *companions,
                             gguf_file **file, keel_error *err);

/* The same, but -hf also downloads a model that keel cannot run. */
keel_status open_vocabulary_file(const cli_options *options, gguf_file **file, keel_error *err);
