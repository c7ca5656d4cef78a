/* The messages that the doctor knows. */
#pragma once

#include "doctor/scan.h"

typedef enum {
    /* A back end did not start, perhaps only because the machine has no GPU of its kind. */
    SIGN_NO_DEVICE,
    SIGN_OLD_DRIVER,
    SIGN_STUB,
    SIGN_LIBRARY,
    SIGN_OPTIONAL_LIBRARY, /* one that the program tried, and went on without */
    SIGN_BACKEND,
    SIGN_NO_MODULE,
    SIGN_NO_VULKAN_DRIVER,
    SIGN_DOZEN,
    SIGN_HIDDEN,
    SIGN_START_FAILED,
    SIGN_INTEGRATED,
    /* There is a GPU, and its back end did not start. */
    SIGN_COMPAT,
    SIGN_MISMATCH,
    SIGN_UVM,
    SIGN_PERMISSION,
    SIGN_NO_KFD,
    SIGN_NO_ROCM,
    SIGN_OLD_AMD_DRIVER,
    SIGN_DISCOVERY_HANGS,
    SIGN_DISCOVERY_FAILED,
    /* One GPU was left out. */
    SIGN_UNSUPPORTED_CHIP,
    SIGN_OLD_CHIP,
    SIGN_DRIVER_TOO_OLD_FOR_CHIP,
    SIGN_MODULE_REFUSED,
    SIGN_NO_ATOMICS,
    /* An allocation failed. */
    SIGN_MEMORY,
    SIGN_BUFFER_LIMIT,
    SIGN_ALLOCATION,
    /* A run ended. */
    SIGN_NO_CODE,
    SIGN_BAD_IMAGE,
    SIGN_NEW_PTX,
    SIGN_NO_SYMBOL,
    SIGN_UNKNOWN_PTX,
    SIGN_ROCBLAS,
    SIGN_VULKAN_FEATURE,
    SIGN_SHADER,
    SIGN_HOST_MEMORY,
    SIGN_ILLEGAL_INSTRUCTION,
    SIGN_WATCHDOG,
    SIGN_RESET,
    SIGN_GPU_FAULT,
    SIGN_GPU_LOST,
    SIGN_DEVICE_LOST,
    SIGN_SEGFAULT,
    SIGN_ABORT,
    /* The rest are no failures in themselves. */
    SIGN_CPU_ONLY,
    SIGN_UNKNOWN_ERROR, /* it speaks of a GPU and an error, and is none of the others */
    SIGN_SOFT_RESET,
    SIGN_PINNING,
    SIGN_RESERVING,
    SIGN_HARMLESS,
    SIGN_WENT_ON, /* the program retried, loaded its model, or finished a request */
    SIGN_CULPRIT, /* the process that the kernel blames */
    SIGN_VISIBILITY,
    SIGN_LLVMPIPE,
    SIGN_VULKAN_GPU,
    SIGN_NVIDIA_GPU,
    SIGN_ZLUDA,
    SIGN_WSL,
    SIGN_WINDOWS,
    SIGN_LINUX,
    SIGN_CONTAINER,
    SIGN_KFD_PASSED,
    SIGN_BUILD_TARGETS,
    SIGN_CPU_FEATURES,
    SIGN_COUNT,

    FIRST_SIGN_WITH_GPU = SIGN_COMPAT,
    FIRST_SIGN_OF_ONE_GPU = SIGN_UNSUPPORTED_CHIP,
    FIRST_SIGN_OF_ALLOCATION = SIGN_MEMORY,
    FIRST_SIGN_OF_ENDING = SIGN_NO_CODE,
    FIRST_SIGN_OF_NO_FAILURE = SIGN_CPU_ONLY,
} log_sign;

typedef enum {
    LOGGED_OTHER,
    LOGGED_CUDA,
    LOGGED_ROCM,
    LOGGED_VULKAN,
    LOGGED_BACKENDS
} logged_backend;

/* Points each of `at` to where `line`, which ends in NUL, shows that sign; or to NULL. */
void find_signs(slice line, const char *at[SIGN_COUNT]);

/* The back end that `line` speaks of. */
logged_backend backend_named_in(const char *line);
