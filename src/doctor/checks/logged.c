/* What a log proves. Its GPUs and variables are made into a host, and its build targets into a
 * program, so that the advice is the same as for real ones. */
#include "base/alloc.h"
#include "doctor/checks/checks.h"
#include "doctor/host/models.h"

typedef struct {
    exam e;
    const log_facts *log;
    host_facts host;
    const logged_gpu *lines[MAX_LOGGED_GPUS + 1]; /* for each of the host's AMD GPUs, or NULL */
    gpu_code code;
    program_file file;
    load_entry entry;
    program_part part;
    bool is_explained;
} log_exam;

static bool shows(const log_exam *x, log_sign sign) {
    return x->log->signs[sign].number;
}

static void show_line(const log_exam *x, const log_quote *line) {
    if (line->number) evidence(x->e.out, "log line %zu: %s", line->number, line->text);
}

/* A program may try one back end, fail, and go on with another. */
static bool recovered_from(const log_exam *x, log_sign sign) {
    static const log_sign endings[] = {SIGN_NO_CODE, SIGN_NO_SYMBOL, SIGN_SEGFAULT, SIGN_ABORT};
    size_t line = x->log->signs[sign].number;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (x->log->signs[endings[i]].number >= line) return false;
    return (x->log->gpu_count && x->log->gpus[0].line.number > line) ||
           x->log->signs[SIGN_VULKAN_GPU].number > line;
}

/* Opens a finding for a sign, or adds the line to one that the host and the program gave. True if
 * the caller is to add the rest. */
static bool report(log_exam *x, log_sign sign, severity level, const char *id,
                   const char *summary) {
    if (!shows(x, sign)) return false;
    bool recovered = level == SEVERITY_ERROR && recovered_from(x, sign);
    bool is_known = level == SEVERITY_ERROR && reopen_error(x->e.out, id);
    if (!is_known) found(x->e.out, recovered ? SEVERITY_INFO : level, id, "%s", summary);
    show_line(x, &x->log->signs[sign]);
    if (recovered) evidence(x->e.out, "the program went on, and found a GPU afterwards");
    x->is_explained |= level == SEVERITY_ERROR && !recovered;
    return !is_known;
}

static void advise_checking(findings *out, const char *what) {
    advise(out, "To see %s, run this on that machine, in the same shell:", what);
    command(out, "keel doctor PROGRAM");
}

static void add_amd_gpu(log_exam *x, gfx_version chip, const logged_gpu *line) {
    amd_topology *amd = &x->host.amd;
    x->lines[amd->count] = line;
    /* No override for one node can be tied to a GPU, so each gets a number that none has. */
    amd->gpus[amd->count++] = (amd_gpu){.chip = chip, .node = INT_MAX};
}

/* The runtime's own list outweighs a variable that the log only mentions. */
static void make_host(log_exam *x) {
    const log_facts *log = x->log;
    x->host.source = HOST_LOGGED;
    x->host.root = "";
    gfx_version set = {0}, presented = {0};
    x->host.is_windows = shows(x, SIGN_WINDOWS) && !shows(x, SIGN_WSL);
    bool is_plain_set = false, is_contradicted = x->host.is_windows;
    for (size_t i = 0; i < log->override_count; i++)
        if (strcmp(log->overrides[i].variable, AMD_OVERRIDE) == 0)
            is_plain_set = gfx_parse_override(log->overrides[i].value, &set);
    for (const logged_gpu *gpu = log->gpus; gpu < log->gpus + log->gpu_count; gpu++) {
        if (!gpu->is_amd) continue;
        gfx_version chip = amd_chip_of(slice_of(gpu->name));
        bool may_be_presented = is_plain_set && gfx_equal(gpu->target, set);
        if (!chip.major && !may_be_presented) chip = gpu->target;
        if (gpu->is_from_runtime)
            is_contradicted |= gpu->target.major ? !may_be_presented : !is_plain_set;
        if (gpu->target.major && !gfx_equal(gpu->target, chip)) presented = gpu->target;
        add_amd_gpu(x, chip, gpu);
    }
    if (!x->host.amd.count && log->rocblas_target.major) add_amd_gpu(x, log->rocblas_target, NULL);
    for (size_t i = 0; i < log->override_count && !is_contradicted; i++)
        host_set_variable(&x->host, slice_of(log->overrides[i].variable),
                          slice_of(log->overrides[i].value));
    bool is_shared = presented.major && !x->host.is_windows;
    for (size_t i = 0; i < x->host.amd.count; i++)
        is_shared &= x->lines[i] && gfx_equal(x->lines[i]->target, presented);
    if (is_shared)
        host_set_variable(&x->host, slice_of(AMD_OVERRIDE),
                          slice_of(gfx_override_text(presented).text));
}

