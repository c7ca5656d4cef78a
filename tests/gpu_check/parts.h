/* The work of gpu-check's jobs. Each prints its findings, and returns an exit status. */
#pragma once

#include "backend/backend.h"

typedef struct {
    const char *name;
    int (*main)(void);
} suite;

/* The conformance programs. gpu_check.cmake writes the table. */
extern const suite suites[];
extern const size_t suite_count;

/* One device, with one of its kernel variants. */
typedef struct {
    const device_info *info;
    const char *variant;
    char name[64]; /* "cuda0:dp4a" */
} target;

typedef struct {
    bool tiny;
    const char *model;
    char logits[1100]; /* the file that holds the CPU's */
} bench_files;

/* A GGUF file with the shapes and types of Qwen2.5 7B in Q4_K_M, or a tiny one like it. */
keel_status write_random_model(const char *path, bool tiny, keel_error *err);

/* The best rate, in bytes a second, of two simple passes over more memory than a cache holds. */
keel_status measure_bandwidth(device *dev, bool tiny, double *rate, keel_error *err);

/* Writes the model if it is absent, and then the CPU's logits. */
keel_status bench_prepare(const bench_files *files, keel_error *err);

/* Compares the target's logits with those, and times it. It aims to end by `deadline`. */
keel_status bench_target(const bench_files *files, const target *t, double deadline,
                         keel_error *err);
