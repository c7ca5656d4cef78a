/* Device nodes, what the probe met, WSL and the processor. */
#include "doctor/checks/checks.h"

void advise_on_permission(const exam *e, int group) {
    if (e->host->container[0]) {
        advise(e->out, "Start the container with the device and its group's number, since names "
                       "differ inside:");
        if (group > 0)
            command(e->out, "docker run --device /dev/kfd --device /dev/dri --group-add %d IMAGE",
                    group);
        else
            command(e->out, "docker run --device /dev/kfd --device /dev/dri IMAGE");
        return;
    }
    advise(e->out, "Join the groups that own GPUs, then log in again:");
    command(e->out, "sudo usermod -aG render,video \"$USER\"");
}

static unsigned users_of(const exam *e, slice path) {
    if (slice_is(path, "/dev/kfd")) return USES_HIP;
    if (starts_with_any(path, "/dev/nvidia")) return USES_CUDA | USES_VULKAN;
    if (slice_is(path, "/dev/dxg")) return USES_HIP | USES_CUDA | USES_VULKAN;
    int minor = 0;
    if (take_text(&path, "/dev/dri/renderD")) take_number(&path, &minor);
    for (size_t i = 0; i < e->host->amd.count; i++)
        if (e->host->amd.gpus[i].render_minor == (unsigned)minor) return USES_HIP | USES_VULKAN;
    /* NVIDIA's Vulkan driver does without its render device. */
    return host_shows_nvidia(e->host) ? 0 : USES_VULKAN;
}

static void check_node(const exam *e, const device_node *node, bool reaches_amd_gpu) {
    unsigned users = users_of(e, slice_of(node->path));
    bool is_render = starts_with_any(slice_of(node->path), "/dev/dri/");
    /* A service or a container may be given only some of the GPUs. */
    bool is_for_all =
        has_word("/dev/kfd /dev/dxg /dev/nvidiactl /dev/nvidia-uvm", slice_of(node->path));
    bool is_left_out =
        node->state == DEVICE_FILE_WITHHELD && (is_render ? reaches_amd_gpu : !is_for_all);
    if (!users || !exam_uses(e, users) || is_left_out ||
        (node->state != DEVICE_FILE_DENIED && node->state != DEVICE_FILE_WITHHELD))
        return;
    found(e->out, SEVERITY_ERROR, "device-permission", "this user may not open %s", node->path);
    if (node->state == DEVICE_FILE_WITHHELD) {
        evidence(e->out, "opening it gives \"Operation not permitted\", as device rules do");
        advise(e->out, "Pass the device to the container with --device, or allow it in the service "
                       "with DeviceAllow=. To see a service's rules:");
        command(e->out, "systemctl show -p DevicePolicy -p DeviceAllow SERVICE");
        return;
    }
    evidence(e->out, "opening it to read and write is denied; it belongs to group %d", node->group);
    if (is_render && (users & USES_HIP))
        evidence(e->out, "one render device that is denied makes ROCm lose every GPU");
    if (users & USES_HIP || is_render) {
        advise_on_permission(e, node->group);
        return;
    }
    advise(e->out, "Join the group that this shows, then log in again:");
    command(e->out, "ls -l %s", shell_word(slice_of(node->path), "DEVICE").text);
}

static void report_absent(const exam *e, const char *what, bool is_amd) {
    found(e->out, e->host->container[0] ? SEVERITY_ERROR : error_if_used(e), "device-permission",
          "the kernel lists an %s GPU, but %s", is_amd ? "AMD" : "NVIDIA", what);
    if (!e->host->container[0]) {
        evidence(e->out, "a sandbox may hide it, or udev has not made it");
        advise(e->out, "Run outside the sandbox, or have the nodes made again:");
        command(e->out, "sudo udevadm trigger");
        return;
    }
    evidence(e->out, "this is a %s container, which has only the devices that it was given",
             e->host->container);
    advise(e->out, "Start it with the GPU:");
    command(e->out, "docker run %s IMAGE",
            is_amd ? "--device /dev/kfd --device /dev/dri" : "--gpus all");
}