static void make_program(log_exam *x) {
    x->file = (program_file){.path = "libggml-hip.so", .code = &x->code};
    x->entry = (load_entry){x->file.path, &x->file, .parent = -1};
    x->part = (program_part){.entries = &x->entry, .count = 1, .uses = USES_HIP};
}

static void assume_targets(log_exam *x, const char *targets) {
    code_group bundle = {0};
    keel_error ignored;
    for (slice rest = slice_of(targets), name; take_part(&rest, ' ', &name);) {
        code_target target = {.kind = CODE_HIP};
        COPY(target.name, name);
        code_add_target(&x->code, &target, &bundle, &ignored);
    }
    code_add_bundle(&x->code, &bundle, &ignored);
}

static void show_setting(const log_exam *x, const amd_gpu *gpu) {
    const logged_gpu *line = x->lines[gpu - x->host.amd.gpus];
    if (line) show_line(x, &line->line);
    if (line && amd_chip_of(slice_of(line->name)).major)
        evidence(x->e.out, "by its name, that GPU is a %s", gfx_name(gpu->chip).text);
    for (size_t i = 0; i < x->log->override_count; i++) show_line(x, &x->log->overrides[i].line);
    show_line(x, &x->log->signs[SIGN_BUILD_TARGETS]);
    for (slice rest = slice_of(x->log->build_targets), name; take_part(&rest, ' ', &name);)
        if (name.size && !starts_with_any(name, "gfx amdgcnspirv"))
            evidence(x->e.out, "\"%.*s\" is misspelled: a target starts with \"gfx\"",
                     SLICE_SHOWN(name));
}

static void check_amd_code(log_exam *x, size_t index) {
    const amd_gpu *gpu = &x->host.amd.gpus[index];
    const char *targets = x->log->build_targets;
    amd_override override = amd_override_for(gpu, host_variable, &x->host);
    bool is_overridden = gpu->chip.major && !gfx_equal(override.presented, gpu->chip);
    char likely[256] = "none";
    if (is_overridden) ADD_WORD(likely, slice_of(gfx_name(gpu->chip).text));
    for (size_t i = 0; i < x->host.amd.count && !is_overridden; i++)
        if (!gfx_equal(x->host.amd.gpus[i].chip, gpu->chip))
            ADD_WORD(likely, slice_of(gfx_name(x->host.amd.gpus[i].chip).text));
    assume_targets(x, targets[0] ? targets : likely);
    /* The log says that it failed, so a build that names the target did not take effect. */
    if (has_hip_code_for(&x->e, gpu, override.presented)) assume_targets(x, "none");
    bool is_hidden = is_overridden && has_hip_code_for(&x->e, gpu, gpu->chip);
    if (!report(x, SIGN_NO_CODE, SEVERITY_ERROR,
                is_hidden ? "override-hides-code" : "no-code-for-device",
                is_hidden ? AMD_OVERRIDE
                    " presents the GPU as a target that the program has no code for"
                          : "the program has no code for the target that ROCm presents"))
        return;
    show_setting(x, gpu);
    if (override.presented.major)
        evidence(x->e.out, "ROCm looked for code for %s", gfx_name(override.presented).text);
    if (!targets[0])
        evidence(x->e.out, "the log does not show the program's targets%s",
                 is_hidden ? "; a build made for this GPU has only the real chip's" : "");
    advise_on_amd_gpu(&x->e, gpu);
    advise_checking(x->e.out, "which targets the program and rocBLAS have");
}

static void check_code(log_exam *x) {
    const log_facts *log = x->log;
    size_t index = (size_t)log->failed_gpu < log->gpu_count ? (size_t)log->failed_gpu : 0;
    if (!shows(x, SIGN_NO_CODE)) return;
    if (reopen_error(x->e.out, "override-hides-code")) {
        report(x, SIGN_NO_CODE, SEVERITY_ERROR, "override-hides-code", "");
    } else if (index < x->host.amd.count && !shows(x, SIGN_ZLUDA)) {
        check_amd_code(x, index);
    } else if (report(x, SIGN_NO_CODE, SEVERITY_ERROR, "no-code-for-device",
                      "the program has no code for the GPU")) {
        for (size_t i = 0; i < log->override_count; i++) show_line(x, &log->overrides[i].line);
        if (log->gpu_count) show_line(x, &log->gpus[index].line);
        if (log->gpu_count && log->gpus[index].capability)
            advise_cuda_build(x->e.out, true, log->gpus[index].capability);
        advise_checking(x->e.out, "which targets it has, and which it needs");
    }
}

