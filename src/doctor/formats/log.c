#include "doctor/formats/log.h"

#include "backend/amd_topology.h"

/* Ollama lists its whole environment on one line. */
enum { MAX_LINE = 8192, QUOTE_LEAD = 110 };

#define TARGET_LETTERS LETTERS DIGITS ":+-"
#define LIBRARY_LETTERS LETTERS DIGITS "._+-"

static const struct {
    log_sign sign;
    const char *words, *also; /* the line has both */
} signs[] = {
    {SIGN_NO_CODE, "invalid device function", NULL},
    {SIGN_NO_CODE, "no kernel image is available", NULL},
    {SIGN_NO_CODE, "hipErrorNoBinaryForGpu", NULL},
    {SIGN_NO_CODE, "No compatible code objects found", NULL},
    {SIGN_NO_CODE, "has no device code compatible with", NULL},
    {SIGN_BAD_IMAGE, "device kernel image is invalid", NULL},
    {SIGN_NEW_PTX, "compiled with an unsupported toolchain", NULL},
    {SIGN_NEW_PTX, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", NULL},
    {SIGN_OLD_DRIVER, "driver version is insufficient", NULL},
    {SIGN_STUB, "is a stub library", NULL},
    {SIGN_STUB, "CUDA_ERROR_STUB_LIBRARY", NULL},
    {SIGN_COMPAT, "forward compatibility was attempted", NULL},
    {SIGN_COMPAT, "unsupported display driver / cuda driver combination", NULL},
    {SIGN_MISMATCH, "Driver/library version mismatch", NULL},
    {SIGN_NO_SYMBOL, "named symbol not found", NULL},
    {SIGN_UNKNOWN_PTX, "Unrecognized statement", NULL},
    {SIGN_ROCBLAS, "Cannot read", "TensileLibrary"},
    {SIGN_UNSUPPORTED_CHIP, "amdgpu is not supported", NULL},
    {SIGN_PERMISSION, "ermission denied", "/dev/kfd"},
    {SIGN_PERMISSION, "ermission denied", "/dev/dri/renderD"},
    {SIGN_PERMISSION, "permission problems block access", NULL},
    {SIGN_NO_DEVICE, "-capable device is detected", NULL},
    {SIGN_NO_DEVICE, "no compatible GPUs were discovered", NULL},
    {SIGN_NO_DEVICE, "ggml_vulkan: No devices found", NULL},
    {SIGN_NO_DEVICE, "no usable GPU found", NULL},
    {SIGN_MEMORY, "error: out of memory", NULL},
    {SIGN_MEMORY, "failed: out of memory", NULL},
    {SIGN_MEMORY, "ErrorOutOfDeviceMemory", NULL},
    {SIGN_MEMORY, "OutOfMemoryError", NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "Illegal instruction", NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "signal: illegal instruction", NULL},
    {SIGN_ILLEGAL_INSTRUCTION, "SIGILL", NULL},
    {SIGN_DEVICE_LOST, "ErrorDeviceLost", NULL},
    {SIGN_DEVICE_LOST, "VK_ERROR_DEVICE_LOST", NULL},
    {SIGN_DEVICE_LOST, "GPU Hang", NULL},
    {SIGN_SEGFAULT, "egmentation fault", NULL},
    {SIGN_SEGFAULT, "SIGSEGV", NULL},
    {SIGN_SEGFAULT, "segfault at", NULL},
    {SIGN_ABORT, "CUDA error", NULL},
    {SIGN_ABORT, "ROCm error", NULL},
    {SIGN_ABORT, "HIP error", NULL},
    {SIGN_ABORT, "HSA_STATUS_ERROR", NULL},
    {SIGN_ABORT, "Memory access fault", NULL},
    {SIGN_ABORT, "GGML_ASSERT", NULL},
    {SIGN_ABORT, "SIGABRT", NULL},
    {SIGN_ABORT, "(core dumped)", NULL},
    {SIGN_ABORT, "runner process has terminated", NULL},
    {SIGN_ABORT, "failed to load model", NULL},
    {SIGN_RESERVING, "failed to allocate graph, reserving", NULL},
    {SIGN_LLVMPIPE, "llvmpipe", NULL},
    {SIGN_ZLUDA, "[ZLUDA]", NULL},
    {SIGN_ZLUDA, "zluda", NULL},
    {SIGN_WSL, "WSL", NULL},
    {SIGN_WSL, "/usr/lib/wsl/", NULL},
    {SIGN_WINDOWS, "_windows.go", NULL},
    {SIGN_WINDOWS, ".dll", NULL},
    {SIGN_WINDOWS, "C:\\", NULL},
    {SIGN_CPU_FEATURES, "system_info", "AVX"},
};

typedef struct {
    log_facts *facts;
    slice line;
    size_t number;
    bool lists_amd; /* the runtime's list that is being read is ROCm's */
} parser;

/* Of a long line, the part around `at`. */
static log_quote quote(const parser *p, const char *at) {
    log_quote made = {.number = p->number};
    size_t lead = (size_t)(at - p->line.data);
    bool is_cut = p->line.size >= sizeof made.text && lead > QUOTE_LEAD;
    COPY(made.text, slice_from(p->line, is_cut ? lead - QUOTE_LEAD : 0));
    return made;
}

static void note(parser *p, log_sign sign, const char *at) {
    if (!p->facts->signs[sign].number) p->facts->signs[sign] = quote(p, at);
}

static logged_gpu *add_gpu(parser *p, slice name, bool is_from_runtime) {
    log_facts *facts = p->facts;
    if (facts->gpu_count && facts->gpus[0].is_from_runtime != is_from_runtime) facts->gpu_count = 0;
    if (facts->gpu_count == MAX_LOGGED_GPUS) return NULL;
    logged_gpu *gpu = &facts->gpus[facts->gpu_count++];
    *gpu = (logged_gpu){.is_from_runtime = is_from_runtime, .line = quote(p, p->line.data)};
    COPY(gpu->name, name);
    return gpu;
}

static int capability_at(slice text) {
    int major, minor;
    return take_number(&text, &major) && take_text(&text, ".") && take_number(&text, &minor) &&
                   major < 100 && minor < 10
               ? major * 10 + minor
               : 0;
}

/* "Device 0: AMD Radeon RX 6600 XT, gfx1030 (0x1030), ..." or ", compute capability 8.6, ..." */
static void read_runtime_gpu(parser *p) {
    slice rest, detail;
    int index;
    if (slice_has(p->line, "found ") && slice_has(p->line, " devices"))
        p->lists_amd = slice_has(p->line, "ROCm devices");
    if (!slice_after(p->line, "Device ", &rest) || !take_number(&rest, &index) ||
        !take_text(&rest, ": "))
        return;
    slice name = slice_until(rest, ",");
    detail = slice_from(rest, name.size + 2);
    gfx_version target = {0};
    bool has_target = gfx_parse_name(slice_while(detail, LETTERS DIGITS), &target);
    if (!has_target && !take_text(&detail, "compute capability ")) return;
    if (index == 0) p->facts->gpu_count = 0;
    logged_gpu *gpu = add_gpu(p, name, true);
    if (!gpu) return;
    gpu->target = target;
    gpu->is_amd = has_target || p->lists_amd || slice_has(name, "Radeon");
    if (!gpu->is_amd) gpu->capability = capability_at(detail);
}

/* From Ollama's key=value or key="a value". */
static slice value_of(slice line, const char *key) {
    slice rest;
    if (!slice_after(line, key, &rest)) return slice_of("");
    return take_text(&rest, "\"") ? slice_until(rest, "\"") : slice_until(rest, " ");
}

static void add_targets(slice list, char *words, size_t capacity) {
    while (list.size) {
        slice target = slice_while(list, TARGET_LETTERS);
        if (target.size > 3 && (target.data[0] == 'g' || slice_is(target, "amdgcnspirv")))
            add_word(words, capacity, target);
        list = slice_from(list, target.size + 1);
    }
}

static void read_ollama(parser *p) {
    log_facts *facts = p->facts;
    slice rest, name = value_of(p->line, " description=");
    if (slice_has(p->line, "server config")) facts->gpu_count = facts->override_count = 0;
    if (slice_has(p->line, "amdgpu is not supported")) {
        gfx_parse_name(value_of(p->line, " gpu_type="), &facts->rocblas_target);
        if (slice_after(p->line, "types", &rest))
            add_targets(slice_until(rest, "]"), facts->rocblas_targets,
                        sizeof facts->rocblas_targets);
    }
    slice compute = value_of(p->line, " compute=");
    if (!compute.size || !slice_has(p->line, "inference compute")) return;
    gfx_version target = {0};
    bool is_amd = gfx_parse_name(compute, &target);
    if (!is_amd && !capability_at(compute)) return;
    logged_gpu *gpu = add_gpu(p, name.size ? name : value_of(p->line, " name="), false);
    if (!gpu) return;
    gpu->is_amd = is_amd;
    gpu->target = target;
    gpu->capability = capability_at(compute);
}

static void set_override(parser *p, slice variable, slice value, bool is_set) {
    log_facts *facts = p->facts;
    size_t at = 0;
    while (at < facts->override_count && !slice_is(variable, facts->overrides[at].variable)) at++;
    if (!is_set && at < facts->override_count)
        facts->overrides[at] = facts->overrides[--facts->override_count];
    if (!is_set || at == MAX_LOGGED_OVERRIDES) return;
    facts->override_count = MAX(facts->override_count, at + 1);
    COPY(facts->overrides[at].variable, variable);
    COPY(facts->overrides[at].value, value);
    facts->overrides[at].line = quote(p, variable.data);
}

/* As a shell, a service file or Ollama's map shows it, or as ROCm refuses it. Ollama lists a
 * variable that is not set with no value. */
static void read_overrides(parser *p) {
    for (slice rest = p->line; slice_after(rest, AMD_OVERRIDE, &rest);) {
        slice node = slice_while(rest, "_" DIGITS),
              variable = {rest.data - strlen(AMD_OVERRIDE), strlen(AMD_OVERRIDE) + node.size},
              before = {p->line.data, (size_t)(variable.data - p->line.data)},
              value = slice_from(rest, node.size);
        if (slice_ends_with(before, slice_of("unset "))) {
            set_override(p, variable, value, false);
        } else if (take_text(&value, "=") || take_text(&value, ":")) {
            value = slice_until(slice_from(value, slice_while(value, "\\\"'").size), " \\\"'`;,])");
            while (slice_ends_with(value, slice_of("."))) value.size--;
            if (value.size && value.data[0] != '$' && value.data[0] != '<')
                set_override(p, variable, value, true);
        } else if (slice_ends_with(value, slice_of(" is invalid"))) {
            value.size -= strlen(" is invalid");
            set_override(p, variable, slice_from(value, 1), true);
        }
    }
}

static void read_build_targets(parser *p) {
    static const char *const markers[] = {"GPU_TARGETS=", "HIP_ARCHITECTURES=", "--offload-arch="};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        for (slice rest = p->line; slice_after(rest, markers[i], &rest);) {
            if (slice_while(rest, "\"'").size) rest = slice_from(rest, 1);
            add_targets(slice_until(rest, " \"'"), p->facts->build_targets,
                        sizeof p->facts->build_targets);
            if (p->facts->build_targets[0]) note(p, SIGN_BUILD_TARGETS, rest.data);
        }
    }
}

