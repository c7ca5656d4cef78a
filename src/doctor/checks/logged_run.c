/* Why a log's run ended, by the program's account or the kernel's. */
#include "doctor/checks/log_exam.h"

static const plain_error plain_errors[] = {
    {SIGN_BUFFER_LIMIT, "buffer-too-large",
     "one buffer is larger than the Vulkan driver allows; free memory is not the cause",
     "Make the largest buffer smaller: use a smaller batch (-ub 128), flash attention, or for "
     "pictures a smaller size or --vae-tiling. CUDA and ROCm have no such limit.",
     NULL},
    {SIGN_HOST_MEMORY, "out-of-memory", "the machine's own memory ran out",
     "Close other programs, raise a container's limit, or use a smaller model or context. To see "
     "what a model needs:",
     "keel inspect MODEL -c 4096"},
    {SIGN_SHADER, "driver-fails",
     "the Vulkan driver could not compile one of the program's shaders",
     "Update the driver, or try without its matrix instructions:",
     "export GGML_VK_DISABLE_COOPMAT=1 GGML_VK_DISABLE_COOPMAT2=1"},
    {SIGN_GPU_LOST, "gpu-lost",
     "the GPU stopped answering, or reported a fault in its memory or firmware",
     "Turn the machine off and on. If it recurs, check the GPU's power, cooling and slot, remove "
     "any overclock, and update the driver.",
     NULL},
};

static void check_memory(log_exam *x) {
    findings *out = x->e.out;
    bool has_cause =
        shows(x, SIGN_MEMORY) || shows(x, SIGN_BUFFER_LIMIT) || shows(x, SIGN_HOST_MEMORY);
    log_sign sign = has_cause ? SIGN_MEMORY : SIGN_ALLOCATION;
    if (report(x, sign, SEVERITY_ERROR, "out-of-memory", "the GPU ran out of memory")) {
        advise(out, "Give a smaller context (-c), or fewer layers to the GPU (-ngl). To see what a "
                    "model needs:");
        command(out, "keel inspect MODEL -c 4096");
    }
    if (report(x, SIGN_PINNING, SEVERITY_INFO, "survived",
               "pinning memory failed, and the program went on with ordinary memory"))
        evidence(out, "copies to and from the GPU may be slower");
}

static void check_watchdog(log_exam *x) {
    findings *out = x->e.out;
    if (!report(x, SIGN_WATCHDOG, SEVERITY_ERROR, "gpu-reset",
                "the kernel's watchdog reset the GPU, because one job ran too long or hung") &&
        !report(x, SIGN_SOFT_RESET, SEVERITY_WARNING, "gpu-reset",
                "the kernel's watchdog stopped a job that ran too long, and the GPU went on"))
        return;
    show_line(x, &x->log->signs[SIGN_CULPRIT]);
    advise(out, "Make each step shorter, with a smaller batch (-ub 64, or Ollama's num_batch).");
    if (!x->log->latest[SIGN_WATCHDOG][LOGGED_ROCM].number && !shows(x, SIGN_SOFT_RESET)) return;
    advise(out, "Or allow a job a minute: add amdgpu.lockup_timeout=60000 to the kernel's command "
                "line, and restart.");
}

static void check_kernel(log_exam *x) {
    findings *out = x->e.out;
    if (report(x, SIGN_GPU_FAULT, SEVERITY_ERROR, "gpu-fault",
               "code on the GPU used a bad address or instruction")) {
        show_line(x, &x->log->signs[SIGN_CULPRIT]);
        advise(out, "Remove any " AMD_OVERRIDE
                    " or overclock, and update the program, the driver and the GPU's firmware. If "
                    "it recurs, report it to the program's authors.");
    }
    check_watchdog(x);
    if (!shows(x, SIGN_WATCHDOG) &&
        report(x, SIGN_RESET, SEVERITY_ERROR, "gpu-reset", "the GPU hung, and the kernel reset it"))
        advise(out, "Update the kernel and the GPU's firmware, and remove any " AMD_OVERRIDE
                    " or overclock.");
}

void check_logged_run(log_exam *x) {
    findings *out = x->e.out;
    check_memory(x);
    report_plain_errors(x, plain_errors, COUNT_OF(plain_errors));
    check_kernel(x);
    if (report(x, SIGN_ILLEGAL_INSTRUCTION, SEVERITY_ERROR, "cpu-feature-missing",
               "the program ran an instruction that the processor lacks, most often because it was "
               "built for a newer one")) {
        show_line(x, &x->log->signs[SIGN_CPU_FEATURES]);
        advise(out, "Build it on that machine:");
        command(out, "cmake -B build -DGGML_NATIVE=ON && cmake --build build");
    }
}

/* It is passed over if the program takes a GPU, or gets further, afterwards. */
static void check_unknown_error(log_exam *x) {
    const log_facts *log = x->log;
    const log_quote *last = &log->signs[SIGN_UNKNOWN_ERROR];
    size_t progress = log->latest[SIGN_VULKAN_GPU][LOGGED_OTHER].place;
    for (logged_backend b = 0; b < LOGGED_BACKENDS; b++) {
        if (log->latest[SIGN_UNKNOWN_ERROR][b].place > last->place)
            last = &log->latest[SIGN_UNKNOWN_ERROR][b];
        progress = MAX(progress, MAX(log->taken[b], log->listed[b]));
        if (log->taken[b]) progress = MAX(progress, log->latest[SIGN_WENT_ON][LOGGED_OTHER].place);
    }
    if (last->place <= progress || x->has_failure) return;
    found(x->e.out, SEVERITY_WARNING, "unknown-error",
          "the log has an error about a GPU that the doctor does not know");
    show_line(x, last);
    advise_checking(x->e.out, "whether the program suits the machine");
    x->has_failure = true;
}

void check_unexplained(log_exam *x) {
    static const log_sign failures[] = {SIGN_SEGFAULT, SIGN_DEVICE_LOST, SIGN_NO_SYMBOL,
                                        SIGN_BAD_IMAGE, SIGN_ABORT};
    findings *out = x->e.out;
    /* A known cause ends in an abort, but not in a segfault. */
    for (size_t i = 0; i < (x->is_explained ? 1 : COUNT_OF(failures)); i++) {
        if (!is_unresolved(x, failures[i]) ||
            !report(x, failures[i], SEVERITY_WARNING, "cause-unknown",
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
    check_unknown_error(x);
}
