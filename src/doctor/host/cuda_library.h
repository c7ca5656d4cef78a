/* What kind of thing a libcuda.so.1 is, told without loading it. */
#pragma once

#include "doctor/host/loader.h"

#define LIBCUDA "libcuda.so.1"

typedef enum {
    LIBCUDA_NONE,
    LIBCUDA_DRIVER,
    LIBCUDA_STUB,   /* the toolkit's, for linking only */
    LIBCUDA_COMPAT, /* from the forward-compatibility package */
    LIBCUDA_WSL,
    LIBCUDA_ZLUDA,
} libcuda_kind;

typedef struct {
    libcuda_kind kind;
    char path[1024], source[32]; /* as in library_place */
    char version[24];            /* "550.54.14", if its file is named for one */
    int zluda_release;           /* the newest CUDA whose cuBLAS it supplies; zero if none */
    char zluda_forms[512];       /* see zluda_matrix_forms */
} cuda_library;

void cuda_library_describe(const char *root, const library_place *place, cuda_library *library);