static void check_rocblas(log_exam *x) {
    const log_facts *log = x->log;
    log_sign sign = shows(x, SIGN_ROCBLAS) ? SIGN_ROCBLAS : SIGN_UNSUPPORTED_CHIP;
    if (!report(x, sign, SEVERITY_ERROR, "rocblas-data-missing",
                "rocBLAS has no data for the GPU's target"))
        return;
    rocblas_data *rocblas = &x->part.rocblas;
    for (const amd_gpu *gpu = x->host.amd.gpus; gpu < x->host.amd.gpus + x->host.amd.count; gpu++) {
        gfx_version usual, presented = amd_override_for(gpu, host_variable, &x->host).presented;
        if (!gfx_equal(gpu->chip, log->rocblas_target) &&
            !gfx_equal(presented, log->rocblas_target))
            continue;
        rocblas->is_known = true;
        COPY(rocblas->targets, slice_of(log->rocblas_targets));
        if (rocblas->targets[0])
            evidence(x->e.out, "it has data for: %s", rocblas->targets);
        else if (gfx_safe_override(gpu->chip, 0, &usual) && !gfx_equal(usual, log->rocblas_target))
            COPY(rocblas->targets, slice_of(gfx_name(usual).text));
        advise_on_amd_gpu(&x->e, gpu);
        break;
    }
    advise_checking(x->e.out, "which targets the program and rocBLAS have");
}

static void check_driver(log_exam *x) {
    findings *out = x->e.out;
    if (report(x, SIGN_OLD_DRIVER, SEVERITY_ERROR, "driver-too-old",
               "the driver is older than the program's CUDA runtime, or is missing")) {
        if (x->log->nvidia_driver[0]) evidence(out, "the driver is %s", x->log->nvidia_driver);
        if (shows(x, SIGN_ZLUDA))
            advise(out, "ZLUDA is the driver here: update it, or build with an older CUDA.");
        else
            advise_newer_driver(out, 0);
        advise_checking(out, "which driver loads, and which the program needs");
    }
    if (report(x, SIGN_NEW_PTX, SEVERITY_ERROR, "ptx-too-new",
               "the program has only PTX for this GPU, and the driver is too old to compile it")) {
        advise_newer_driver(out, 0);
        advise_cuda_build(out, true, x->log->gpu_count ? x->log->gpus[0].capability : 0);
    }
    if (!x->host.amd.count && leading_number(x->log->nvidia_driver) < FIRST_DRIVER_WITH_ZSTD &&
        report(x, SIGN_BAD_IMAGE, SEVERITY_ERROR, "driver-too-old",
               "the driver cannot read the program's GPU code, most often because it is compressed "
               "in a way that needs a newer driver")) {
        advise_newer_driver(out, FIRST_DRIVER_WITH_ZSTD);
        advise_checking(out, "whether that is so");
    }
    if (report(x, SIGN_STUB, SEVERITY_ERROR, "stub-driver",
               "the toolkit's stub loaded in place of NVIDIA's driver")) {
        advise(out, "Take any folder named stubs off LD_LIBRARY_PATH.");
        advise_checking(out, "where it is found");
    }
    if (report(x, SIGN_COMPAT, SEVERITY_ERROR, "compat-driver-shadows",
               "the libcuda that loaded does not suit the kernel's module: a forward-compatibility "
               "one hides the driver's, or the driver was updated without a restart")) {
        advise(out, "Take any folder named compat off LD_LIBRARY_PATH, or restart.");
        advise_checking(out, "which it is");
    }
    if (report(x, SIGN_MISMATCH, SEVERITY_ERROR, "driver-mismatch",
               "NVIDIA's library and its kernel module are of different versions")) {
        advise(out, "If the driver was just updated, restart; otherwise reinstall it:");
        command(out, "sudo reboot");
    }
}

static void check_zluda_kernels(log_exam *x) {
    const char *instruction = x->log->instruction;
    log_sign sign = shows(x, SIGN_UNKNOWN_PTX) ? SIGN_UNKNOWN_PTX : SIGN_NO_SYMBOL;
    if ((sign == SIGN_NO_SYMBOL && !shows(x, SIGN_ZLUDA)) ||
        !report(x, sign, SEVERITY_ERROR, "zluda-instruction-missing",
                "ZLUDA dropped a kernel that has a PTX instruction that it lacks"))
        return;
    show_line(x, &x->log->signs[sign == SIGN_NO_SYMBOL ? SIGN_ZLUDA : SIGN_NO_SYMBOL]);
    bool came_later =
        starts_with_any(slice_of(instruction), "mma.") && !zluda_lacks(slice_of(instruction), "");
    if (came_later)
        evidence(x->e.out, "ZLUDA has had %s since before " ZLUDA_TABLE_DATE, instruction);
    advise_on_zluda(x->e.out, true, came_later);
    advise_checking(x->e.out, "all such instructions in the program");
}