void check_device_nodes(const exam *e) {
    const host_facts *host = e->host;
    bool reaches_amd_gpu = false, has_render = false, reaches_nvidia_gpu = false;
    for (size_t i = 0; i < host->amd.count; i++) {
        reaches_amd_gpu |= host->amd.gpus[i].node >= 0;
        has_render |= host->amd.gpus[i].render != DEVICE_FILE_ABSENT;
    }
    for (size_t i = 0; i < host->nvidia_count; i++)
        reaches_nvidia_gpu |= !host->nvidia[i].is_withheld;
    for (size_t i = 0; i < host->node_count; i++) check_node(e, &host->nodes[i], reaches_amd_gpu);
    /* For no program in particular, one vendor's GPU is enough. */
    if (!host->sees_devices || host->is_wsl || (!e->part && reaches_nvidia_gpu)) return;
    if (host->amd.count && exam_uses(e, USES_HIP) && !host_node(host, "/dev/kfd"))
        report_absent(e, "there is no /dev/kfd", true);
    else if (host->amd.count && exam_uses(e, USES_HIP) && !has_render)
        report_absent(e, "its render device is not in /dev/dri", true);
    if (host->nvidia_count && !reaches_nvidia_gpu && exam_uses(e, USES_CUDA) &&
        (e->part || !has_render))
        report_absent(e, "its node is not in /dev", false);
}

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

void check_wsl(const exam *e) {
    const host_facts *host = e->host;
    const cuda_library *libcuda = e->part ? &e->part->libcuda : &host->libcuda;
    const char *detects = host_variable("HSA_ENABLE_DXG_DETECTION", host);
    if (!host->is_wsl) return;
    if (host->sees_devices && !host_node(host, "/dev/dxg")) {
        found(e->out, SEVERITY_WARNING, "wsl-setup", "this is WSL, but it has no GPU");
        evidence(e->out, "/dev/dxg is absent: this is WSL 1, or a container without the device");
        advise(e->out, "Give a container --device /dev/dxg. Otherwise, in Windows:");
        command(e->out, "wsl.exe --update");
    } else if (host->has_wsl_libcuda && libcuda->kind == LIBCUDA_DRIVER && libcuda->version[0] &&
               exam_uses(e, USES_CUDA)) {
        found(e->out, SEVERITY_WARNING, "wsl-setup", "a Linux NVIDIA driver hides the one for WSL");
        evidence(e->out, "%s loads in place of /usr/lib/wsl/lib/" LIBCUDA, libcuda->path);
        advise(e->out, "Remove the Linux driver's packages, or put WSL's first:");
        command(e->out,
                "export LD_LIBRARY_PATH=\"/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}\"");
    } else if ((e->part ? e->part->uses & USES_HIP : !host_shows_nvidia(host)) &&
               (!detects || strcmp(detects, "1") != 0)) {
        found(e->out, SEVERITY_WARNING, "wsl-setup",
              "under WSL, ROCm before 7.13 may not look for the GPU unless it is told to");
        evidence(e->out, "WSL has no /dev/kfd, and HSA_ENABLE_DXG_DETECTION is not 1");
        advise(e->out, "For an AMD GPU, install librocdxg beside ROCm, and set:");
        command(e->out, "export HSA_ENABLE_DXG_DETECTION=1");
    }
}

/* What ggml's builds for x86 need at least. One with another name is taken to run. */
static const char *features_for(slice variant) {
    if (slice_is(variant, "sse42")) return "sse4_2";
    if (slice_is(variant, "sandybridge")) return "avx";
    if (slice_is(variant, "ivybridge")) return "avx f16c";
    if (slice_is(variant, "piledriver")) return "avx f16c fma";
    if (slice_is(variant, "haswell")) return "avx2 f16c fma bmi2";
    if (slice_is(variant, "alderlake")) return "avx2 avx_vnni";
    return has_word("skylakex cannonlake cascadelake icelake cooperlake zen4 sapphirerapids",
                    variant)
               ? "avx512f"
               : "";
}

void check_cpu(const exam *e, const program *prog) {
    if (!prog->cpu_variants[0] || !e->host->cpu_features[0]) return;
    for (slice variants = slice_of(prog->cpu_variants), variant;
         take_part(&variants, ' ', &variant);) {
        bool runs = true;
        for (slice rest = slice_of(features_for(variant)), feature;
             take_part(&rest, ' ', &feature);)
            runs &= !feature.size || has_word(e->host->cpu_features, feature);
        if (runs) return;
    }
    found(e->out, SEVERITY_ERROR, "cpu-feature-missing",
          "none of the program's CPU back ends runs on this processor");
    evidence(e->out, "it has libggml-cpu for: %s", prog->cpu_variants);
    evidence(e->out, "the processor has: %s", e->host->cpu_features);
    advise(e->out, "Build it on this machine:");
    command(e->out, "cmake -B build -DGGML_NATIVE=ON && cmake --build build");
}
