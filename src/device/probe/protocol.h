/* What passes between keel and a child that meets a driver: one request, then reports. */
#pragma once

#include <stdio.h>

#include "backend/backend.h"

enum { MAX_DRIVER_DEVICES = 16, CACHE_PATH_SIZE = 1024 };

typedef enum {
    TASK_LIST,    /* the devices of `subject.driver` */
    TASK_PROVE,   /* that `subject` computes what the reference does */
    TASK_MEASURE, /* its speed; for an integrated GPU, against the CPU's too */
} probe_task;

typedef enum {
    STAGE_LOAD,
    STAGE_ENUMERATE,
    STAGE_ALLOCATE,
    STAGE_COMPILE,
    STAGE_RUN,
    STAGE_COMPARE,
    STAGE_REPLAY,
    STAGE_MEASURE,
    STAGE_CLOSE,
    STAGE_COUNT
} probe_stage;

typedef struct {
    char text[64];
} probe_dialect;

typedef struct {
    probe_dialect dialect;
    probe_task task;
    char backend[16];
    device_info subject;
    int variant;
    char kernel_folder[CACHE_PATH_SIZE]; /* empty for none */
} probe_request;

typedef enum {
    REPORT_STAGE,   /* it begins, or goes on: either way its deadline starts again */
    REPORT_SUSPECT, /* the operations that a failure from now on would be due to */
    REPORT_DEVICE,
    REPORT_FAILED,
    REPORT_PASSED,
} report_kind;

/* Both are zero until measured. */
typedef struct {
    double speedup; /* over the CPU; only an integrated GPU's is measured */
    double cost;    /* a prompt's seconds times a token's, so that neither hides the other */
} device_speed;

typedef struct {
    report_kind kind;
    union {
        probe_stage stage;
        uint64_t ops;
        device_info device;
        keel_error error;
        device_speed speed;
    };
} probe_report;

/* A child serves only a parent with the same one. */
static inline probe_dialect own_dialect(void) {
    probe_dialect dialect = {""};
    snprintf(dialect.text, sizeof dialect.text, "keel %s, %zu", keel_version(),
             sizeof(probe_report));
    return dialect;
}

static inline device_options options_for(const device_info *info, int variant,
                                         const char *kernel_folder) {
    return (device_options){.variant = info->variant_count ? info->variants[variant] : NULL,
                            .cache_folder = kernel_folder[0] ? kernel_folder : NULL};
}
