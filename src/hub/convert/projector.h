/* Converts the part of a checkpoint that sees, into a projector as llama.cpp lays it out. */
#pragma once

#include "hub/convert/stream.h"

#define PREPROCESSOR_FILE "preprocessor_config.json"
#define PROCESSOR_FILE "processor_config.json"

/* Whether config.json, which is `json`, describes one that keel converts. */
bool projector_is_described(const json_t *json);

keel_status projector_convert(const conversion *job, keel_error *err);
