/* Drafts from a smaller model with the same vocabulary, on an engine of its own. Each sequence
 * there follows the one with its number, and catches up only when a draft is wanted. */
#pragma once

#include "runtime/engine.h"

/* The options of its engine, given the target's. */
engine_options draft_model_options(const model *target, const engine_options *options);

/* For planning the target's memory without loading: adds the needs of its draft model, if it uses
 * one, to options->set_aside. */
keel_status draft_model_set_aside(const model *target, const device_set *devices,
                                  engine_options *options, keel_error *err);

/* A guess that the engine has no room for, or whose tokens it lacks, stays empty. Ids from
 * `vocab_size` on are never drafted. `catch_up_seconds` is the time spent on reading prompts. */
keel_status draft_model_guess(engine *e, guess *guesses, size_t count, size_t vocab_size,
                              float least_probability, double *catch_up_seconds, keel_error *err);
