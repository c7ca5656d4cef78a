/* Device nodes that are denied or absent. */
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
