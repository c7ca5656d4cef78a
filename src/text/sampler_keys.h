/* The sampling that a model's publisher recommends, in the file's general.sampling.* keys. */
#pragma once

#include "gguf/gguf.h"
#include "text/sampler.h"

/* As general.sampling.sequence and --samplers spell it. */
#define SAMPLER_ORDER "penalties;top_k;top_p;min_p;temperature"

/* sampler_defaults, with the file's values in place of llama.cpp's. A key that asks for sampling
 * that keel lacks is KEEL_ERROR_UNSUPPORTED. `overridden` is NULL, or names keys to pass over, with
 * spaces between them, as in "temp top_k". */
keel_status sampler_defaults_of(const gguf_file *file, const char *overridden,
                                sampler_options *options, keel_error *err);
