/* What the stand-ins for HIP and hiprtc know of ROCm. It is written apart from keel's own tables,
 * which it is there to check. */
#pragma once

#include <stdbool.h>

/* A code object is this, then "KERNEL TIER CONSTANTS...", then its target, each ending a line. */
#define CODE_START "stand-in code: "

typedef enum { NO_DOT, SIGNED_DOT, MIXED_DOT } dot_kind; /* v_dot4_i32_i8, v_dot4_i32_iu8 */

typedef struct {
    const char *name;
    int since;    /* the first major version of ROCm that knows it */
    int encoding; /* of its instructions */
    dot_kind dot;
    int wmma;          /* 11, 12 or none */
    bool has_features; /* its targets name xnack */
} rocm_chip;

/* The library's file name ends in it. */
int rocm_major(void);

/* By a target such as "gfx90c:xnack-". NULL if ROCm up to `major` has no such chip. */
const rocm_chip *rocm_chip_of(const char *target, int major);
