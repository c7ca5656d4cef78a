#include "backend/gpu/export.h"

#include <stdio.h>

#include "backend/gpu/persistent.h"
#include "base/alloc.h"

enum { MOST_PROCESSORS = 512 };

typedef struct {
    char text[64 + 9 * GPU_CONSTANTS];
} file_name;

/* The kernel's name, then its constants in hexadecimal, up to the last that is not zero. */
static file_name name_of(const gpu_kernel_key *key, const char *suffix) {
    file_name name;
    int count = GPU_CONSTANTS;
    while (count && !key->constants[count - 1]) count--;
    size_t used = (size_t)snprintf(name.text, sizeof name.text, "%s", gpu_kernel_name(key->id));
    for (int i = 0; i < count; i++)
        used +=
            (size_t)snprintf(name.text + used, sizeof name.text - used, "-%x", key->constants[i]);
    snprintf(name.text + used, sizeof name.text - used, "%s", suffix);
    return name;
}

/* Cards of one target differ in size, and the size chooses among tiles. */
static keel_status find_keys(const gpu_exporter *exporter, const kernel_order *order,
                             gpu_key_set *set, keel_error *err) {
    gpu_traits traits = exporter->traits;
    for (traits.processors = 1; traits.processors <= MOST_PROCESSORS; traits.processors *= 2)
        for (size_t i = 0; i < order->plan_count; i++)
            TRY(gpu_kernels_for(&traits, order->graph, &order->plans[i], set, err));
    size_t kept = 0;
    for (size_t i = 0; i < set->count; i++)
        if (order->wants(order->user, name_of(&set->keys[i], exporter->suffix).text))
            set->keys[kept++] = set->keys[i];
    set->count = kept;
    return KEEL_OK;
}

static keel_status deliver(const gpu_exporter *exporter, const kernel_order *order,
                           const gpu_key_set *set, keel_error *err) {
    strbuf *codes = NEW_ARRAY(strbuf, set->count);
    if (!codes) return FAIL_MEMORY(err, "the kernels");
    keel_status status = exporter->make_code(exporter->context, set->keys, set->count, codes, err);
    for (size_t i = 0; i < set->count; i++) {
        if (status == KEEL_OK && codes[i].failed) status = FAIL_MEMORY(err, "the kernels");
        if (status == KEEL_OK)
            status = order->take(order->user, name_of(&set->keys[i], exporter->suffix).text,
                                 strbuf_slice(&codes[i]), err);
        strbuf_free(&codes[i]);
    }
    mem_free(codes);
    return status;
}

/* A plan with more kinds of phase than one kernel holds gets several, so that all are shown. */
static keel_status deliver_persistent(const gpu_exporter *exporter, const kernel_order *order,
                                      size_t plan, keel_error *err) {
    gpu_traits traits = gpu_phase_traits(exporter->traits);
    gpu_key_set all = {0};
    keel_status status = gpu_kernels_for(&traits, order->graph, &order->plans[plan], &all, err);
    for (size_t first = 0; first < all.count && status == KEEL_OK; first += MAX_PHASE_KINDS) {
        gpu_kernel_key key = {.id = KERNEL_PERSISTENT,
                              .constants = {(uint32_t)order->plans[plan].of[0],
                                            (uint32_t)(first / MAX_PHASE_KINDS + 1)}};
        file_name name = name_of(&key, exporter->suffix);
        if (!order->wants(order->user, name.text)) continue;
        gpu_key_set kinds = {.keys = all.keys + first,
                             .count = MIN(all.count - first, MAX_PHASE_KINDS)};
        strbuf code = {0};
        exporter->make_persistent(exporter->context, &kinds, &code);
        status = code.failed ? FAIL_MEMORY(err, "the kernels")
                             : order->take(order->user, name.text, strbuf_slice(&code), err);
        strbuf_free(&code);
    }
    mem_free(all.keys);
    return status;
}

keel_status gpu_export(const gpu_exporter *exporter, const kernel_order *order, keel_error *err) {
    gpu_key_set set = {0};
    keel_status status = find_keys(exporter, order, &set, err);
    if (status == KEEL_OK && set.count) status = deliver(exporter, order, &set, err);
    mem_free(set.keys);
    for (size_t i = 0; exporter->traits.has_phase && i < order->plan_count && status == KEEL_OK;
         i++)
        status = deliver_persistent(exporter, order, i, err);
    return status;
}
