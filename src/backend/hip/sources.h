/* The files of backend/gpu/kernels and those that they include, as cmake/hip.cmake embeds them. */
#pragma once

typedef struct {
    const char *name; /* "matvec_one.cu"; NULL after the last */
    const char *text;
} hip_source;

extern const hip_source hip_sources[];
