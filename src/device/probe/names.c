#include "device/probe/names.h"

#include <ctype.h>
#include <stdio.h>

#include "base/strings.h"

#define REMEDY_NAMES \
    "give cpu, or GPUs such as vulkan0 with commas between them; `keel devices` lists them"

/* Naming a GPU that a machine or a build lacks is a failure, but no mistake in the command. */
static bool is_gpu_name(const char *name) {
    static const char *const families[] = {"vulkan", "cuda", "hip", "rocm"};
    size_t letters = strcspn(name, "0123456789"), digits = strspn(name + letters, "0123456789");
    for (size_t i = 0; digits && !name[letters + digits] && i < COUNT_OF(families); i++)
        if (slice_is((slice){name, letters}, families[i])) return true;
    return false;
}

static keel_status add_gpu(const char *name, device_names *names, keel_error *err) {
    for (size_t i = 0; i < names->gpu_count; i++)
        if (strcmp(names->gpus[i], name) == 0)
            return FAIL(err, KEEL_ERROR_ARGUMENT, "name it once", "%s is named twice", name);
    if (names->gpu_count == MAX_GPUS)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "name fewer", "keel uses at most %d GPUs", MAX_GPUS);
    snprintf(names->gpus[names->gpu_count++], sizeof names->gpus[0], "%s", name);
    return KEEL_OK;
}

static slice without_spaces(slice typed) {
    while (typed.size && typed.data[0] == ' ') typed.data++, typed.size--;
    while (typed.size && typed.data[typed.size - 1] == ' ') typed.size--;
    return typed;
}

device_name names_normalize(slice typed) {
    device_name made = {""};
    char *name = made.text;
    typed = without_spaces(typed);
    for (size_t i = 0; typed.size < sizeof made.text && i < typed.size; i++)
        name[i] = (char)tolower((unsigned char)typed.data[i]);
    /* llama.cpp's ROCm0 is hip0. */
    if (is_gpu_name(name) && name[0] == 'r') {
        memmove(name, name + 1, sizeof made.text - 1);
        name[0] = 'h', name[1] = 'i', name[2] = 'p';
    }
    return made;
}

static keel_status add_name(const registry *backends, slice typed, bool is_alone,
                            device_names *names, keel_error *err) {
    device_name normal = names_normalize(typed);
    const char *name = normal.text;
    typed = without_spaces(typed);
    if (is_gpu_name(name)) return add_gpu(name, names, err);
    if (strcmp(name, backends->cpu->name) == 0) return KEEL_OK;
    if (strcmp(name, backends->reference->name) == 0) {
        names->host = backends->reference;
        return KEEL_OK;
    }
    names->is_automatic = strcmp(name, "auto") == 0;
    if (!names->is_automatic && strcmp(name, "none") != 0)
        return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_NAMES, "there is no device named '%.*s'",
                    SLICE_SHOWN(typed));
    if (is_alone) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_ARGUMENT, REMEDY_NAMES, "'%s' cannot be one of several devices",
                name);
}

keel_status names_parse(const registry *backends, const char *text, device_names *names,
                        keel_error *err) {
    *names = (device_names){.is_automatic = !text, .host = backends->cpu};
    for (const char *at = text; at;) {
        size_t size = strcspn(at, ",");
        TRY(add_name(backends, (slice){at, size}, size == strlen(text), names, err));
        at = at[size] ? at + size + 1 : NULL;
    }
    return KEEL_OK;
}
