/* The device registry: the only place that names back ends. */
#pragma once

#include "backend/backend.h"
#include "base/log.h"

enum { MAX_GPUS = 16 };

/* Start from {0}, which asks for the automatic choice. */
typedef struct {
    /* As --device takes them, in any case: "vulkan1,vulkan0", "cpu", "none". NULL or "auto" leaves
     * the choice to keel. */
    const char *names;
    bool require_gpu; /* a set with no GPU is an error */
    /* Of the GPUs chosen or named, the one with this index comes first, or is the only one. */
    size_t main_gpu;
    bool only_main_gpu;
    int threads; /* for the CPU; zero for the default */
    /* The keel program, which meets each driver first. NULL looks beside the library. */
    const char *helper;
    progress_handler progress; /* of the probe, with a total of zero */
} device_request;

typedef struct {
    /* Each has passed the probe, and its free_bytes is up to date. They are in the order named, or
     * else best first. */
    device *gpus[MAX_GPUS];
    size_t gpu_count;
    device *cpu;      /* always there; the reference device if that was named */
    bool is_explicit; /* the user named the devices, so nothing may stand in for them */
} device_set;

/* Under the automatic choice a driver that fails costs a warning. A named device that fails is
 * KEEL_ERROR_DEVICE, and a name that no back end could have is KEEL_ERROR_ARGUMENT. A failure
 * leaves the set empty. */
keel_status devices_open(const device_request *request, device_set *set, keel_error *err);

/* Leaves the set empty. An empty set is left alone. */
void devices_close(device_set *set);

typedef struct {
    device_info info;    /* for a driver that listed nothing, only the name and the driver */
    const char *kind;    /* "cpu", "discrete", "integrated", "software" or "unknown" */
    const char *verdict; /* of the automatic choice; docs/guides/devices.md lists them */
    bool is_usable;
    int variant;              /* if usable, the one that it runs */
    const char *failed_stage; /* where it, or a faster variant, last failed; else NULL */
    char failure[64];         /* how: "failed", "hung for 10 s", "crashed (Aborted)"... */
    keel_error why;           /* the verdict's reason, with a remedy if something failed */
} device_report;

/* Probes every device, whatever the request names. The CPU comes last. Free `reports` with
 * mem_free.
 */
keel_status devices_report(const device_request *request, device_report **reports, size_t *count,
                           keel_error *err);

/* Every driver's devices under their names, untested: opening one may crash. A driver that fails to
 * list them is left out. */
keel_status devices_list(const device_request *request, device_info *found, size_t capacity,
                         size_t *count, keel_error *err);

/* The same for a diagnosis. It neither reads nor writes the cache, tests only the devices that the
 * automatic choice would, and meets only the drivers of `backend_names`, such as "cuda vulkan". */
keel_status devices_examine(const device_request *request, const char *backend_names,
                            device_report **reports, size_t *count, keel_error *err);

/* A helper that is started with PROBE_ARGUMENT must call this. */
keel_status devices_serve_probe(keel_error *err);

/* Each back end that has drivers, in the order of preference; NULL after the last. */
const backend *backend_with_drivers(size_t index);

/* Opens one device that needs no driver; NULL names the CPU. */
keel_status device_open(const char *name, const device_options *options, device **opened,
                        keel_error *err);
void device_close(device *dev); /* NULL does nothing */
