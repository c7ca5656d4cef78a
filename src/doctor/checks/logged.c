/* What a log proves about the program's GPU code, and the order of all the rules for logs. */
#include "base/alloc.h"
#include "doctor/checks/log_exam.h"
#include "doctor/host/models.h"
#include "os/paths.h"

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
    /* A log that shows neither system is most likely from this one. */
    x->host.is_windows =
        (shows(x, SIGN_WINDOWS) || (ON_WINDOWS && !shows(x, SIGN_LINUX))) && !shows(x, SIGN_WSL);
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

bool check_log(findings *out, const log_facts *log) {
    log_exam *x = NEW(log_exam);
    out->failed |= !x;
    if (!x) return false;
    x->first_finding = out->count;
    x->log = log;
    x->e = (exam){out, &x->host, &x->part};
    make_host(x);
    make_program(x);
    if (!reopen_error(out, "override-malformed") && !reopen_error(out, "override-unsafe"))
        check_overrides(&(exam){out, &x->host, NULL});
    check_rocblas(x);
    check_code(x);
    check_zluda_kernels(x);
    check_logged_start(x);
    check_logged_run(x);
    check_logged_idleness(x);
    check_unexplained(x);
    if (out->count == x->first_finding && !x->is_explained) {
        found(out, SEVERITY_INFO, "not-checked", "the log shows no failure that the doctor knows");
        advise(out, "If the program hangs or is slow, or the log is only a part:");
        command(out, "keel doctor PROGRAM");
    }
    if (x->host.is_windows) translate_for_windows(out, x->first_finding);
    out->failed |= x->host.variables.failed;
    strbuf_free(&x->host.variables);
    bool has_failure = x->has_failure;
    mem_free(x);
    return has_failure;
}
