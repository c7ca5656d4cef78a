/* CUDA on NVIDIA's driver: which libcuda loads, its age, and the code for each GPU. */
#include <stdio.h>

#include "doctor/checks/checks.h"
#include "doctor/host/models.h"

enum { OLDEST_CAPABILITY_IN_CUDA_13 = 75 };

void advise_newer_driver(findings *out, int series) {
    if (series)
        advise(out, "Install NVIDIA's driver %d or later, and restart. On Ubuntu:", series);
    else
        advise(out, "Install a newer NVIDIA driver, and restart. On Ubuntu:");
    command(out, "sudo ubuntu-drivers install");
}

void advise_cuda_build(findings *out, bool is_ggml, int capability) {
    char architecture[16] = "native";
    if (capability > 0) snprintf(architecture, sizeof architecture, "%d", capability);
    advise(out, "Build for this GPU%s:",
           capability > 0 && capability < OLDEST_CAPABILITY_IN_CUDA_13
               ? ", with CUDA 12 or older, since CUDA 13 has dropped it"
               : ", with a toolkit no newer than the CUDA version that nvidia-smi shows");
    command(out, "cmake -B build%s -DCMAKE_CUDA_ARCHITECTURES=%s && cmake --build build",
            is_ggml ? " -DGGML_CUDA=ON" : "", architecture);
}

static void advise_off_the_path(const exam *e, const cuda_library *libcuda) {
    const char *list = host_variable("LD_LIBRARY_PATH", e->host);
    strbuf kept = {0};
    for (slice rest = slice_of(list ? list : ""), item; take_part(&rest, ':', &item);) {
        char path[PATH_MAX];
        bool is_culprit = join_path(path, item.size ? item : slice_of("."), LIBCUDA) &&
                          slice_ends_with(slice_of(libcuda->path), slice_of(path));
        if (item.size && !is_culprit)
            strbuf_printf(&kept, "%s%.*s", kept.size ? ":" : "", (int)item.size, item.data);
    }
    advise(e->out, "Take its folder off the library path, here and in your shell's profile:");
    if (kept.size)
        command(e->out, "export LD_LIBRARY_PATH=%s",
                shell_word(strbuf_slice(&kept), "THE_OTHER_FOLDERS").text);
    else
        command(e->out, "unset LD_LIBRARY_PATH");
    e->out->failed |= kept.failed;
    strbuf_free(&kept);
}

static void advise_on_wrong_libcuda(const exam *e, const cuda_library *libcuda) {
    const cuda_library *usual = &e->host->libcuda;
    evidence(e->out, LIBCUDA " is found at %s, through %s", libcuda->path, libcuda->source);
    if (strcmp(libcuda->source, "LD_LIBRARY_PATH") == 0) {
        advise_off_the_path(e, libcuda);
    } else if (has_word("RPATH RUNPATH", slice_of(libcuda->source))) {
        advise(e->out, "Link the program again without that folder in its run path. Until then, "
                       "load the real driver first:");
        command(e->out, "export LD_PRELOAD=%s",
                shell_word(slice_of(usual->kind == LIBCUDA_DRIVER ? usual->path : ""),
                           "/usr/lib/x86_64-linux-gnu/" LIBCUDA)
                    .text);
    } else if (strcmp(libcuda->source, "LD_PRELOAD") == 0) {
        advise(e->out, "Stop preloading it:");
        command(e->out, "unset LD_PRELOAD");
    } else {
        advise(e->out, "Remove that file, or its folder from the file that this names, and run "
                       "`sudo ldconfig`:");
        command(e->out, "grep -r -e stubs -e compat /etc/ld.so.conf /etc/ld.so.conf.d");
    }
}

static bool has_consumer_gpu(const host_facts *host) {
    for (size_t i = 0; i < host->nvidia_count; i++)
        if (strstr(host->nvidia[i].model, "GeForce") || strstr(host->nvidia[i].model, "TITAN"))
            return true;
    return false;
}

