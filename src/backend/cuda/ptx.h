/* The PTX that keel gives NVIDIA's driver. */
#pragma once

#include "backend/gpu/device.h"

typedef struct {
    const char *name; /* as a device's variant: "dp4a" */
    int tier;
    int capability;     /* the least that runs it: 61 */
    int driver_version; /* the least that takes it: 11000 for CUDA 11.0 */
    bool overlaps;      /* a kernel starts while the last one ends */
    bool has_wgmma;     /* which no chip but that of `capability` has, not even a later one */
    bool is_persistent; /* otherwise it is as the next that the chip runs */
} ptx_variant;

/* From fastest to plainest; NULL past the last. */
const ptx_variant *ptx_variant_at(size_t index);

static inline bool ptx_runs_on(const ptx_variant *variant, long capability) {
    return variant->has_wgmma ? capability == variant->capability
                              : capability >= variant->capability;
}

gpu_traits ptx_traits(const ptx_variant *variant, size_t processors);

/* Appends a kernel's text. Its first line names it, with all its constants:
 *
 *     // keel matvec_one dp4a 268435460 0 0 ... */
void ptx_write(const ptx_variant *variant, const gpu_kernel_key *key, strbuf *text);

/* The persistent kernel. Each of its phases starts with such a line, after the kernel's own. */
void ptx_write_persistent(const ptx_variant *variant, const gpu_key_set *kinds, strbuf *text);