static void read_missing_library(parser *p) {
    slice rest;
    const char *marker =
        slice_has(p->line, " => not found") ? " => not found" : ": cannot open shared object file";
    if (!slice_after(p->line, marker, &rest)) return;
    size_t end = p->line.size - rest.size - strlen(marker), start = end;
    while (start && strchr(LIBRARY_LETTERS, p->line.data[start - 1])) start--;
    bool is_fatal = marker[0] == ' ' || slice_has(p->line, "error while loading") ||
                    slice_has(p->line, "Error: ");
    log_facts *facts = p->facts;
    if (is_fatal && !facts->signs[SIGN_LIBRARY].number) facts->missing_libraries[0] = '\0';
    if (is_fatal || !facts->signs[SIGN_LIBRARY].number)
        ADD_WORD(facts->missing_libraries, ((slice){p->line.data + start, end - start}));
    note(p, is_fatal ? SIGN_LIBRARY : SIGN_OPTIONAL_LIBRARY, p->line.data + start);
}

static void read_details(parser *p) {
    log_facts *facts = p->facts;
    slice rest;
    int number;
    if (slice_after(p->line, "current device: ", &rest) && facts->failed_gpu < 0)
        take_number(&rest, &facts->failed_gpu);
    if (slice_after(p->line, "Driver Version: ", &rest))
        COPY(facts->nvidia_driver, slice_while(rest, DIGITS "."));
    if (slice_after(p->line, "for GPU arch : ", &rest))
        gfx_parse_name(slice_while(rest, LETTERS DIGITS), &facts->rocblas_target);
    else if (slice_after(p->line, "TensileLibrary_lazy_", &rest) && !slice_has(p->line, "Cannot"))
        ADD_WORD(facts->rocblas_targets, slice_while(rest, LETTERS DIGITS));
    if (slice_after(p->line, "Unrecognized statement", &rest) && !facts->instruction[0])
        COPY(facts->instruction,
             slice_while(slice_from(rest, slice_until(rest, LETTERS).size), LETTERS DIGITS "._:"));
    bool lists_vulkan = (slice_after(p->line, "ggml_vulkan: ", &rest) &&
                         take_number(&rest, &number) && take_text(&rest, " = ")) ||
                        slice_has(p->line, "deviceName");
    if (lists_vulkan && !slice_has(p->line, "llvmpipe")) note(p, SIGN_VULKAN_GPU, p->line.data);
}

