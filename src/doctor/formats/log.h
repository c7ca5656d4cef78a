/* The facts in a pasted log of llama.cpp, Ollama, another GPU program or the kernel. */
#pragma once

#include "backend/amd_targets.h"
#include "doctor/formats/log_signs.h"

enum { MAX_LOGGED_GPUS = 16, MAX_LOGGED_OVERRIDES = 8 };

typedef struct {
    size_t number;          /* from 1; zero if the log has no such line */
    size_t place;           /* among the messages, of which a pasted line may hold several */
    bool is_from_discovery; /* of the child processes in which Ollama tries each GPU */
    char text[240];
} log_quote;

typedef struct {
    char name[96];
    bool is_amd;
    /* The runtime's lines give the target that it presents. Ollama's and rocminfo's may give the
     * real chip. */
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
    log_quote signs[SIGN_COUNT]; /* the first line that shows each */
    log_quote latest[SIGN_COUNT][LOGGED_BACKENDS];
    /* The last places at which the program listed a GPU, and at which it took one. */
    size_t listed[LOGGED_BACKENDS], taken[LOGGED_BACKENDS];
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

/* Takes UTF-8. */
void log_parse(slice text, log_facts *facts);
