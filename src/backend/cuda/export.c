#include "backend/cuda/export.h"

#include <stdlib.h>

#include "backend/cuda/ptx.h"
#include "backend/gpu/export.h"

void cuda_list_targets(strbuf *names) {
    static const int capabilities[] = {50, 52, 53, 60, 61, 62,  70,  72,  75,  80,
                                       86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
    for (size_t i = 0; i < COUNT_OF(capabilities); i++)
        strbuf_printf(names, "%ssm_%d", names->size ? " " : "", capabilities[i]);
}

static keel_status make_code(const void *variant, const gpu_kernel_key *keys, size_t count,
                             strbuf *codes, keel_error *err) {
    (void)err;
    for (size_t i = 0; i < count; i++) ptx_write(variant, &keys[i], &codes[i]);
    return KEEL_OK;
}

static void make_persistent(const void *variant, const gpu_key_set *kinds, strbuf *code) {
    ptx_write_persistent(variant, kinds, code);
}

keel_status cuda_make_kernels(const kernel_order *order, keel_error *err) {
    char *end;
    long capability = strtol(order->target + strlen("sm_"), &end, 10);
    if (*end)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give the chip's name alone",
                    "'%.60s' is no form of sm_%ld", order->target, capability);
    strbuf offered = {0};
    const ptx_variant *variant;
    for (size_t i = 0; (variant = ptx_variant_at(i)); i++) {
        if (!ptx_runs_on(variant, capability)) continue;
        if (!order->variant || strcmp(order->variant, variant->name) == 0) break;
        strbuf_printf(&offered, "%s%s",
                      !offered.size           ? ""
                      : ptx_variant_at(i + 1) ? ", "
                                              : " or ",
                      variant->name);
    }
    if (!variant) {
        error_set(err, KEEL_ERROR_ARGUMENT, "", "%s has no tier '%.40s'", order->target,
                  order->variant);
        error_remedy(err, "give %s", strbuf_string(&offered));
    }
    strbuf_free(&offered);
    if (!variant) return KEEL_ERROR_ARGUMENT;
    return gpu_export(&(gpu_exporter){.traits = ptx_traits(variant, 1),
                                      .suffix = ".ptx",
                                      .make_code = make_code,
                                      .context = variant,
                                      .make_persistent = make_persistent},
                      order, err);
}
