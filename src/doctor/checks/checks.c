/* Which rules apply to which part of a program. */
#include "doctor/checks/checks.h"

#include "base/alloc.h"

static bool has_its_gpu(const host_facts *host, const program_part *part) {
    return (part->uses & USES_VULKAN) ||
           ((part->uses & USES_HIP) &&
            (host->amd.count || (host->is_wsl && !host->has_wsl_libcuda))) ||
           ((part->uses & USES_CUDA) && !(part->uses & USES_HIP) && host_shows_nvidia(host));
}

static void report_other_vendor(const exam *e, const char *gpu, bool wants_amd) {
    const char *name = e->part->entries[e->part->first].name;
    found(e->out, SEVERITY_ERROR, "no-code-for-device", "%s is built for %s, which cannot use %s",
          name, wants_amd ? "AMD's ROCm" : "NVIDIA's CUDA", gpu);
    evidence(e->out, "the host shows no %s", wants_amd ? "AMD GPU" : "NVIDIA GPU, and no ZLUDA");
    advise(e->out, "Use a build for %s. For a program built on ggml:", wants_amd ? "CUDA" : "ROCm");
    command(e->out, "cmake -B build -DGGML_CUDA=%s -DGGML_HIP=%s && cmake --build build",
            wants_amd ? "ON" : "OFF", wants_amd ? "OFF" : "ON");
    advise_vulkan_build(e->out);
}

static void report_missing_driver(const exam *e, bool is_amd) {
    found(e->out, error_if_used(e), "driver-missing",
          "the machine has an %s GPU, but no compute driver for it is in sight",
          is_amd ? "AMD" : "NVIDIA");
    evidence(e->out, "it is on the PCI bus, but %s",
             is_amd ? "the kernel's KFD topology lists none" : "/proc/driver/nvidia is absent");
    if (e->host->container[0])
        advise(e->out, "Start the container with %s.",
               is_amd ? "--device /dev/kfd --device /dev/dri" : "--gpus all");
    advise(e->out, "Install the driver if it is missing, then load it and read what it says:");
    command(e->out, "sudo modprobe %s", is_amd ? "amdgpu" : "nvidia");
}

static void check_gpu_is_there(const exam *e) {
    const host_facts *host = e->host;
    bool wants_amd = e->part && (e->part->uses & USES_HIP);
    bool is_on_bus = host->is_complete && !host->is_wsl &&
                     has_word(host->pci_vendors, slice_of(wants_amd ? "amd" : "nvidia"));
    if (e->part ? has_its_gpu(host, e->part) : host_shows_nvidia(host) || !is_on_bus) return;
    if (is_on_bus) {
        report_missing_driver(e, wants_amd);
    } else if (wants_amd && host->nvidia_count) {
        for (size_t i = 0; i < host->nvidia_count; i++)
            report_other_vendor(e, host->nvidia[i].model, true);
    } else if (!wants_amd && host->amd.count) {
        for (size_t i = 0; i < host->amd.count; i++)
            report_other_vendor(e, amd_label(host, &host->amd.gpus[i]).text, false);
    } else if (host->is_complete && !host->is_wsl) {
        found(e->out, SEVERITY_WARNING, "no-gpu", "there is no %s GPU here to run the program on",
              wants_amd ? "AMD" : "NVIDIA");
        evidence(e->out, "neither the PCI bus nor a driver lists one");
        advise(e->out, "To check it against another machine, run this there, and give the file to "
                       "--root here:");
        command(e->out, "keel doctor --save host.json");
    } else {
        found(e->out, SEVERITY_INFO, "not-checked",
              "no %s GPU is in sight, so the program's GPU code was not compared with one",
              wants_amd ? "AMD" : "NVIDIA");
    }
}

static void check_part(const exam *e) {
    if (e->part) check_libraries(e);
    if (e->part && !e->part->uses) return;
    check_gpu_is_there(e);
    check_device_nodes(e);
    if (exam_uses(e, USES_HIP)) check_amd(e);
    if (e->part && e->part->libcuda.kind == LIBCUDA_ZLUDA)
        check_zluda(e);
    else if (exam_uses(e, USES_CUDA))
        check_nvidia(e);
    check_probe(e);
    check_wsl(e);
}

