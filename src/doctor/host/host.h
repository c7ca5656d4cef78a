/* The facts about a machine that decide whether a GPU program runs on it. */
#pragma once

#include <jansson.h>

#include "backend/amd_topology.h"
#include "device/devices.h"
#include "doctor/host/cuda_library.h"
#include "os/adapters.h"

enum { MAX_NVIDIA_GPUS = MAX_AMD_GPUS, MAX_DEVICE_NODES = 160, MAX_PROBED = 64 };

typedef struct {
    char model[96], uuid[48], pci_address[16];
    int capability;   /* 86 for 8.6; zero if keel does not know the model */
    bool is_withheld; /* a container has no node for it */
} nvidia_gpu;

typedef struct {
    char path[32]; /* "/dev/kfd" */
    device_file_state state;
    int group;
} device_node;

/* From a device_report. */
typedef struct {
    char name[32], backend[16], kind[16], description[160], library[512], manifest[512];
    bool has_failed;
    char failure[64], reason[1024], remedy[512];
} probed_device;

typedef enum { HOST_LIVE, HOST_FOLDER, HOST_SAVED, HOST_LOGGED } host_source;

/* Start from {0}, on the heap. */
typedef struct {
    host_source source;
    const char *root; /* "" unless it is a folder */
    /* Whether what was not seen is known to be absent: everything, or the nodes in /dev. */
    bool is_complete, sees_devices;

    bool is_wsl, has_wsl_libcuda;
    bool is_windows;    /* overrides have no effect there */
    char container[16]; /* "docker", or empty */
    char cpu[96], cpu_features[256];
    char pci_vendors[32]; /* of display controllers, as words: "amd nvidia intel" */
    device_node nodes[MAX_DEVICE_NODES];
    size_t node_count;
    display_adapter adapters[MAX_AMD_GPUS]; /* on Windows */
    size_t adapter_count;

    amd_topology amd;

    char nvidia_driver[24]; /* the kernel module's version */
    int cuda_version;       /* 128 if the probed driver said CUDA 12.8; else zero */
    nvidia_gpu nvidia[MAX_NVIDIA_GPUS];
    size_t nvidia_count;
    cuda_library libcuda; /* for a program with no paths of its own */

    char gpu_libraries[4096], vulkan_manifests[1024]; /* names, as words */
    probed_device probed[MAX_PROBED];
    size_t probed_count;

    strbuf variables; /* each NAME=VALUE ends in NUL */
} host_facts;

/* Reads a machine, but for its libraries and drivers. `root` is "" for this one. */
keel_status host_facts_read(const char *root, host_facts *host, keel_error *err);
void host_read_windows(host_facts *host); /* its part for Windows */
void host_find_libraries(host_facts *host, const loader *l);

/* Meets the drivers of those back ends, such as "cuda vulkan", in child processes. */
keel_status host_probe(host_facts *host, const device_request *request, const char *backends,
                       keel_error *err);

void host_facts_free(host_facts *host);

/* A variable_lookup. Only the variables that matter to the doctor are kept. */
const char *host_variable(const char *name, const void *host);
void host_set_variable(host_facts *host, slice name, slice value);

const device_node *host_node(const host_facts *host, const char *path); /* NULL if it is absent */

const char *vendor_name(long id); /* "amd", "nvidia", "intel", or empty */

static inline bool host_shows_nvidia(const host_facts *host) {
    return host->nvidia_count || host->nvidia_driver[0] || host->has_wsl_libcuda;
}

/* The saved form, which docs/reference/doctor-rules.md describes. `hidden` lists names to leave out
 * of it, as words; with NULL, nothing is left out. The result is NULL if memory ran out. */
json_t *host_to_json(const host_facts *host, const char *hidden);
keel_status host_save(const host_facts *host, const char *path, bool force, keel_error *err);
keel_status host_parse(slice text, host_facts *host, keel_error *err);