static void check_surroundings(log_exam *x) {
    findings *out = x->e.out;
    const log_facts *log = x->log;
    bool has_gpu = log->gpu_count || shows(x, SIGN_VULKAN_GPU), is_fatal = shows(x, SIGN_LIBRARY);
    if ((is_fatal || !has_gpu) && report(x, is_fatal ? SIGN_LIBRARY : SIGN_OPTIONAL_LIBRARY,
                                         is_fatal ? SEVERITY_ERROR : SEVERITY_WARNING,
                                         "library-missing", "the loader did not find a library")) {
        char name[256];
        evidence(out, "missing: %s", log->missing_libraries);
        COPY(name, slice_until(slice_of(log->missing_libraries), " "));
        advise_on_library(&x->e, name, NULL);
        advise_checking(out, "all that are missing");
    }
    if (report(x, SIGN_PERMISSION, SEVERITY_ERROR, "device-permission",
               "the program may not open the GPU"))
        advise_on_permission(&x->e, 0);
    if (report(x, SIGN_MEMORY, SEVERITY_ERROR, "out-of-memory", "the GPU ran out of memory")) {
        advise(out, "Give a smaller context (-c), or fewer layers to the GPU (-ngl). To see what a "
                    "model needs:");
        command(out, "keel inspect MODEL -c 4096");
    }
    if (report(x, SIGN_ILLEGAL_INSTRUCTION, SEVERITY_ERROR, "cpu-feature-missing",
               "the program ran an instruction that the processor lacks, most often because it was "
               "built for a newer one")) {
        show_line(x, &log->signs[SIGN_CPU_FEATURES]);
        advise(out, "Build it on that machine:");
        command(out, "cmake -B build -DGGML_NATIVE=ON && cmake --build build");
    }
    if (!shows(x, SIGN_VULKAN_GPU) &&
        report(x, SIGN_LLVMPIPE, SEVERITY_WARNING, "software-vulkan-only",
               "the only Vulkan device in the log is llvmpipe, which is software that runs on the "
               "CPU"))
        advise_on_software_vulkan(out, shows(x, SIGN_WSL));
    if (!has_gpu && !count_findings(out, SEVERITY_ERROR) &&
        report(x, SIGN_NO_DEVICE, SEVERITY_WARNING, "no-gpu",
               "the program found no GPU, and the log does not say why"))
        advise_checking(out, "its drivers, permissions and variables");
}

static void check_unexplained(log_exam *x) {
    static const log_sign failures[] = {SIGN_SEGFAULT, SIGN_DEVICE_LOST, SIGN_NO_SYMBOL,
                                        SIGN_BAD_IMAGE, SIGN_ABORT};
    findings *out = x->e.out;
    /* A known cause ends in an abort, but not in a segfault. */
    for (size_t i = 0; i < (x->is_explained ? 1 : COUNT_OF(failures)); i++) {
        if (!report(x, failures[i], SEVERITY_WARNING, "cause-unknown",
                    "the log shows a failure, but its cause is not known from the log"))
            continue;
        if (shows(x, SIGN_RESERVING))
            evidence(out,
                     "\"failed to allocate graph, reserving\", on line %zu, is an ordinary "
                     "debug message and not the cause",
                     x->log->signs[SIGN_RESERVING].number);
        if (failures[i] == SIGN_DEVICE_LOST)
            advise(out,
                   "One long step can trip the kernel's watchdog: try a smaller batch (-ub 64).");
        advise_checking(out, "whether the program suits the machine");
        advise(out, "Then get a backtrace for the program's authors:");
        command(out, "gdb -batch -ex run -ex bt --args PROGRAM ARGUMENTS");
        return;
    }
}

void check_log(findings *out, const log_facts *log) {
    log_exam *x = NEW(log_exam);
    out->failed |= !x;
    if (!x) return;
    size_t before = out->count;
    x->log = log;
    x->e = (exam){out, &x->host, &x->part};
    make_host(x);
    make_program(x);
    if (!reopen_error(out, "override-malformed") && !reopen_error(out, "override-unsafe"))
        check_overrides(&(exam){out, &x->host, NULL});
    check_rocblas(x);
    check_code(x);
    check_driver(x);
    check_zluda_kernels(x);
    check_surroundings(x);
    check_unexplained(x);
    if (out->count == before && !x->is_explained) {
        found(out, SEVERITY_INFO, "not-checked", "the log shows no failure that the doctor knows");
        advise(out, "If the program hangs or is slow, or the log is only a part:");
        command(out, "keel doctor PROGRAM");
    }
    out->failed |= x->host.variables.failed;
    strbuf_free(&x->host.variables);
    mem_free(x);
}
