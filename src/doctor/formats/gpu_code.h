/* The GPU code in one file: which targets it has, and which of its bundles have them. A bundle, or
 * fat binary, holds one source file's kernels once for each target. */
#pragma once

#include "base/error.h"
#include "doctor/scan.h"

enum { MAX_CODE_TARGETS = 64, MAX_CODE_GROUPS = 512 };

typedef enum { CODE_HIP, CODE_CUBIN, CODE_PTX } code_kind;

typedef struct {
    code_kind kind;
    char name[48];   /* "gfx906:xnack-", "amdgcnspirv", "sm_120a" */
    int capability;  /* 86 for sm_86 */
    char suffix;     /* 'a' for that capability alone, 'f' for its family, or zero */
    int ptx_version; /* 87 for 8.7 */
    bool is_zstd;    /* for CUDA, where that needs a recent driver */
    size_t count;
} code_target;

/* Bit i stands for targets[i]. */
typedef uint64_t target_set;

/* The bundles that have the same targets. */
typedef struct {
    target_set targets;
    size_t count;
    bool is_cuda;
    bool is_empty; /* they hold no kernel, as the device linker's often do not */
} code_group;

/* Start from {0}. */
typedef struct {
    code_target targets[MAX_CODE_TARGETS];
    code_group groups[MAX_CODE_GROUPS];
    size_t target_count, group_count;
    size_t hip_bundles, cuda_bundles;
    int cuda_release; /* the major version of the toolkit that built it; zero if it does not say */
} gpu_code;

#define FAIL_DAMAGED(err, ...) \
    FAIL(err, KEEL_ERROR_FORMAT, "download, install or build it again", __VA_ARGS__)

/* Counts one more piece of code, and adds its target to `bundle`. */
keel_status code_add_target(gpu_code *code, const code_target *target, code_group *bundle,
                            keel_error *err);
keel_status code_add_bundle(gpu_code *code, const code_group *bundle, keel_error *err);

/* Each reads a section, or a bare file, of bundles one after another. */
bool is_hip_bundle(slice bytes);
keel_status hip_bundles_read(slice bytes, gpu_code *code, keel_error *err);
bool is_cuda_fatbin(slice bytes);
keel_status cuda_fatbins_read(slice bytes, gpu_code *code, keel_error *err);

/* Unpacks each piece of PTX in turn. `bundle` numbers its fat binary. */
typedef void ptx_visitor(void *context, size_t bundle, slice ptx);
keel_status cuda_fatbins_visit_ptx(slice bytes, ptx_visitor *visit, void *context, keel_error *err);
