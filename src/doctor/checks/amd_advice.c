/* The ways to make a program run on an AMD GPU. Native code comes before an override, and an
 * override is only ever one that gfx_safe_override offers. */
#include <stdio.h>

#include "doctor/checks/checks.h"

static bool works_as(const exam *e, const amd_gpu *gpu, gfx_version target) {
    return gfx_safety_on(target, gpu->chip, NULL) == GFX_SAFE && has_hip_code_for(e, gpu, target) &&
           has_rocblas_for(e, target);
}

static amd_override override_of(const exam *e, const amd_gpu *gpu) {
    return amd_override_for(gpu, host_variable, e->host);
}

static bool is_plain(const amd_override *override) {
    return strcmp(override->variable, AMD_OVERRIDE) == 0;
}

/* Whether the variable for all GPUs is what makes another one work. */
static bool another_needs_plain(const exam *e, const amd_gpu *gpu) {
    visible_gpus visible = visible_amd_gpus(e->host, false);
    for (size_t i = 0; i < visible.count && e->host->source != HOST_LOGGED; i++) {
        const amd_gpu *other = &e->host->amd.gpus[visible.gpus[i]];
        amd_override override = override_of(e, other);
        if (other != gpu && is_plain(&override) && works_as(e, other, override.presented) &&
            !works_as(e, other, other->chip))
            return true;
    }
    return false;
}

static bool all_chips_are(const host_facts *host, gfx_version chip) {
    for (size_t i = 0; i < host->amd.count; i++)
        if (!gfx_equal(host->amd.gpus[i].chip, chip)) return false;
    return true;
}

static bool drops_plain(const exam *e, const amd_gpu *gpu, gfx_version target) {
    const char *plain = host_variable(AMD_OVERRIDE, e->host);
    gfx_version ignored;
    return plain && (!gfx_parse_override(plain, &ignored) ||
                     (gfx_equal(target, gpu->chip) && !another_needs_plain(e, gpu)));
}

/* The commands, if any are needed, that make ROCm present `target`. */
static void present_as(const exam *e, const amd_gpu *gpu, gfx_version target) {
    amd_override override = override_of(e, gpu);
    bool has_own = override.variable[0] && !is_plain(&override);
    bool is_native = gfx_equal(target, gpu->chip), drops = drops_plain(e, gpu, target);
    if (!override.is_malformed && gfx_equal(override.presented, target)) return;
    if (!is_native && !has_own && all_chips_are(e->host, gpu->chip)) {
        command(e->out, "export " AMD_OVERRIDE "=%s", gfx_override_text(target).text);
        return;
    }
    if (drops) command(e->out, "unset " AMD_OVERRIDE);
    if (!is_native || (!drops && host_variable(AMD_OVERRIDE, e->host)))
        command(e->out, "export " AMD_OVERRIDE "_%d=%s", gpu->node, gfx_override_text(target).text);
    else if (has_own)
        command(e->out, "unset %s", override.variable);
}

/* The build must serve the other visible GPUs too, as they will then be presented. */
static void rebuild_for(const exam *e, const amd_gpu *gpu, gfx_version target) {
    char targets[512] = "";
    visible_gpus visible = visible_amd_gpus(e->host, false);
    ADD_WORD(targets, slice_of(gfx_name(target).text));
    for (size_t i = 0; i < visible.count; i++) {
        const amd_gpu *other = &e->host->amd.gpus[visible.gpus[i]];
        amd_override override = override_of(e, other);
        bool reverts = is_plain(&override) && drops_plain(e, gpu, target);
        if (!gfx_equal(other->chip, gpu->chip) && other->chip.major)
            ADD_WORD(targets, slice_of(gfx_name(reverts ? other->chip : override.presented).text));
    }
    const char *quote = strchr(targets, ' ') ? "'" : "";
    for (char *at = targets; (at = strchr(at, ' '));) *at = ';';
    if (part_is_ggml(e->part))
        command(
            e->out,
            "cmake -B build -DGGML_HIP=ON -DGPU_TARGETS=%s%s%s -DAMDGPU_TARGETS=%s%s%s && cmake "
            "--build build",
            quote, targets, quote, quote, targets, quote);
    else
        command(e->out, "cmake -B build -DCMAKE_HIP_ARCHITECTURES=%s%s%s && cmake --build build",
                quote, targets, quote);
    present_as(e, gpu, target);
}

