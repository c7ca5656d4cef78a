#include "support/fake_gpu.h"

#include <stdio.h>
#include <stdlib.h>

#include "backend/reference/reference.h"
#include "support/devices.h"
#include "support/unit.h"

#define FORWARD(gpu, call, ...) (gpu)->inner->info.backend->call((gpu)->inner, __VA_ARGS__)

static device_buffer **slot_of(fake_gpu *gpu, const device_buffer *buffer) {
    size_t i = 0;
    while (i < MAX_FAKE_BUFFERS && gpu->buffers[i] != buffer) i++;
    CHECK_THAT(i < MAX_FAKE_BUFFERS, "%s was given a buffer of another's", gpu->base.info.name);
    return &gpu->buffers[i];
}

static void check_own(fake_gpu *gpu, device_memory memory) {
    if (!memory.buffer) return;
    slot_of(gpu, memory.buffer);
    CHECK(memory.offset + memory.size <= memory.buffer->size);
}

static keel_status check_alive(fake_gpu *gpu, keel_error *err) {
    CHECK_THAT(!gpu->lost, "%s was used after it was lost", gpu->base.info.name);
    CHECK_THAT(!gpu->is_busy, "%s was used before it was waited for", gpu->base.info.name);
    gpu->lost = --gpu->calls_until_lost == 0;
    return gpu->lost
               ? FAIL(err, KEEL_ERROR_DEVICE, "start again", "%s was lost", gpu->base.info.name)
               : KEEL_OK;
}

static void close_fake(device *dev) {
    fake_gpu *gpu = (fake_gpu *)dev;
    CHECK(gpu->held == 0);
    close_device(gpu->inner);
    free(gpu);
}

static weight_layout query_weight(device *dev, const graph_value *weight, weight_usage usage) {
    return FORWARD((fake_gpu *)dev, query_weight, weight, usage);
}

static step_offer query_step(device *dev, const graph *g, const weight_layout *layouts,
                             const symbol_sizes *bounds, size_t first, size_t limit) {
    fake_gpu *gpu = (fake_gpu *)dev;
    for (size_t i = 0; i < limit; i++) {
        CHECK(g->nodes[first + i].op != OP_COPY);
        if (gpu->unsupported_ops >> g->nodes[first + i].op & 1) limit = i;
    }
    return limit ? FORWARD(gpu, query_step, g, layouts, bounds, first, limit) : (step_offer){0};
}

static keel_status allocate(device *dev, size_t size, device_buffer **buffer, keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    if (--gpu->failing_allocation == 0 || gpu->held + size > gpu->capacity)
        return FAIL(err, KEEL_ERROR_MEMORY, "free some", "cannot allocate %zu bytes on %s", size,
                    dev->info.name);
    TRY(FORWARD(gpu, allocate, size, buffer, err));
    *slot_of(gpu, NULL) = *buffer;
    gpu->held += size;
    return KEEL_OK;
}

static void release(device *dev, device_buffer *buffer) {
    fake_gpu *gpu = (fake_gpu *)dev;
    *slot_of(gpu, buffer) = NULL;
    gpu->held -= buffer->size;
    FORWARD(gpu, release, buffer);
}

static keel_status load_weight(device *dev, const weight_source *source, weight_layout layout,
                               device_memory to, keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    check_own(gpu, to);
    gpu->weights_loaded++;
    return FORWARD(gpu, load_weight, source, layout, to, err);
}

static keel_status write_bytes(device *dev, const void *from, device_memory to, keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    check_own(gpu, to);
    TRY(check_alive(gpu, err));
    gpu->bytes_written += to.size;
    return FORWARD(gpu, write, from, to, err);
}

static keel_status read_bytes(device *dev, device_memory from, void *to, keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    check_own(gpu, from);
    TRY(check_alive(gpu, err));
    return FORWARD(gpu, read, from, to, err);
}

static keel_status compile(device *dev, const verified_schedule *verified, device_program **program,
                           keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    const schedule *plan = verified_contents(verified);
    for (size_t i = 0; i < plan->graph->value_count; i++) check_own(gpu, plan->homes[i].memory);
    for (size_t i = 0; i < plan->step_count; i++) check_own(gpu, plan->steps[i].scratch);
    gpu->compiles++;
    return FORWARD(gpu, compile, verified, program, err);
}

static void drop(device *dev, device_program *program) {
    FORWARD((fake_gpu *)dev, drop, program);
}

static keel_status submit(device *dev, device_program *program, const symbol_sizes *sizes,
                          keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    TRY(check_alive(gpu, err));
    gpu->submits++;
    if (gpu->trace) strbuf_printf(gpu->trace, "%c", 'A' + gpu->number);
    TRY(FORWARD(gpu, submit, program, sizes, err));
    gpu->is_busy = true;
    return KEEL_OK;
}

static keel_status wait_for(device *dev, keel_error *err) {
    fake_gpu *gpu = (fake_gpu *)dev;
    gpu->is_busy = false;
    TRY(check_alive(gpu, err));
    gpu->waits++;
    if (gpu->trace) strbuf_printf(gpu->trace, "%c", 'a' + gpu->number);
    return FORWARD(gpu, wait, err);
}

static const backend fake_backend = {
    .name = "fake",
    .features = ~FEATURE(UNLISTED),
    .close = close_fake,
    .query_weight = query_weight,
    .query_step = query_step,
    .allocate = allocate,
    .release = release,
    .load_weight = load_weight,
    .write = write_bytes,
    .read = read_bytes,
    .compile = compile,
    .drop = drop,
    .submit = submit,
    .wait = wait_for,
};

fake_gpu *open_fake_gpu(device *inner, int number) {
    fake_gpu *gpu = malloc(sizeof *gpu);
    CHECK(gpu);
    *gpu = (fake_gpu){.inner = inner, .number = number, .capacity = SIZE_MAX};
    device_info *info = &gpu->base.info;
    *info = (device_info){.backend = &fake_backend,
                          .description = "a fake GPU",
                          .kind = DEVICE_DISCRETE,
                          .free_bytes = GIB};
    snprintf(info->name, sizeof info->name, "fake%d", number);
    return gpu;
}

fake_gpu *open_plain_fake_gpu(int number) {
    return open_fake_gpu(open_device(&reference_backend, (device_options){0}), number);
}
