/* ROCm: overrides, HIP code and rocBLAS, for each GPU that a program would see. */
#include <stdio.h>

#include "doctor/checks/checks.h"

long_text amd_label(const host_facts *host, const amd_gpu *gpu) {
    long_text label;
    snprintf(label.text, sizeof label.text, "AMD GPU %d (%s)", (int)(gpu - host->amd.gpus),
             gpu->chip.major ? gfx_name(gpu->chip).text : "chip unknown");
    return label;
}

/* Only a data-centre chip is known to start with xnack off. */
static bool feature_fits(const host_facts *host, const amd_gpu *gpu, slice feature) {
    bool wants_on = slice_ends_with(feature, slice_of("+"));
    if (starts_with_any(feature, "sramecc"))
        return host->source == HOST_LOGGED || wants_on == gpu->has_sramecc;
    const char *xnack = host_variable("HSA_XNACK", host);
    if (!xnack && !gfx_has_sramecc(gpu->chip)) return true;
    return wants_on == (xnack && strcmp(xnack, "1") == 0);
}

static bool code_fits(const host_facts *host, const amd_gpu *gpu, gfx_version target, slice id) {
    slice processor = slice_until(id, ":"), feature;
    const char *generic = gfx_generic_name(target),
               *only_spirv = host_variable("HIP_FORCE_SPIRV_CODEOBJECT", host);
    if (slice_is(processor, "amdgcnspirv")) return true;
    if ((only_spirv && leading_number(only_spirv)) ||
        !(slice_is(processor, gfx_name(target).text) || (generic && slice_is(processor, generic))))
        return false;
    for (slice rest = slice_from(id, processor.size + 1);
         rest.size && take_part(&rest, ':', &feature);)
        if (!feature_fits(host, gpu, feature)) return false;
    return true;
}

static size_t hip_bundles_lacking(const exam *e, const program_file *file, const amd_gpu *gpu,
                                  gfx_version target) {
    target_set usable = 0;
    for (size_t i = 0; file->code && i < file->code->target_count; i++)
        if (code_fits(e->host, gpu, target, slice_of(file->code->targets[i].name)))
            usable |= (target_set)1 << i;
    return bundles_lacking(file, false, usable);
}

/* A vendor's library may be linked and never called. */
static bool is_essential(const program_part *part, const load_entry *entry) {
    return entry == &part->entries[part->first] || !file_is_named(entry->file, AMD_LIBRARIES);
}

bool has_hip_code_for(const exam *e, const amd_gpu *gpu, gfx_version target) {
    if (!e->part) return true;
    FOR_EACH_ENTRY (entry, e->part) {
        if (entry->file && is_essential(e->part, entry) &&
            hip_bundles_lacking(e, entry->file, gpu, target))
            return false;
    }
    return true;
}

bool has_rocblas_for(const exam *e, gfx_version target) {
    const char *generic = gfx_generic_name(target);
    return !e->part || !e->part->rocblas.is_known ||
           has_word(e->part->rocblas.targets, slice_of(gfx_name(target).text)) ||
           (generic && has_word(e->part->rocblas.targets, slice_of(generic)));
}

static void show_override(const exam *e, const amd_gpu *gpu, const amd_override *override) {
    if (override->variable[0])
        evidence(e->out, "%s=%.100s presents %s as %s", override->variable, override->value,
                 amd_label(e->host, gpu).text, gfx_name(override->presented).text);
}

static void report_malformed(const exam *e, const char *variable, const char *value,
                             severity level) {
    found(e->out, level, "override-malformed", "%s is malformed, so ROCm finds no GPU at all",
          variable);
    evidence(e->out, "%s=\"%.100s\"", variable, value);
    evidence(e->out,
             "ROCm takes only three decimal numbers with dots between them, and nothing else");
}

