/* AMD's GPUs as the kernel lists them, and what ROCm's override variables make of them. */
#pragma once

#include "backend/amd_targets.h"
#include "os/device_file.h"

enum { MAX_AMD_GPUS = 64 };

#define AMD_OVERRIDE "HSA_OVERRIDE_GFX_VERSION"

typedef struct {
    gfx_version chip; /* the real one, whatever an override presents */
    /* ROCm's number for it, as in HSA_OVERRIDE_GFX_VERSION_1. It counts CPU nodes, but not GPUs
     * whose render device is absent or withheld: those have -1, and ROCm does not see them. */
    int node;
    int listed_as;         /* the kernel's number for it, which counts all */
    unsigned render_minor; /* of /dev/dri/renderD128 */
    device_file_state render;
    unsigned device_id;   /* on the PCI bus */
    char pci_address[16]; /* "0000:03:00.0" */
    uint64_t unique_id;   /* ROCm's GPU-<uuid>; zero for most consumer cards */
    unsigned compute_units;
    bool has_sramecc; /* and it is turned on */
} amd_gpu;

typedef struct {
    amd_gpu gpus[MAX_AMD_GPUS]; /* in the kernel's order, which is ROCm's before any filter */
    size_t count;
} amd_topology;

/* `root` stands for "/", and is "" for this machine. What cannot be read is left out. Each GPU's
 * render device is opened and closed. */
void amd_topology_read(const char *root, amd_topology *topology);

typedef struct {
    uint64_t total, free;
} amd_vram;

/* A GPU's own memory, which for an integrated one is what the firmware sets aside. Zero where the
 * kernel does not say, as for another maker's GPU. */
amd_vram amd_vram_read(const char *root, const char *pci_address);

/* As getenv. */
typedef const char *variable_lookup(const char *name, const void *context);

typedef struct {
    char variable[48]; /* the one that applies; empty if none does */
    const char *value; /* the lookup's */
    bool is_malformed;
    gfx_version presented; /* the real chip, unless a well-formed override applies */
} amd_override;

/* A NULL lookup reads the environment. */
amd_override amd_override_for(const amd_gpu *gpu, variable_lookup *lookup, const void *context);
