/* What the probe met. */
#include "doctor/checks/checks.h"

void advise_on_software_vulkan(findings *out, bool is_wsl) {
    if (is_wsl) {
        advise(out, "WSL has no Vulkan driver from AMD or NVIDIA. Use a CUDA or ROCm build, or run "
                    "the Vulkan build on Windows itself. Mesa's Dozen driver may serve; to see "
                    "whether it is installed:");
        command(out, "ls /usr/share/vulkan/icd.d");
        return;
    }
    advise(out, "If there is a GPU, install its Vulkan driver, and pass it to any container. For "
                "AMD and Intel on Debian or Ubuntu:");
    command(out, "sudo apt-get install mesa-vulkan-drivers");
}

static void report_failure(const exam *e, const probed_device *probed) {
    bool hangs = starts_with_any(slice_of(probed->failure), "hung");
    bool crashes = starts_with_any(slice_of(probed->failure), "crashed exited");
    bool miscomputes = strstr(probed->failure, "wrong");
    /* HIP's compile stage is hiprtc, which a program with its own code does not call. */
    bool is_avoided = e->part && strcmp(probed->backend, "hip") == 0 &&
                      strstr(probed->reason, "at the compile stage");
    found(e->out,
          (hangs || crashes || miscomputes) && !is_avoided ? SEVERITY_ERROR : SEVERITY_WARNING,
          hangs     ? "driver-hangs"
          : crashes ? "driver-crashes"
                    : "driver-fails",
          "the %s driver %s %s when it was tried", probed->backend, probed->library,
          probed->failure);
    evidence(e->out, "%s (%s): %s", probed->name, probed->description, probed->reason);
    if (!hangs && !crashes) evidence(e->out, "the probe's advice: %s", probed->remedy);
    advise(e->out, "Update or reinstall that driver, then try it again:");
    command(e->out, "keel devices");
    if (!probed->manifest[0]) return;
    advise(e->out, "If it is for a GPU that you do not use, hide it from Vulkan:");
    command(e->out, "export VK_LOADER_DRIVERS_DISABLE=%s",
            shell_word(slice_of(base_name(probed->manifest)), "MANIFEST").text);
}

/* With no driver loaded, the names of the manifests are all that there is to go by. */
static bool has_only_software_manifests(const host_facts *host) {
    bool has_software = false;
    for (slice rest = slice_of(host->vulkan_manifests), name; take_part(&rest, ' ', &name);) {
        bool is_software = starts_with_any(name, "lvp_ vk_swiftshader");
        has_software |= is_software;
        if (!is_software && (!host->is_wsl || starts_with_any(name, "dzn_"))) return false;
    }
    return has_software;
}

static void check_software_vulkan(const exam *e) {
    const host_facts *host = e->host;
    const probed_device *software = NULL;
    for (const probed_device *probed = host->probed; probed < host->probed + host->probed_count;
         probed++) {
        if (strcmp(probed->backend, "vulkan") != 0) continue;
        if (strcmp(probed->kind, "software") == 0)
            software = probed;
        else if (strcmp(probed->kind, "unknown") != 0)
            return;
    }
    if (!software && (host->is_complete || !has_only_software_manifests(host))) return;
    found(e->out, SEVERITY_WARNING, "software-vulkan-only",
          "Vulkan offers only a software device, so a Vulkan program runs on the CPU");
    if (software)
        evidence(e->out, "%s is %s", software->name, software->description);
    else
        evidence(e->out, "the drivers installed are %s", host->vulkan_manifests);
    if (host->is_wsl)
        evidence(e->out, "this is WSL, where only Mesa's Dozen driver reaches the GPU");
    for (slice rest = slice_of("VK_DRIVER_FILES VK_ICD_FILENAMES VK_LOADER_DRIVERS_DISABLE"), name;
         take_part(&rest, ' ', &name);) {
        char variable[32];
        COPY(variable, name);
        if (!host_variable(variable, host)) continue;
        advise(e->out, "A variable chooses among the drivers. Remove it:");
        command(e->out, "unset %s", variable);
    }
    advise_on_software_vulkan(e->out, host->is_wsl);
}

void check_probe(const exam *e) {
    for (size_t i = 0; i < e->host->probed_count; i++) {
        const probed_device *probed = &e->host->probed[i];
        unsigned users = strcmp(probed->backend, "cuda") == 0  ? USES_CUDA
                         : strcmp(probed->backend, "hip") == 0 ? USES_HIP
                                                               : USES_VULKAN;
        if (probed->has_failed && exam_uses(e, users)) report_failure(e, probed);
    }
    if (exam_uses(e, USES_VULKAN)) check_software_vulkan(e);
}
