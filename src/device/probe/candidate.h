/* A device that a driver offers, and what the probe has learnt of it. */
#pragma once

#include "device/probe/protocol.h"

typedef struct {
    probe_stage stage;
    char what[64];    /* "crashed (Segmentation fault)" */
    char detail[256]; /* the back end's message, or the driver's last words; may be empty */
    char remedy[256]; /* empty unless the back end gave one */
} probe_failure;

typedef enum { PROOF_NONE, PROOF_PASSED, PROOF_FAILED } proof_state;

typedef enum {
    VERDICT_CHOSEN,
    VERDICT_FAILED,
    VERDICT_SOFTWARE,
    VERDICT_DUPLICATE, /* a card that a better candidate reaches */
    VERDICT_SPARE,     /* a better device is there */
    VERDICT_SLOWER,    /* than the CPU */
    VERDICT_NEEDS_PROOF,
    VERDICT_NEEDS_SPEED,
} device_verdict;

typedef struct {
    device_info info;
    /* It stands for whatever a driver that failed would have listed, and has only a name, a back
     * end and a driver. */
    bool is_unknown;
    bool from_cache;    /* its proof is */
    bool outran_first;  /* `variant` was taken for its speed */
    bool graphs_failed; /* so its info says not to use them */
    proof_state proof;
    int variant;           /* the one that passed or failed, or the next to try */
    probe_failure failure; /* the last one, if it has failed or has fallen back */
    device_speed speed;    /* the cost is infinite once it has failed, and the cache keeps that */
    device_verdict verdict;
} candidate;

/* Whether it runs plainer kernels because the faster ones fail. */
static inline bool has_fallen_back(const candidate *c) {
    return c->variant && !c->outran_first;
}

const char *stage_name(probe_stage stage);
const char *kind_name(const candidate *c);
const char *verdict_name(device_verdict verdict);

/* Its last failure as an error, which names the back end, the library and the stage. */
void describe_failure(const candidate *c, keel_error *err);

/* "vulkan0 (AMD Radeon RX 6600)" */
typedef struct {
    char text[200];
} candidate_label;

candidate_label label_of(const candidate *c);
