#include "backend/hip/code.h"

#include <stdio.h>

#include "backend/hip/code_cache.h"
#include "os/clock.h"
#include "os/process.h"
#include "os/resources.h"

enum { MAX_COMPILERS = 16 };

#define BYTES_OF_A_COMPILER (512 * MIB)

/* In units of the deadline for loading a driver. It is under the probe's for a whole plan, so that
 * the compiler is named as the one that hangs. */
static const double ALLOWANCE = 10;

typedef struct {
    process child;
    bool running;
    size_t index;
    size_t start; /* of the code in its buffer */
    uint64_t stamp;
    double waited;
} compilation;

typedef struct {
    const code_settings *settings;
    const gpu_kernel_key *keys;
    strbuf *codes;
    size_t count, next, done;
    compile_request request;
    double deadline;
    compilation slots[MAX_COMPILERS];
    size_t slot_count;
} batch;

static void explain_wait(const code_settings *settings) {
    if (!settings->has_explained_wait || *settings->has_explained_wait) return;
    *settings->has_explained_wait = true;
    log_line(LOG_INFO, "compiling kernels for %s, which later starts will find in the cache",
             settings->target.id);
}

/* Leaves the slot idle if the cache has all that is left. */
static keel_status start_next(batch *b, compilation *slot, keel_error *err) {
    const code_settings *settings = b->settings;
    for (; b->next < b->count && !slot->running; b->next++) {
        strbuf *code = &b->codes[b->next];
        b->request.key = b->keys[b->next];
        *slot = (compilation){.index = b->next,
                              .start = code->size,
                              .stamp = hip_stamp_request(settings->compiler.stamp, &b->request)};
        if (code_cache_read(settings->cache_folder, slot->stamp, code)) {
            if (code->failed) return FAIL_MEMORY(err, "a kernel's code");
            b->done++;
            continue;
        }
        explain_wait(settings);
        const char *helper = settings->helper ? settings->helper : own_program();
        if (process_start(helper, PROBE_ARGUMENT, &slot->child, err) != KEEL_OK) {
            error_prefix(err, "cannot compile kernels");
            return err->status = KEEL_ERROR_DEVICE;
        }
        slot->running = true;
        process_send(&slot->child, &b->request, sizeof b->request);
    }
    return KEEL_OK;
}

static keel_status fail(const batch *b, const compilation *slot, const char *what,
                        const char *detail, keel_error *err) {
    const code_settings *settings = b->settings;
    error_set(err, KEEL_ERROR_DEVICE, "", "hiprtc %s on the %s kernel %s for %s%s%.200s", what,
              hip_tier_name(settings->tier), gpu_kernel_name(b->keys[slot->index].id),
              settings->target.id, *detail ? ": " : "", detail);
    error_remedy(err, "install a ROCm that knows %s, in place of the one with %s",
                 gfx_name(settings->target.chip).text, settings->compiler.library);
    return KEEL_ERROR_DEVICE;
}

static keel_status finish(batch *b, const compilation *slot, compile_reply *last, keel_error *err) {
    if (last->kind != REPLY_END) {
        keel_error *told = &last->error;
        told->cause[sizeof told->cause - 1] = told->remedy[sizeof told->remedy - 1] = '\0';
        fail(b, slot, "failed", told->cause, err);
        if (told->remedy[0]) error_remedy(err, "%s", told->remedy);
        return KEEL_ERROR_DEVICE;
    }
    const strbuf *code = &b->codes[slot->index];
    if (code->failed) return FAIL_MEMORY(err, "a kernel's code");
    if (code->size == slot->start) return fail(b, slot, "failed", "it gave no code", err);
    code_cache_write(b->settings->cache_folder, slot->stamp,
                     (slice){code->data + slot->start, code->size - slot->start});
    b->done++;
    return KEEL_OK;
}

static keel_status attend(batch *b, compilation *slot, keel_error *err) {
    /* Asked first, so that all that an ended child sent is read below. */
    bool has_ended = process_has_ended(&slot->child), has_finished = false;
    compile_reply reply;
    while (!has_finished && process_receive(&slot->child, &reply, sizeof reply)) {
        has_finished = reply.kind != REPLY_PART;
        if (!has_finished)
            strbuf_append(&b->codes[slot->index], reply.code, MIN(reply.size, sizeof reply.code));
    }
    if (!has_finished && !has_ended && slot->waited < b->deadline) return KEEL_OK;
    process_ending ending = process_stop(&slot->child);
    slot->running = false;
    if (has_finished) return finish(b, slot, &reply, err);
    if (!has_ended) snprintf(ending.how, sizeof ending.how, "hung for %g s", b->deadline);
    return fail(b, slot, ending.how, ending.last_line, err);
}

static keel_status supervise(batch *b, keel_error *err) {
    for (double before = clock_seconds();;) {
        process *running[MAX_COMPILERS];
        size_t running_count = 0;
        for (compilation *slot = b->slots; slot < b->slots + b->slot_count; slot++) {
            if (slot->running) TRY(attend(b, slot, err));
            TRY(start_next(b, slot, err));
            if (slot->running) running[running_count++] = &slot->child;
        }
        if (!running_count) return KEEL_OK;
        char line[64];
        snprintf(line, sizeof line, "compiling kernel %zu of %zu", b->done + 1, b->count);
        if (!progress_report(b->settings->progress, line, 0, 0))
            return FAIL(err, KEEL_ERROR_CANCELLED, "start it again", "compiling was cancelled");
        double waited = processes_tick(running, running_count, &before);
        for (size_t i = 0; i < b->slot_count; i++) b->slots[i].waited += waited;
    }
}

keel_status hip_make_code(const code_settings *settings, const gpu_kernel_key *keys, size_t count,
                          strbuf *codes, keel_error *err) {
    batch b = {settings, keys, codes, count,
               .request = {hip_stamp_sources(), .target = settings->target, settings->tier}};
    memcpy(b.request.library, settings->compiler.library, sizeof b.request.library);
    TRY(process_deadline(&b.deadline, err));
    b.deadline *= ALLOWANCE;
    size_t that_fit = MAX(usable_memory() / BYTES_OF_A_COMPILER, 1);
    b.slot_count = MIN(MIN((size_t)usable_cores(), that_fit), MAX_COMPILERS);
    keel_status status = supervise(&b, err);
    for (size_t i = 0; i < b.slot_count; i++)
        if (b.slots[i].running) process_stop(&b.slots[i].child);
    return status;
}
