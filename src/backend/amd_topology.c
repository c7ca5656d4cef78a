#include "backend/amd_topology.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "os/file.h"

enum { MAX_NODES = 1024, CAPABILITY_SRAMECC = 1 << 26 };

static uint64_t property(const char *text, const char *name) {
    size_t size = strlen(name);
    for (const char *at = text; (at = strstr(at, name)); at += size)
        if ((at == text || at[-1] == '\n') && (at[size] == ' ' || at[size] == '\t'))
            return strtoull(at + size, NULL, 10);
    return 0;
}

static gfx_version chip_of(const char *text) {
    uint64_t id = property(text, "device_id"), version = property(text, "gfx_target_version");
    /* Some kernels call Renoir, Lucienne, Cezanne and Barcelo gfx902; ROCm goes by their PCI ids.
     */
    if (id == 0x15e7 || id == 0x1636 || id == 0x1638 || id == 0x164c) version = 90012;
    return (gfx_version){version / 10000 % 100, version / 100 % 100, version % 100};
}

static void describe(const char *root, const char *text, amd_gpu *gpu) {
    uint64_t place = property(text, "location_id"), per_unit = property(text, "simd_per_cu");
    *gpu = (amd_gpu){
        .chip = chip_of(text),
        .render_minor = (unsigned)property(text, "drm_render_minor"),
        .device_id = property(text, "device_id") & 0xffff,
        .unique_id = property(text, "unique_id"),
        .compute_units = (unsigned)(property(text, "simd_count") / MAX(per_unit, 1)),
        .has_sramecc = property(text, "capability") & CAPABILITY_SRAMECC,
    };
    snprintf(gpu->pci_address, sizeof gpu->pci_address, "%04x:%02x:%02x.%x",
             (unsigned)(property(text, "domain") & 0xffff), (unsigned)(place >> 8 & 0xff),
             (unsigned)(place >> 3 & 0x1f), (unsigned)(place & 7));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/dri/renderD%u", root, gpu->render_minor);
    gpu->render = device_file_try(path, NULL);
}

static void read_nodes(const char *root, const char *folder, amd_topology *topology) {
    int node = 0;
    for (int index = 0; index < MAX_NODES && topology->count < MAX_AMD_GPUS; index++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s%s/%d/properties", root, folder, index);
        if (!file_exists(path)) {
            if (index) return;
            node++; /* a copy of the folder may leave out the CPU */
            continue;
        }
        strbuf contents = {0};
        keel_error ignored;
        /* The kernel refuses to describe a GPU that a container withholds. */
        if (file_read(path, 64 * KIB, &contents, &ignored) == KEEL_OK) {
            const char *text = strbuf_string(&contents);
            if (property(text, "simd_count") || property(text, "gfx_target_version")) {
                amd_gpu *gpu = &topology->gpus[topology->count++];
                describe(root, text, gpu);
                bool is_hidden =
                    gpu->render == DEVICE_FILE_ABSENT || gpu->render == DEVICE_FILE_WITHHELD;
                gpu->listed_as = index;
                gpu->node = is_hidden ? -1 : node++;
            } else {
                node++;
            }
        }
        strbuf_free(&contents);
    }
}

void amd_topology_read(const char *root, amd_topology *topology) {
    topology->count = 0;
    read_nodes(root, "/sys/devices/virtual/kfd/kfd/topology/nodes", topology);
    /* On a real machine this is a link to the above. */
    if (!topology->count) read_nodes(root, "/sys/class/kfd/kfd/topology/nodes", topology);
}

static uint64_t read_vram(const char *root, const char *pci_address, const char *which) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/%s/mem_info_vram_%s", root, pci_address,
             which);
    strbuf text = {0};
    keel_error ignored;
    bool is_there = file_read(path, 64 * KIB, &text, &ignored) == KEEL_OK;
    uint64_t bytes = is_there ? strtoull(strbuf_string(&text), NULL, 10) : 0;
    strbuf_free(&text);
    return bytes;
}

amd_vram amd_vram_read(const char *root, const char *pci_address) {
    uint64_t total = read_vram(root, pci_address, "total");
    uint64_t used = read_vram(root, pci_address, "used");
    return (amd_vram){total, total - MIN(total, used)};
}

static const char *from_environment(const char *name, const void *context) {
    (void)context;
    return getenv(name);
}

amd_override amd_override_for(const amd_gpu *gpu, variable_lookup *lookup, const void *context) {
    if (!lookup) lookup = from_environment;
    amd_override found = {.presented = gpu->chip};
    snprintf(found.variable, sizeof found.variable, AMD_OVERRIDE "_%d", gpu->node);
    found.value = lookup(found.variable, context);
    if (!found.value) {
        found.value = lookup(AMD_OVERRIDE, context);
        snprintf(found.variable, sizeof found.variable, "%s", found.value ? AMD_OVERRIDE : "");
    }
    found.is_malformed = found.value && !gfx_parse_override(found.value, &found.presented);
    return found;
}