static void check_safety(const exam *e, const amd_gpu *gpu) {
    amd_override override = amd_override_for(gpu, host_variable, e->host);
    if (!override.variable[0] || override.is_malformed || !gpu->chip.major) return;
    const char *why;
    gfx_safety safety = gfx_safety_on(override.presented, gpu->chip, &why);
    if (safety == GFX_SAFE) return;
    if (!gfx_is_known(override.presented) && gfx_is_known(gpu->chip)) {
        safety = GFX_UNSAFE;
        why =
            "that is no target of this family, and ROCm skips a GPU whose target it does not know";
    }
    found(e->out, safety == GFX_UNSAFE ? SEVERITY_ERROR : SEVERITY_WARNING, "override-unsafe",
          "code for %s %s on %s: %s", gfx_name(override.presented).text,
          safety == GFX_UNSAFE ? "cannot run" : "is risky", amd_label(e->host, gpu).text, why);
    show_override(e, gpu, &override);
    advise_on_amd_gpu(e, gpu);
}

static bool is_applied(const host_facts *host, const char *variable) {
    for (size_t i = 0; i < host->amd.count; i++)
        if (host->amd.gpus[i].node >= 0 &&
            strcmp(amd_override_for(&host->amd.gpus[i], host_variable, host).variable, variable) ==
                0)
            return true;
    return false;
}

/* A variable that reaches no GPU that is in sight. */
static void check_idle_variable(const exam *e, const char *variable) {
    const host_facts *host = e->host;
    const char *value = host_variable(variable, host);
    bool is_plain = strcmp(variable, AMD_OVERRIDE) == 0;
    bool may_hide_gpu =
        !host->amd.count && (host->is_wsl || !(host->is_complete || host->nvidia_count));
    gfx_version ignored;
    if (!gfx_parse_override(value, &ignored) && (is_plain || !host->amd.count)) {
        report_malformed(e, variable, value, may_hide_gpu ? SEVERITY_ERROR : SEVERITY_WARNING);
    } else if (!is_plain && host->amd.count && host->source != HOST_LOGGED) {
        found(e->out, SEVERITY_WARNING, "override-unused", "%s applies to no GPU", variable);
        evidence(e->out, "its number is ROCm's for a node, and the CPU counts as one");
        for (const amd_gpu *gpu = host->amd.gpus; gpu < host->amd.gpus + host->amd.count; gpu++)
            if (gpu->node >= 0)
                evidence(e->out, "%s reads " AMD_OVERRIDE "_%d", amd_label(host, gpu).text,
                         gpu->node);
    } else {
        return;
    }
    advise(e->out, "Remove it:");
    command(e->out, "unset %s", variable);
}

/* ROCm reads the overrides before it hides any GPU. */
void check_overrides(const exam *e) {
    const host_facts *host = e->host;
    for (const amd_gpu *gpu = host->amd.gpus; gpu < host->amd.gpus + host->amd.count; gpu++) {
        amd_override override = amd_override_for(gpu, host_variable, host);
        if (gpu->node < 0 || !override.is_malformed) continue;
        report_malformed(e, override.variable, override.value, SEVERITY_ERROR);
        advise_on_amd_gpu(e, gpu);
    }
    FOR_EACH_NAME (entry, &host->variables) {
        char variable[48];
        COPY(variable, slice_until(slice_of(entry), "="));
        if (starts_with_any(slice_of(variable), AMD_OVERRIDE) && !is_applied(host, variable))
            check_idle_variable(e, variable);
    }
    visible_gpus visible = visible_amd_gpus(host, false);
    for (size_t i = 0; i < visible.count; i++) check_safety(e, &host->amd.gpus[visible.gpus[i]]);
}

/* Debian's and Ubuntu's builds of HIP fall back to the code of a compatible chip. */
static bool may_fall_back(const exam *e, const program_file *file, const amd_gpu *gpu) {
    bool is_debians = false;
    FOR_EACH_ENTRY (entry, e->part) {
        is_debians |= entry->file && file_is_named(entry->file, "libamdhip64") &&
                      slice_ends_with(folder_of(entry->file->real_path), slice_of("-linux-gnu"));
    }
    gfx_version target;
    for (size_t i = 0; is_debians && gfx_safe_override(gpu->chip, i, &target); i++)
        if (!hip_bundles_lacking(e, file, gpu, target)) return true;
    return false;
}