/* Returns the version of the driver that the program would get, which may be empty. */
static const char *check_libcuda(const exam *e, const cuda_library *libcuda) {
    const char *kernel = e->host->nvidia_driver;
    bool knows_both = kernel[0] && libcuda->version[0];
    int order = knows_both ? strverscmp(libcuda->version, kernel) : 0;
    if (libcuda->kind == LIBCUDA_STUB) {
        found(e->out, SEVERITY_ERROR, "stub-driver",
              "the toolkit's stub loads in place of NVIDIA's driver, and every call to it fails");
        advise_on_wrong_libcuda(e, libcuda);
    } else if (libcuda->kind == LIBCUDA_COMPAT && (order || (kernel[0] && !knows_both))) {
        bool is_refused = order < 0 || has_consumer_gpu(e->host);
        if (!is_refused && order > 0) return libcuda->version;
        found(e->out, is_refused ? SEVERITY_ERROR : SEVERITY_WARNING, "compat-driver-shadows",
              "a forward-compatibility library loads in place of the driver's own, and %s",
              order < 0    ? "is older than the kernel's module (CUDA error 803)"
              : is_refused ? "works only on data-centre GPUs (CUDA error 804)"
                           : "works only if it is the newer of the two");
        evidence(e->out, "the library is %s, and the kernel's module is %s",
                 knows_both ? libcuda->version : "of an unknown version", kernel);
        advise_on_wrong_libcuda(e, libcuda);
    } else if (libcuda->kind == LIBCUDA_DRIVER && order) {
        found(e->out, SEVERITY_ERROR, "driver-mismatch",
              "NVIDIA's library and its kernel module are of different versions");
        evidence(e->out, "%s is %s, and the module is %s", libcuda->path, libcuda->version, kernel);
        if (starts_with_any(slice_of(libcuda->source), "LD_ RPATH RUNPATH"))
            advise_on_wrong_libcuda(e, libcuda);
        advise(e->out, "If the driver was just updated, restart; otherwise reinstall it:");
        command(e->out, "sudo reboot");
    }
    return kernel[0] || e->host->is_wsl ? kernel : libcuda->version;
}

static bool runs_on(const code_target *target, int capability) {
    bool is_family = target->capability / 10 == capability / 10;
    if (target->kind == CODE_HIP || target->capability > capability) return false;
    if (target->suffix == 'a') return target->capability == capability;
    return is_family || (target->kind == CODE_PTX && !target->suffix);
}

/* Of a GPU whose capability is not known, it is assumed that any target runs on it. */
typedef struct {
    target_set for_gpu, compilable, unpackable;
    int oldest_ptx; /* of those for the GPU that are too new */
} usable_code;

static usable_code usable_on(const gpu_code *code, int capability, int series) {
    usable_code usable = {.oldest_ptx = INT_MAX};
    for (size_t i = 0; i < code->target_count; i++) {
        const code_target *target = &code->targets[i];
        target_set bit = (target_set)1 << i;
        if (capability && !runs_on(target, capability)) continue;
        usable.for_gpu |= bit;
        if (series && nvidia_driver_for_ptx(target->ptx_version) > series) {
            usable.oldest_ptx = MIN(usable.oldest_ptx, target->ptx_version);
            continue;
        }
        usable.compilable |= bit;
        if (!series || !target->is_zstd || series >= FIRST_DRIVER_WITH_ZSTD)
            usable.unpackable |= bit;
    }
    return usable;
}

static void advise_hiding(const exam *e, const program_file *file, const visible_gpus *visible) {
    char kept[256] = "";
    for (size_t i = 0; i < visible->count; i++) {
        size_t place = 0;
        for (size_t j = 0; j < visible->gpus[i]; j++) place += !e->host->nvidia[j].is_withheld;
        int capability = e->host->nvidia[visible->gpus[i]].capability;
        char number[24];
        snprintf(number, sizeof number, "%zu", place);
        if (!bundles_lacking(file, true, usable_on(file->code, capability, 0).for_gpu))
            ADD_WORD(kept, slice_of(number));
    }
    if (!kept[0]) return;
    for (char *at = kept; (at = strchr(at, ' '));) *at = ',';
    advise(e->out, "If you do not need this GPU, hide it:");
    command(e->out, "export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=%s", kept);
}

