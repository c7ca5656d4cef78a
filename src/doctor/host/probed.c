/* What the drivers themselves say, through the probe. */
#include "base/alloc.h"
#include "doctor/host/host.h"

static void note_probed(const device_report *report, probed_device *probed) {
    const device_info *info = &report->info;
    COPY(probed->name, slice_of(info->name));
    COPY(probed->backend, slice_of(info->backend->name));
    COPY(probed->kind, slice_of(report->kind));
    COPY(probed->description,
         slice_of(info->description[0] ? info->description : info->driver.name));
    COPY(probed->library, slice_of(info->driver.library));
    COPY(probed->manifest, slice_of(info->driver.manifest));
    probed->has_failed = strcmp(report->verdict, "failed") == 0;
    if (!probed->has_failed) return;
    COPY(probed->failure, slice_of(report->failure));
    COPY(probed->reason, slice_of(report->why.cause));
    COPY(probed->remedy, slice_of(report->why.remedy));
}

/* The probe sees only what the variables leave, as they present it, so with any of them set its
 * list cannot stand in for the kernel's. */
static bool is_unfiltered(const host_facts *host) {
    FOR_EACH_NAME (entry, &host->variables) {
        if (starts_with_any(slice_of(entry), AMD_OVERRIDE " HIP_VISIBLE ROCR_VISIBLE CUDA_VISIBLE"))
            return false;
    }
    return true;
}

/* "NVIDIA L4, sm_89" and "CUDA 12.8". The driver's word outweighs the table of models. */
static void learn_from_cuda(host_facts *host, const device_info *info, bool adds_gpus) {
    slice version = slice_of(info->driver_version), model = slice_of(info->description), rest;
    int major, minor, capability;
    if (take_text(&version, "CUDA ") && take_number(&version, &major) && take_text(&version, ".") &&
        take_number(&version, &minor) && major < 100)
        host->cuda_version = major * 10 + MIN(minor, 9);
    if (slice_has(model, "ZLUDA") || !slice_after(model, ", sm_", &rest) ||
        !take_number(&rest, &capability))
        return;
    model = slice_until(model, ",");
    if (adds_gpus && host->nvidia_count < MAX_NVIDIA_GPUS) {
        nvidia_gpu *added = &host->nvidia[host->nvidia_count++];
        COPY(added->model, model);
        COPY(added->pci_address, slice_of(info->pci_address));
    }
    for (nvidia_gpu *gpu = host->nvidia; gpu < host->nvidia + host->nvidia_count; gpu++)
        if (slice_is(model, gpu->model)) gpu->capability = capability;
}

/* "AMD Radeon RX 7900 XTX, gfx1100" */
static void learn_from_hip(host_facts *host, const device_info *info) {
    amd_gpu gpu = {.node = (int)host->amd.count + 1};
    slice target;
    COPY(gpu.pci_address, slice_of(info->pci_address));
    if (host->amd.count < MAX_AMD_GPUS && slice_after(slice_of(info->description), ", ", &target) &&
        gfx_parse_name(slice_while(target, LETTERS DIGITS), &gpu.chip))
        host->amd.gpus[host->amd.count++] = gpu;
}

keel_status host_probe(host_facts *host, const device_request *request, const char *backends,
                       keel_error *err) {
    device_report *reports;
    size_t count;
    TRY(devices_examine(request, backends, &reports, &count, err));
    bool adds_nvidia = !host->nvidia_count && is_unfiltered(host),
         adds_amd = host->is_wsl && !host->amd.count && is_unfiltered(host);
    /* The last is the CPU. */
    for (size_t i = 0; i + 1 < count && i < MAX_PROBED; i++) {
        const device_info *info = &reports[i].info;
        note_probed(&reports[i], &host->probed[host->probed_count++]);
        if (strcmp(info->backend->name, "cuda") == 0) learn_from_cuda(host, info, adds_nvidia);
        if (strcmp(info->backend->name, "hip") == 0 && adds_amd) learn_from_hip(host, info);
    }
    mem_free(reports);
    return KEEL_OK;
}
