#include "backend/gpu/api.h"

#define FIND(field, cuda, hip, parameters)                           \
    name = naming == NAMES_OF_CUDA ? #cuda : #hip;                   \
    api->field = (__typeof__(api->field))library_find(opened, name); \
    if (!api->field) missing = name;

const char *gpu_api_find(library *opened, gpu_naming naming, gpu_api *api) {
    const char *name, *missing = NULL;
    GPU_GRAPH_CALLS(FIND)
    api->has_graphs = !missing;
    missing = NULL;
    GPU_REQUIRED_CALLS(FIND)
    return missing;
}
