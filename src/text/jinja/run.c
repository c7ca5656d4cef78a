#include "text/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"

#ifndef JINJA_BLOCK_SIZE
#define JINJA_BLOCK_SIZE 32768
#endif

struct jblock {
    jblock *next;
    max_align_t data[];
};

keel_status jrun_protect(jrun *run, void (*work)(jrun *run, void *job), void *job) {
    if (setjmp(run->escape)) {
        mem_free(run->pending);
        return run->err->status;
    }
    work(run, job);
    mem_free(run->pending);
    return KEEL_OK;
}

void jblocks_free(jblock *blocks) {
    while (blocks) {
        jblock *next = blocks->next;
        mem_free(blocks);
        blocks = next;
    }
}

static void *new_block(jrun *run, size_t size) {
    if (size > JINJA_MAX_MEMORY - run->memory)
        jrun_over_limit(run, JINJA_MAX_MEMORY / MIB, "MiB of memory");
    jblock *block = mem_alloc(1, sizeof *block + size);
    if (!block) jrun_out_of_memory(run);
    run->memory += size;
    block->next = run->blocks;
    run->blocks = block;
    return block->data;
}

void *jrun_alloc(jrun *run, size_t count, size_t size) {
    size_t bytes;
    if (!checked_mul(count, size, &bytes)) bytes = SIZE_MAX;
    if (bytes > JINJA_BLOCK_SIZE / 8) return new_block(run, bytes);
    bytes = round_up(bytes, sizeof(int64_t));
    if (!run->spare || bytes > run->spare_size) {
        run->spare = new_block(run, JINJA_BLOCK_SIZE);
        run->spare_size = JINJA_BLOCK_SIZE;
    }
    run->spare += bytes;
    run->spare_size -= bytes;
    return run->spare - bytes;
}

static const char *remedy_for(keel_status status) {
    if (status == KEEL_ERROR_ARGUMENT) return "change the conversation to suit the template";
    if (status == KEEL_ERROR_LIMIT)
        return "shorten the conversation, or give another template with --chat-template-file";
    return "check the messages, or give another template with --chat-template-file";
}

void jrun_stop(jrun *run, keel_status status, const char *format, ...) {
    char cause[sizeof run->err->cause];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    error_set(run->err, status, remedy_for(status), "%s", cause);
    if (run->line) error_prefix(run->err, "line %u", run->line);
    longjmp(run->escape, 1);
}

void jrun_out_of_memory(jrun *run) {
    (void)FAIL_MEMORY(run->err, "the template");
    longjmp(run->escape, 1);
}

void jrun_over_limit(jrun *run, int limit, const char *unit) {
    jrun_stop(run, KEEL_ERROR_LIMIT, "past the limit of %d %s", limit, unit);
}
