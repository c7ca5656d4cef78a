/* The facts in a pasted log of llama.cpp, Ollama or another program that uses a GPU. */
#pragma once

#include "backend/amd_targets.h"
#include "doctor/scan.h"

enum { MAX_LOGGED_GPUS = 16, MAX_LOGGED_OVERRIDES = 8 };

typedef struct {
    size_t number; /* from 1; zero if the log has no such line */
    char text[240];
} log_quote;

typedef enum {
    SIGN_NO_CODE,
    SIGN_BAD_IMAGE,
    SIGN_NEW_PTX,
    SIGN_OLD_DRIVER,
    SIGN_STUB,
    SIGN_COMPAT,
    SIGN_MISMATCH,
    SIGN_LIBRARY,
    SIGN_OPTIONAL_LIBRARY, /* one that the program tried, and went on without */
    SIGN_NO_SYMBOL,
    SIGN_UNKNOWN_PTX,
    SIGN_ROCBLAS,
    SIGN_UNSUPPORTED_CHIP,
    SIGN_PERMISSION,
    SIGN_NO_DEVICE,
    SIGN_MEMORY,
    SIGN_ILLEGAL_INSTRUCTION,
    SIGN_DEVICE_LOST,
    SIGN_SEGFAULT,
    SIGN_ABORT,
    /* The rest are no failures. */
    SIGN_RESERVING,
    SIGN_LLVMPIPE,
    SIGN_VULKAN_GPU,
    SIGN_ZLUDA,
    SIGN_WSL,
    SIGN_WINDOWS,
    SIGN_BUILD_TARGETS,
    SIGN_CPU_FEATURES,
    SIGN_COUNT
} log_sign;

typedef struct {
    char name[96];
    bool is_amd;
    /* The runtime's lines give the target that it presents. Ollama's own may give the real chip. */
    bool is_from_runtime;
    gfx_version target;
    int capability;
    log_quote line;
} logged_gpu;

typedef struct {
    char variable[48], value[48];
    log_quote line;
} logged_override;

typedef struct {
    log_quote signs[SIGN_COUNT];      /* the first line that shows each */
    logged_gpu gpus[MAX_LOGGED_GPUS]; /* the last list of them */
    size_t gpu_count;
    int failed_gpu; /* its place in that list, or -1 */
    logged_override overrides[MAX_LOGGED_OVERRIDES];
    size_t override_count;
    char nvidia_driver[24];
    char instruction[96]; /* the first that ZLUDA did not recognise */
    gfx_version rocblas_target;
    /* As words. */
    char build_targets[512], missing_libraries[512], rocblas_targets[512];
} log_facts;

/* Takes UTF-8 or UTF-16, with or without colours. */
void log_parse(slice text, log_facts *facts);
