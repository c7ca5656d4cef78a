/* What `keel kernels` does for either vendor. */
#pragma once

#include "backend/gpu/device.h"

typedef struct {
    gpu_traits traits; /* but for the number of processors */
    const char *suffix;
    /* As gpu_vendor's. */
    keel_status (*make_code)(const void *context, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err);
    const void *context;
    void (*make_persistent)(const void *context, const gpu_key_set *kinds, strbuf *code);
} gpu_exporter;

keel_status gpu_export(const gpu_exporter *exporter, const kernel_order *order, keel_error *err);
