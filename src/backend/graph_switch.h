/* The variable that turns CUDA's and HIP's graphs off, or on where keel would not use them. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define GRAPH_SWITCH "KEEL_GPU_GRAPHS"

static inline bool graphs_are_wanted(bool by_default) {
    const char *value = getenv(GRAPH_SWITCH);
    if (value && strcmp(value, "0") == 0) return false;
    return by_default || (value && strcmp(value, "1") == 0);
}
