#include "backend/hip/compiler.h"

#include <stdio.h>

#include "backend/hip/api.h"
#include "backend/hip/hip.h"
#include "backend/hip/sources.h"
#include "base/alloc.h"
#include "os/process.h"
#include "os/stamps.h"

#define REMEDY_HIPRTC "install ROCm's hiprtc and comgr afresh"

/* The kernels need none of HIP's headers, and leaving them out saves a third of a second each time.
 * Older versions of hiprtc refuse this option. */
#define WITHOUT_HEADERS "--hiprtc-no-builtin-header"

enum { MAX_HEADERS = 64, OPTION_COUNT = 6 };

typedef struct {
    char file[64];
    char options[OPTION_COUNT][32 + 12 * GPU_CONSTANTS];
} command_line;

static command_line command_for(const compile_request *request) {
    command_line line = {.options = {"-O3", "-std=c++17", "-ffp-contract=off"}};
    enum { ROOM = sizeof line.options[0] };
    snprintf(line.file, sizeof line.file, "%s.cu", gpu_kernel_name(request->key.id));
    snprintf(line.options[3], ROOM, "--offload-arch=%s", request->target.id);
    snprintf(line.options[4], ROOM, "-DGPU_TIER=%d", request->tier);
    for (int i = 0, used = 0; i < GPU_CONSTANTS; i++)
        used += snprintf(line.options[5] + used, (size_t)(ROOM - used), "%s%u",
                         i ? "," : "-DGPU_CONSTANT_VALUES=", request->key.constants[i]);
    return line;
}

uint64_t hip_stamp_sources(void) {
    uint64_t stamp = 0;
    for (const hip_source *each = hip_sources; each->name; each++)
        stamp = stamp_text(stamp_text(stamp, each->name), each->text);
    return stamp;
}

uint64_t hip_stamp_request(uint64_t stamp, const compile_request *request) {
    command_line line = command_for(request);
    return stamp_bytes(stamp_bytes(stamp, &request->sources, sizeof request->sources), &line,
                       sizeof line);
}

#define FIND(result, field, name, parameters)                         \
    api->field = (__typeof__(api->field))library_find(opened, #name); \
    if (!api->field) missing = #name;

static keel_status load(const char *path, hiprtc_api *api, keel_error *err) {
    library *opened;
    TRY(library_open(path, REMEDY_HIPRTC, &opened, err));
    const char *missing = NULL;
    HIPRTC_CALLS(FIND)
    if (missing) return FAIL(err, KEEL_ERROR_DEVICE, REMEDY_HIPRTC, "%s has no %s", path, missing);
    return KEEL_OK;
}

static int create_program(const hiprtc_api *api, const char *file, hiprtc_program **program) {
    const char *source = "", *names[MAX_HEADERS], *texts[MAX_HEADERS];
    int count = 0;
    for (const hip_source *each = hip_sources; each->name; each++) {
        if (strcmp(each->name, file) == 0) source = each->text;
        if (!slice_ends_with(slice_of(each->name), slice_of(".h")) || count == MAX_HEADERS)
            continue;
        names[count] = each->name;
        texts[count++] = each->text;
    }
    return api->create(program, source, file, count, texts, names);
}

/* Gives the log's first error, or else the code's name. */
static keel_status explain(const hiprtc_api *api, hiprtc_program *program, int code,
                           keel_error *err) {
    size_t size = 0;
    char *log = program && !api->log_size(program, &size) ? NEW_ARRAY(char, size + 1) : NULL;
    const char *line = log && size && !api->log(program, log) ? strstr(log, "error") : NULL;
    if (!line) line = api->error_name(code);
    if (!line) line = "no reason given";
    error_set(err, KEEL_ERROR_DEVICE, "", "%.*s", (int)strcspn(line, "\n"), line);
    mem_free(log);
    return KEEL_ERROR_DEVICE;
}

static keel_status send_code(const hiprtc_api *api, hiprtc_program *program, keel_error *err) {
    size_t size;
    int code = api->code_size(program, &size);
    if (code) return explain(api, NULL, code, err);
    char *bytes = NEW_ARRAY(char, size);
    if (!bytes) return FAIL_MEMORY(err, "a kernel's code");
    code = api->code(program, bytes);
    compile_reply reply = {.kind = REPLY_PART};
    for (size_t at = 0; !code && at < size; at += reply.size) {
        reply.size = (uint32_t)MIN(size - at, sizeof reply.code);
        memcpy(reply.code, bytes + at, reply.size);
        parent_send(&reply, sizeof reply);
    }
    mem_free(bytes);
    return code ? explain(api, NULL, code, err) : KEEL_OK;
}

static keel_status compile(const compile_request *request, keel_error *err) {
    if (request->sources != hip_stamp_sources())
        return FAIL(err, KEEL_ERROR_DEVICE, "install the keel program from the library's build",
                    "the helper program is another build of keel");
    hiprtc_api api;
    TRY(load(request->library, &api, err));
    command_line line = command_for(request);
    const char *options[OPTION_COUNT + 1] = {[OPTION_COUNT] = WITHOUT_HEADERS};
    for (int i = 0; i < OPTION_COUNT; i++) options[i] = line.options[i];
    for (int count = OPTION_COUNT + 1;; count--) {
        hiprtc_program *program = NULL;
        int code = create_program(&api, line.file, &program);
        if (!code) code = api.compile(program, count, options);
        keel_status status =
            code ? explain(&api, program, code, err) : send_code(&api, program, err);
        if (program) api.destroy(&program);
        if (!code || count == OPTION_COUNT) return status;
    }
}

bool hip_serve_compiler(void) {
    compile_request request;
    if (!parent_attach(&request, sizeof request)) return false;
    compile_reply reply = {.kind = REPLY_END};
    if (compile(&request, &reply.error) != KEEL_OK) reply.kind = REPLY_FAILURE;
    parent_send(&reply, sizeof reply);
    return true;
}