static bool is_free_of_errors(findings *out, const host_facts *host, const program_part *part) {
    findings trial = {0};
    check_part(&(exam){&trial, host, part});
    bool is_clean = !count_findings(&trial, SEVERITY_ERROR);
    out->failed |= trial.failed;
    findings_free(&trial);
    return is_clean;
}

/* A download often has back ends for several vendors, or for several releases of CUDA. One that is
 * not meant for this machine is no fault. */
static const program_part *stand_in_for(const host_facts *host, const program *prog, size_t index,
                                        const bool *is_clean) {
    const program_part *part = &prog->parts[index];
    bool knows_gpus = host->is_complete || host->amd.count || host_shows_nvidia(host);
    for (size_t i = 0; i < prog->part_count && part->is_optional; i++) {
        const program_part *other = &prog->parts[i];
        if (i == index || !other->uses || !has_its_gpu(host, other)) continue;
        if (knows_gpus && part->uses && !has_its_gpu(host, part)) return other;
        if (!is_clean[index] && is_clean[i] &&
            (part->uses == other->uses || part->uses == USES_VULKAN))
            return other;
    }
    return NULL;
}

static void check_parts(findings *out, const host_facts *host, const program *prog) {
    bool *is_clean = NEW_ARRAY(bool, prog->part_count);
    out->failed |= !is_clean;
    for (size_t i = 0; is_clean && i < prog->part_count; i++)
        is_clean[i] = is_free_of_errors(out, host, &prog->parts[i]);
    for (size_t i = 0; is_clean && i < prog->part_count; i++) {
        const program_part *part = &prog->parts[i], *other = stand_in_for(host, prog, i, is_clean);
        if (!other) {
            check_part(&(exam){out, host, part});
            continue;
        }
        const char *path = part->entries[part->first].file->path;
        found(out, SEVERITY_INFO, "backend-unused", "%s does not suit this machine, and %s is left",
              path, other->entries[other->first].file->path);
        advise(out, "To see why:");
        command(out, "keel doctor %s", shell_word(slice_of(path), "BACKEND").text);
    }
    mem_free(is_clean);
}

static unsigned uses_of(const program *prog) {
    unsigned uses = 0;
    for (size_t i = 0; prog && i < prog->part_count; i++) uses |= prog->parts[i].uses;
    return uses;
}

static bool is_wholly_read(const program *prog) {
    for (size_t i = 0; i < prog->part_count; i++)
        FOR_EACH_ENTRY (entry, &prog->parts[i]) {
            if (!entry->file || entry->file->damage || entry->file->contents.has_no_sections)
                return false;
        }
    return true;
}

void check_host_and_program(findings *out, const host_facts *host, const program *prog) {
    exam any = {out, host, NULL};
    if (host->is_windows) {
        check_windows_host(&any);
        translate_for_windows(out, 0);
        return;
    }
    if (prog) {
        check_parts(out, host, prog);
        check_cpu(&any, prog);
    }
    if (uses_of(prog)) return;
    if (prog && is_wholly_read(prog)) {
        found(out, SEVERITY_INFO, "no-gpu-code", "%s has no GPU code, and links no GPU library",
              prog->path);
        advise(out, "If it opens one while it runs, as Python does, name that library or its "
                    "folder. Otherwise it runs on the CPU only.");
    }
    check_part(&any);
}

void backends_used(const program *prog, char *list, size_t capacity) {
    unsigned uses = uses_of(prog) ? uses_of(prog) : ~0u;
    list[0] = '\0';
    if (uses & USES_CUDA) add_word(list, capacity, slice_of("cuda"));
    if (uses & USES_HIP) add_word(list, capacity, slice_of("hip"));
    if (uses & USES_VULKAN) add_word(list, capacity, slice_of("vulkan"));
}
