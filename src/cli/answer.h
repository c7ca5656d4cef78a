/* Generates one answer at a time, and streams it to standard output. */
#pragma once

#include "cli/load.h"
#include "runtime/batcher.h"

/* Start from {0}, and close it even after a failure. */
typedef struct {
    const cli_options *options;
    const loaded_model *loaded;
    sampler *chooser;
    grammar_matcher *matcher; /* NULL, or lent by the caller */
    batcher *batcher;
    token_list answer; /* the last one, less any end token */
} answerer;

/* `loaded` has its engine. */
keel_status answerer_open(answerer *a, const cli_options *options, const sampling_flags *sampling,
                          const loaded_model *loaded, keel_error *err);
void answerer_close(answerer *a);

/* An interrupt ends the answer early, is no error, and stays pending. */
keel_status stream_answer(answerer *a, const token_list *prompt, keel_error *err);
