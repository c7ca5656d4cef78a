#include "backend/gpu/modules.h"

#include <stdio.h>

#include "base/alloc.h"

static bool same_key(const gpu_kernel_key *a, const gpu_kernel_key *b) {
    return a->id == b->id && memcmp(a->constants, b->constants, sizeof a->constants) == 0;
}

size_t gpu_find_key(const gpu_key_set *set, const gpu_kernel_key *key) {
    size_t index = 0;
    while (index < set->count && !same_key(&set->keys[index], key)) index++;
    return index;
}

keel_status gpu_add_key(gpu_key_set *set, const gpu_kernel_key *key, keel_error *err) {
    if (gpu_find_key(set, key) < set->count) return KEEL_OK;
    if (!RESERVE(set->keys, set->capacity, set->count + 1))
        return FAIL_MEMORY(err, "the list of kernels");
    set->keys[set->count++] = *key;
    return KEEL_OK;
}

static gpu_function *loaded(const gpu_device *gpu, const gpu_kernel_key *key) {
    for (size_t i = 0; i < gpu->kernel_count; i++)
        if (same_key(&gpu->kernels[i].key, key)) return gpu->kernels[i].function;
    return NULL;
}

static keel_status load_kernel(gpu_device *gpu, const gpu_kernel_key *key, const strbuf *code,
                               keel_error *err) {
    if (code->failed || !RESERVE(gpu->kernels, gpu->kernel_capacity, gpu->kernel_count + 1))
        return FAIL_MEMORY(err, "a kernel");
    char action[64];
    snprintf(action, sizeof action, "load the kernel %s", gpu_kernel_name(key->id));
    gpu_kernel made = {.key = *key};
    TRY(gpu_check(gpu, gpu->api.load_module(&made.module, code->data), action, err));
    int found = gpu->api.find_function(&made.function, made.module, gpu_function_name(key->id));
    if (found)
        gpu->api.unload_module(made.module);
    else
        gpu->kernels[gpu->kernel_count++] = made;
    return gpu_check(gpu, found, action, err);
}

static keel_status load_kernels(gpu_device *gpu, const gpu_key_set *set, keel_error *err) {
    strbuf *codes = NEW_ARRAY(strbuf, set->count);
    if (!codes) return FAIL_MEMORY(err, "the kernels");
    keel_status status = gpu->vendor->make_code(gpu, set->keys, set->count, codes, err);
    for (size_t i = 0; i < set->count; i++) {
        if (status == KEEL_OK) status = load_kernel(gpu, &set->keys[i], &codes[i], err);
        strbuf_free(&codes[i]);
    }
    mem_free(codes);
    return status;
}

static keel_status allow_shared(gpu_device *gpu, const gpu_launch *launch, keel_error *err) {
    if (launch->shared_bytes <= MAX_SHARED_BYTES) return KEEL_OK;
    return gpu_check(gpu, gpu->vendor->allow_shared(gpu, launch->function, launch->shared_bytes),
                     "give a kernel its shared memory", err);
}

keel_status gpu_find_functions(gpu_device *gpu, listed_launch *launches, size_t count,
                               keel_error *err) {
    gpu_key_set missing = {0};
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < count && status == KEEL_OK; i++)
        if (!loaded(gpu, &launches[i].key)) status = gpu_add_key(&missing, &launches[i].key, err);
    if (status == KEEL_OK && missing.count) status = load_kernels(gpu, &missing, err);
    mem_free(missing.keys);
    for (size_t i = 0; i < count && status == KEEL_OK; i++) {
        gpu_launch *launch = &launches[i].launch;
        launch->function = loaded(gpu, &launches[i].key);
        status = allow_shared(gpu, launch, err);
    }
    return status;
}

static bool has_kinds(const gpu_kernel *kernel, const gpu_key_set *kinds) {
    return kernel->kinds.count == kinds->count &&
           memcmp(kernel->kinds.keys, kinds->keys, kinds->count * sizeof *kinds->keys) == 0;
}

static keel_status load_persistent(gpu_device *gpu, const gpu_key_set *kinds, keel_error *err) {
    gpu_key_set own = {0};
    strbuf code = {0};
    keel_status status = KEEL_OK;
    for (size_t i = 0; i < kinds->count && status == KEEL_OK; i++)
        status = gpu_add_key(&own, &kinds->keys[i], err);
    gpu->vendor->make_persistent(gpu, kinds, &code);
    if (status == KEEL_OK)
        status = load_kernel(gpu, &(gpu_kernel_key){.id = KERNEL_PERSISTENT}, &code, err);
    strbuf_free(&code);
    if (status == KEEL_OK)
        gpu->kernels[gpu->kernel_count - 1].kinds = own;
    else
        mem_free(own.keys);
    return status;
}

keel_status gpu_find_persistent(gpu_device *gpu, const gpu_key_set *kinds, gpu_launch *launch,
                                keel_error *err) {
    size_t index = 0;
    while (index < gpu->kernel_count && !has_kinds(&gpu->kernels[index], kinds)) index++;
    if (index == gpu->kernel_count) TRY(load_persistent(gpu, kinds, err));
    launch->function = gpu->kernels[index].function;
    return allow_shared(gpu, launch, err);
}