static void check_file(const exam *e, const load_entry *entry, const amd_gpu *gpu,
                       const amd_override *override) {
    const program_file *file = entry->file;
    size_t lacking = hip_bundles_lacking(e, file, gpu, override->presented);
    if (!lacking) return;
    gfx_text presented = gfx_name(override->presented), chip = gfx_name(gpu->chip);
    bool is_overridden = !gfx_equal(override->presented, gpu->chip);
    bool falls_back = !is_overridden && may_fall_back(e, file, gpu);
    severity level =
        is_essential(e->part, entry) && !falls_back ? SEVERITY_ERROR : SEVERITY_WARNING;
    if (is_overridden && !hip_bundles_lacking(e, file, gpu, gpu->chip))
        found(e->out, level, "override-hides-code",
              "%s has code for %s, but %s makes ROCm look for %s", name_of(file),
              amd_label(e->host, gpu).text, override->variable, presented.text);
    else
        found(e->out, level, "no-code-for-device", "%s has no code for %s%s%s", name_of(file),
              amd_label(e->host, gpu).text, is_overridden ? ", which is presented as " : "",
              is_overridden ? presented.text : "");
    show_targets(e, file, false, lacking);
    show_override(e, gpu, override);
    if (strcmp(targets_text(file->code).text, "gfx906") == 0)
        evidence(e->out, "clang builds for gfx906 when it is given no target: check how the build "
                         "spelled its own");
    if (host_variable("HIP_FORCE_SPIRV_CODEOBJECT", e->host))
        evidence(e->out, "HIP_FORCE_SPIRV_CODEOBJECT is set, and with 1 only amdgcnspirv counts");
    if (is_overridden && !has_rocblas_for(e, gpu->chip))
        evidence(e->out, "removing the override is not enough: rocBLAS has no data for %s",
                 chip.text);
    if (falls_back)
        evidence(e->out,
                 "Debian's build of HIP, which this seems to be, may take a sibling's code");
    else if (level == SEVERITY_WARNING)
        evidence(e->out, "it fails only if the program calls that library's kernels");
    else
        evidence(e->out, "the first kernel fails with \"invalid device function\"%s",
                 visible_amd_gpus(e->host, false).count > 1 ? ", on later GPUs too" : "");
    if (is_essential(e->part, entry))
        advise_on_amd_gpu(e, gpu);
    else
        advise(e->out, "If it does, install a release or a build of that library that has %s.",
               presented.text);
}

static void check_gpu(const exam *e, const amd_gpu *gpu) {
    amd_override override = amd_override_for(gpu, host_variable, e->host);
    if (override.is_malformed) return;
    if (!override.presented.major) {
        found(e->out, SEVERITY_INFO, "not-checked", "the kernel does not name the chip of %s",
              amd_label(e->host, gpu).text);
        return;
    }
    FOR_EACH_ENTRY (entry, e->part) {
        if (entry->file) check_file(e, entry, gpu, &override);
    }
    const rocblas_data *rocblas = &e->part->rocblas;
    if (has_rocblas_for(e, override.presented)) return;
    found(e->out, SEVERITY_ERROR, "rocblas-data-missing",
          "rocBLAS has no data for %s, and will abort at the first large product on %s",
          gfx_name(override.presented).text, amd_label(e->host, gpu).text);
    evidence(e->out, "%s has data for: %s", rocblas->folder,
             rocblas->targets[0] ? rocblas->targets : "nothing");
    show_override(e, gpu, &override);
    if (host_variable("ROCBLAS_TENSILE_LIBPATH", e->host)) {
        advise(e->out, "A variable chose that folder. Unless you need it, remove it:");
        command(e->out, "unset ROCBLAS_TENSILE_LIBPATH");
    }
    advise_on_amd_gpu(e, gpu);
}

void check_amd(const exam *e) {
    check_overrides(e);
    visible_gpus visible = visible_amd_gpus(e->host, false);
    if (!visible.count && visible.variable) report_hidden_gpus(e, "AMD", visible.variable);
    if (!e->part) return;
    for (size_t i = 0; i < visible.count; i++) check_gpu(e, &e->host->amd.gpus[visible.gpus[i]]);
    if (visible.count && e->part->rocblas.folder[0] && !e->part->rocblas.is_known)
        found(e->out, SEVERITY_INFO, "not-checked",
              "%s has no file for each target, so rocBLAS's targets are unknown",
              e->part->rocblas.folder);
    if (e->host->is_wsl && !e->host->amd.count)
        found(e->out, SEVERITY_INFO, "not-checked",
              "WSL does not show which AMD chip it has; `rocminfo` and the program's log do");
}
