#include "doctor/host/visible.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

typedef struct {
    char text[48];
} uuid_text;

typedef uuid_text uuid_getter(const host_facts *host, size_t gpu);

static uuid_text amd_uuid(const host_facts *host, size_t gpu) {
    uuid_text uuid = {""};
    uint64_t id = host->amd.gpus[gpu].unique_id;
    if (id) snprintf(uuid.text, sizeof uuid.text, "GPU-%016" PRIx64, id);
    return uuid;
}

static uuid_text nvidia_uuid(const host_facts *host, size_t gpu) {
    uuid_text uuid;
    COPY(uuid.text, slice_of(host->nvidia[gpu].uuid));
    return uuid;
}

/* An item is a number, or the start of a UUID. The result is past the list if it is neither. */
static size_t place_named(const host_facts *host, const visible_gpus *all, uuid_getter *uuid_of,
                          slice item) {
    int number;
    slice rest = item;
    if (take_number(&rest, &number)) return rest.size ? all->count : (size_t)number;
    size_t place = 0;
    while (place < all->count &&
           (item.size <= strlen("GPU-") ||
            strncasecmp(uuid_of(host, all->gpus[place]).text, item.data, item.size) != 0))
        place++;
    return place;
}

/* The first item that names no GPU ends the list. */
static visible_gpus filter(const host_facts *host, visible_gpus all, uuid_getter *uuid_of,
                           const char *variable) {
    const char *value = host_variable(variable, host);
    if (!value || !all.count) return all;
    visible_gpus kept = {.variable = all.variable};
    uint64_t taken = 0;
    for (slice rest = slice_of(value), item; take_part(&rest, ',', &item);) {
        size_t place = place_named(host, &all, uuid_of, slice_trim(item));
        if (place >= all.count || (taken >> place & 1)) break;
        taken |= (uint64_t)1 << place;
        kept.gpus[kept.count++] = all.gpus[place];
    }
    if (kept.count < all.count) kept.variable = variable;
    return kept;
}

static bool has_value(const host_facts *host, const char *variable) {
    const char *value = host_variable(variable, host);
    return value && value[0];
}

visible_gpus visible_amd_gpus(const host_facts *host, bool before_hip) {
    visible_gpus all = {0};
    for (size_t i = 0; i < host->amd.count; i++)
        if (host->amd.gpus[i].node >= 0) all.gpus[all.count++] = i;
    if (!host->is_windows) all = filter(host, all, amd_uuid, "ROCR_VISIBLE_DEVICES");
    const char *own =
        has_value(host, "HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
    return before_hip || !has_value(host, own) ? all : filter(host, all, amd_uuid, own);
}

visible_gpus visible_nvidia_gpus(const host_facts *host) {
    visible_gpus all = {0};
    bool is_mixed = false;
    for (size_t i = 0; i < host->nvidia_count; i++) {
        if (!host->nvidia[i].is_withheld) all.gpus[all.count++] = i;
        is_mixed |= host->nvidia[i].capability != host->nvidia[0].capability;
    }
    visible_gpus kept = filter(host, all, nvidia_uuid, "CUDA_VISIBLE_DEVICES");
    if (!kept.variable) return kept;
    /* Unless told otherwise, CUDA numbers its GPUs by its own guess at their speed. */
    const char *order = host_variable("CUDA_DEVICE_ORDER", host),
               *value = host_variable(kept.variable, host);
    bool by_speed = !order || strcmp(order, "PCI_BUS_ID") != 0;
    all.variable = kept.variable;
    all.is_uncertain =
        strstr(value, "MIG-") || (kept.count && is_mixed && by_speed && !strstr(value, "GPU-"));
    return all.is_uncertain ? all : kept;
}