static void advise_hiding(const exam *e, const amd_gpu *gpu) {
    visible_gpus all = visible_amd_gpus(e->host, true), visible = visible_amd_gpus(e->host, false);
    char kept[256] = "";
    for (size_t place = 0; place < all.count; place++) {
        const amd_gpu *other = &e->host->amd.gpus[all.gpus[place]];
        bool is_visible = false;
        for (size_t i = 0; i < visible.count; i++) is_visible |= visible.gpus[i] == all.gpus[place];
        char number[24];
        snprintf(number, sizeof number, "%zu", place);
        if (other != gpu && is_visible && works_as(e, other, override_of(e, other).presented))
            ADD_WORD(kept, slice_of(number));
    }
    if (!kept[0]) return;
    for (char *at = kept; (at = strchr(at, ' '));) *at = ',';
    advise(e->out, "If you do not need this GPU, as with most integrated ones, hide it:");
    command(e->out, "export HIP_VISIBLE_DEVICES=%s", kept);
}

/* A log does not give the number that an override for one GPU needs. */
static bool find_safe_target(const exam *e, const amd_gpu *gpu, bool needs_code,
                             gfx_version *target) {
    if (e->host->is_windows ||
        (e->host->source == HOST_LOGGED && !all_chips_are(e->host, gpu->chip)))
        return false;
    for (size_t i = 0; gfx_safe_override(gpu->chip, i, target); i++)
        if (needs_code ? works_as(e, gpu, *target) : has_rocblas_for(e, *target)) return true;
    return false;
}

static void advise_on_sibling(const exam *e, const amd_gpu *gpu, const amd_override *override) {
    gfx_text chip = gfx_name(gpu->chip);
    gfx_version target;
    if (find_safe_target(e, gpu, true, &target)) {
        if (!override->is_malformed && gfx_equal(target, override->presented)) return;
        advise(e->out, "%s the GPU as %s, whose code is safe on %s%s:",
               e->part ? "Present" : "For a program with no code for the chip, present",
               gfx_name(target).text, chip.text,
               all_chips_are(e->host, gpu->chip) ? "" : " (ROCm 6.2 or later)");
        present_as(e, gpu, target);
    } else if (!has_rocblas_for(e, gpu->chip) && find_safe_target(e, gpu, false, &target)) {
        advise(e->out,
               "Build for %s, which rocBLAS has and which is safe on %s, and present the "
               "GPU as that:",
               gfx_name(target).text, chip.text);
        rebuild_for(e, gpu, target);
    }
}

void advise_on_amd_gpu(const exam *e, const amd_gpu *gpu) {
    amd_override override = override_of(e, gpu);
    gfx_text chip = gfx_name(gpu->chip);
    bool is_altered = override.is_malformed || !gfx_equal(override.presented, gpu->chip);
    bool has_code = has_hip_code_for(e, gpu, gpu->chip), has_data = has_rocblas_for(e, gpu->chip);
    bool runs_natively = (has_code && has_data) || !gpu->chip.major;
    if (is_altered && runs_natively) {
        advise(e->out, "Let ROCm present the real chip. Remove the setting from your shell's "
                       "profile or the service's file too:");
        present_as(e, gpu, gpu->chip);
    }
    if (!override.is_malformed) advise_hiding(e, gpu);
    if (!gpu->chip.major) return;
    if (!has_code && has_data) {
        advise(e->out, "Build for the real chip (with hipcc, --offload-arch=%s):", chip.text);
        rebuild_for(e, gpu, gpu->chip);
    }
    if (!runs_natively || !e->part) {
        advise_on_sibling(e, gpu, &override);
    } else if (is_altered && !has_hip_code_for(e, gpu, override.presented) &&
               gfx_safety_on(override.presented, gpu->chip, NULL) == GFX_SAFE &&
               has_rocblas_for(e, override.presented)) {
        advise(e->out, "Or keep the override, which is safe here, and build for what it presents:");
        rebuild_for(e, gpu, override.presented);
    }
    if (!has_data) {
        advise(e->out, "Install a release or a build of rocBLAS that has %s%s.", chip.text,
               !has_code    ? ", and build the program for that"
               : is_altered ? ", and remove the override"
                            : "");
    }
    if (!runs_natively && part_is_ggml(e->part)) advise_vulkan_build(e->out);
}
