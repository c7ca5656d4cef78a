/* The sampler's settings that a model's authors recommend. */
#pragma once

#include "gguf/writer.h"

/* Adds the general.sampling.* keys, from the folder's generation_config.json if it has one. */
keel_status sampling_convert(const char *folder, gguf_writer *writer, keel_error *err);
