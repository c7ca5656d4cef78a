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

/* The shapes of Qwen2.5 7B, of eight layers of Qwen3.8 27B, and of Qwen3.6 35B-A3B. */
typedef enum { MODEL_DENSE, MODEL_HYBRID, MODEL_EXPERTS } model_kind;

typedef struct {
    bool tiny;
    const char *model;
    char logits[1100]; /* the file that holds the CPU's */
    model_kind kind;
    bool small_card; /* the GPU is held to 12 GiB */
    bool no_expert_cache;
} bench_files;

/* A GGUF file with the types of Q4_K_M. */
keel_status write_random_model(const char *path, model_kind kind, bool tiny, keel_error *err);

/* The best rate, in bytes a second, of two simple passes over more memory than a cache holds. */
keel_status measure_bandwidth(device *dev, bool tiny, double *rate, keel_error *err);

/* Writes the model if it is absent, and then the CPU's logits. */
keel_status bench_prepare(const bench_files *files, keel_error *err);

/* Compares the target's logits with those, and times it. It aims to end by `deadline`. */
keel_status bench_target(const bench_files *files, const target *t, double deadline,
                         keel_error *err);

/* Times the model on the CPU alone, with 1, 2, 4... threads, and then with one for each core. */
keel_status bench_cpu(const bench_files *files, double deadline, keel_error *err);

typedef struct {
    bool tiny;
    const char *model, *draft_model; /* either may be NULL */
    char answer[1100];               /* the file that holds the CPU's */
} server_check;

keel_status server_prepare(const server_check *check, keel_error *err);

/* Compares the device's answers with the CPU's, for one client and for several, and times them. */
keel_status server_on_device(const server_check *check, const char *device_name, bool drafts,
                             keel_error *err);

typedef struct {
    bool is_brief;               /* which only MiniMax allows */
    const char *models, *folder; /* the second is for requests and songs */
} music_check;

keel_status music_prepare(const music_check *check, keel_error *err);

/* Compares the device's song with the CPU's. */
keel_status music_on_device(const music_check *check, const char *device_name, keel_error *err);