static void check_file(const exam *e, const program_file *file, const nvidia_gpu *gpu,
                       const visible_gpus *visible, const char *driver) {
    usable_code usable = usable_on(file->code, gpu->capability, leading_number(driver));
    severity level = visible->is_uncertain ? SEVERITY_WARNING : SEVERITY_ERROR;
    size_t lacking = bundles_lacking(file, true, usable.for_gpu);
    if (lacking) {
        found(e->out, level, "no-code-for-device", "%s has no code for the %s (sm_%d)",
              name_of(file), gpu->model, gpu->capability);
        show_targets(e, file, true, lacking);
        evidence(e->out, "a cubin runs only on its own major version, and PTX on no older GPU");
        advise_hiding(e, file, visible);
    } else if ((lacking = bundles_lacking(file, true, usable.compilable))) {
        int series = nvidia_driver_for_ptx(usable.oldest_ptx);
        found(e->out, level, "ptx-too-new",
              "for the %s, %s has only PTX %d.%d, which driver %s cannot compile", gpu->model,
              name_of(file), usable.oldest_ptx / 10, usable.oldest_ptx % 10, driver);
        show_targets(e, file, true, lacking);
        evidence(e->out, "that PTX needs driver %d or later; an older one gives CUDA error 222",
                 series);
        advise_newer_driver(e->out, series);
    } else if (bundles_lacking(file, true, usable.unpackable)) {
        found(e->out, level, "driver-too-old",
              "%s is compressed in a way that driver %s cannot read", name_of(file), driver);
        evidence(e->out,
                 "its fat binaries use zstd, which gives \"device kernel image is invalid\"");
        advise_newer_driver(e->out, FIRST_DRIVER_WITH_ZSTD);
    } else {
        return;
    }
    if (visible->is_uncertain)
        evidence(e->out, "CUDA_VISIBLE_DEVICES may hide this GPU; its numbers follow the PCI bus "
                         "only with CUDA_DEVICE_ORDER=PCI_BUS_ID");
    advise_cuda_build(e->out, part_is_ggml(e->part), gpu->capability);
}

static void check_gpu(const exam *e, const nvidia_gpu *gpu, const visible_gpus *visible,
                      const char *driver) {
    if (!gpu->capability)
        found(e->out, SEVERITY_INFO, "not-checked",
              "the compute capability of the %s is not known, so the code was not compared with it",
              gpu->model);
    FOR_EACH_ENTRY (entry, e->part) {
        if (entry->file && entry->file->code) check_file(e, entry->file, gpu, visible, driver);
    }
}

void check_nvidia(const exam *e) {
    const host_facts *host = e->host;
    const char *driver = check_libcuda(e, e->part ? &e->part->libcuda : &host->libcuda);
    char by_cuda_version[16];
    snprintf(by_cuda_version, sizeof by_cuda_version, "%d",
             nvidia_driver_with_cuda(host->cuda_version));
    if (!driver[0] && host->cuda_version >= 110) driver = by_cuda_version;
    visible_gpus visible = visible_nvidia_gpus(host);
    if (!visible.count && visible.variable) report_hidden_gpus(e, "NVIDIA", visible.variable);
    if (!e->part) return;
    long_text why;
    int release = part_cuda_release(e->part, &why), series = nvidia_driver_for_cuda(release);
    if (driver[0] && leading_number(driver) < series) {
        found(e->out, SEVERITY_ERROR, "driver-too-old",
              "the program needs CUDA %d, which NVIDIA's driver %s is too old for", release,
              driver);
        evidence(e->out, "%s", why.text);
        evidence(e->out, "it will say \"CUDA driver version is insufficient\"");
        advise_newer_driver(e->out, series);
        advise_cuda_build(e->out, part_is_ggml(e->part), 0);
    }
    for (size_t i = 0; i < visible.count; i++)
        check_gpu(e, &host->nvidia[visible.gpus[i]], &visible, driver);
    if (!host->nvidia_count && host_shows_nvidia(host))
        check_gpu(e, &(nvidia_gpu){.model = "NVIDIA GPU"}, &visible, driver);
}
