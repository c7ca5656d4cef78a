/* Ollama's forms of times. */
#pragma once

#include <jansson.h>

#include "base/common.h"

/* A time in seconds since 1970, as RFC 3339 writes it. NULL if out of memory. */
json_t *timestamp_json(int64_t seconds);

/* Seconds from a number, or from a string such as "1h30m". False if it is neither. */
bool read_duration(const json_t *value, double *seconds);