static void read_line(parser *p) {
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const char *at = strstr(p->line.data, signs[i].words);
        if (at && (!signs[i].also || strstr(p->line.data, signs[i].also)))
            note(p, signs[i].sign, at);
    }
    read_runtime_gpu(p);
    read_ollama(p);
    read_overrides(p);
    read_build_targets(p);
    read_missing_library(p);
    read_details(p);
}

/* PowerShell's redirection writes UTF-16, of which only the ASCII matters here. */
void log_parse(slice text, log_facts *facts) {
    *facts = (log_facts){.failed_gpu = -1};
    parser p = {.facts = facts, .number = 1};
    size_t low = take_text(&text, "\xfe\xff"), width = low || take_text(&text, "\xff\xfe") ? 2 : 1;
    take_text(&text, "\xef\xbb\xbf");
    char line[MAX_LINE];
    size_t size = 0;
    bool in_colour = false;
    for (size_t at = 0; at <= text.size; at += width) {
        char byte = '\n';
        if (at + width <= text.size) byte = text.data[at + low];
        if (width == 2 && at + width <= text.size && text.data[at + !low]) byte = '?';
        if (byte == '\n' || (byte == '\r' && size)) {
            line[size] = '\0';
            p.line = slice_trim((slice){line, size});
            if (p.line.size) read_line(&p);
            p.number += byte == '\n';
            size = 0;
            in_colour = false;
        } else if (byte == '\033' || in_colour) {
            in_colour = byte == '\033' || byte == '[' || byte < '@';
        } else if (byte && size < MAX_LINE - 1) {
            line[size++] = (char)(byte == '\t' ? ' ' : byte);
        }
    }
}
