/* A stand-in for libhiprtc. Its code objects only name a kernel and a target, for hip.c. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/gpu/kernels/tiers.h"
#include "backend/hip/api.h"
#include "drivers/rocm.h"
#include "drivers/runtime/pretence.h"

enum { SUCCESS, OUT_OF_MEMORY, INVALID_INPUT = 3, COMPILATION = 6 };

struct hiprtc_program {
    char kernel[32], log[256], code[512];
};

static int create(hiprtc_program **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names) {
    if (!source || !*source || !name || (header_count && (!headers || !header_names)))
        return INVALID_INPUT;
    *program = calloc(1, sizeof **program);
    if (!*program) return OUT_OF_MEMORY;
    snprintf((*program)->kernel, sizeof(*program)->kernel, "%.*s", (int)strcspn(name, "."), name);
    return SUCCESS;
}

static const char *option(int count, const char *const *options, const char *start) {
    for (int i = 0; i < count; i++)
        if (strncmp(options[i], start, strlen(start)) == 0) return options[i] + strlen(start);
    return NULL;
}

static int fail(hiprtc_program *program, const char *why) {
    snprintf(program->log, sizeof program->log, "%s.cu: error: %s\n", program->kernel, why);
    return COMPILATION;
}

static int compile(hiprtc_program *program, int count, const char *const *options) {
    if (rocm_major() < 6 && option(count, options, "--hiprtc-no-builtin-header"))
        return fail(program, "unsupported option '--hiprtc-no-builtin-header'");
    if (fate_of_call(NULL, "compile") != CALL_WORKS) return fail(program, "it is told to fail");
    const char *target = option(count, options, "--offload-arch=");
    const char *tier = option(count, options, "-DGPU_TIER=");
    const char *constants = option(count, options, "-DGPU_CONSTANT_VALUES=");
    if (!target || !tier || !constants) return fail(program, "an option is missing");
    const rocm_chip *chip = rocm_chip_of(target, rocm_major());
    if (!chip) return raise(SIGSEGV);
    if (strchr(target, ':') && !chip->has_features) return fail(program, "invalid target ID");
    if ((*tier - '0' >= TIER_DOT && !chip->dot) || (*tier - '0' == TIER_MATRIX && !chip->wmma))
        return fail(program, "a builtin needs a target feature");
    log_event("compiled %s %s", target, program->kernel);
    snprintf(program->code, sizeof program->code, CODE_START "%s %s %s\n%s\n", program->kernel,
             tier, constants, target);
    for (char *comma = program->code; (comma = strchr(comma, ','));) *comma = ' ';
    return SUCCESS;
}

static int size_of_log(hiprtc_program *program, size_t *size) {
    *size = strlen(program->log) + 1;
    return SUCCESS;
}

static int get_log(hiprtc_program *program, char *log) {
    memcpy(log, program->log, strlen(program->log) + 1);
    return SUCCESS;
}

static int size_of_code(hiprtc_program *program, size_t *size) {
    *size = strlen(program->code) + 1;
    return SUCCESS;
}

static int get_code(hiprtc_program *program, char *code) {
    memcpy(code, program->code, strlen(program->code) + 1);
    return SUCCESS;
}

static int destroy(hiprtc_program **program) {
    free(*program);
    *program = NULL;
    return SUCCESS;
}

static const char *error_name(int error) {
    return error == COMPILATION     ? "HIPRTC_ERROR_COMPILATION"
           : error == INVALID_INPUT ? "HIPRTC_ERROR_INVALID_INPUT"
           : error == OUT_OF_MEMORY ? "HIPRTC_ERROR_OUT_OF_MEMORY"
                                    : "HIPRTC_SUCCESS";
}

bool is_exported(const char *symbol) {
    return !pretends(NULL, "missing", symbol);
}

EXPORT(hiprtcCreateProgram, create)
EXPORT(hiprtcCompileProgram, compile)
EXPORT(hiprtcGetProgramLogSize, size_of_log)
EXPORT(hiprtcGetProgramLog, get_log)
EXPORT(hiprtcGetCodeSize, size_of_code)
EXPORT(hiprtcGetCode, get_code)
EXPORT(hiprtcDestroyProgram, destroy)
EXPORT(hiprtcGetErrorString, error_name)
