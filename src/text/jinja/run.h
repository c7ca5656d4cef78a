/* The state of one compilation or one rendering: its memory, its limits and its way out.
 * A run owns all that it allocates, so a failure can jump straight back to jrun_protect, which
 * turns it into a status. No other function in this folder needs to check or clean up. */
#pragma once

#include <setjmp.h>

#include "text/jinja/jinja.h"

/* A code point. JCHAR_TYPED marks one that came from the caller's data, and is copied with it. */
typedef uint32_t jchar;
#define JCHAR_TYPED 0x80000000U
#define CODE(c) ((c) & ~JCHAR_TYPED)

/* In steps, where copying a character is one. */
enum { COST_OPERATION = 10, COST_UNICODE = 8, COST_NUMBER_TEXT = 400 };

typedef struct jblock jblock;

/* Start from {.err = err}. */
typedef struct {
    keel_error *err;
    jmp_buf escape;
    uint32_t line; /* for messages; 0 if none applies */
    size_t depth, steps, passes, memory;
    jblock *blocks;
    char *spare;
    size_t spare_size;
    jchar *pending; /* the output, and above it the strings that are being built */
    size_t pending_size, pending_capacity;
} jrun;

keel_status jrun_protect(jrun *run, void (*work)(jrun *run, void *job), void *job);

/* Frees what jrun_alloc gave out. */
void jblocks_free(jblock *blocks);

/* Zeroed, and never NULL. */
void *jrun_alloc(jrun *run, size_t count, size_t size);
#define JNEW(run, type) ((type *)jrun_alloc(run, 1, sizeof(type)))

_Noreturn void jrun_stop(jrun *run, keel_status status, const char *format, ...) PRINTF_LIKE(3, 4);
_Noreturn void jrun_out_of_memory(jrun *run);
_Noreturn void jrun_over_limit(jrun *run, int limit, const char *unit);

/* Where jinja2 raises too, and where it would go on. */
#define JFAIL(run, ...) jrun_stop(run, KEEL_ERROR_FORMAT, __VA_ARGS__)
#define JUNSUPPORTED(run, ...) jrun_stop(run, KEEL_ERROR_UNSUPPORTED, "unsupported: " __VA_ARGS__)

static inline void jrun_spend(jrun *run, size_t steps) {
    run->steps += steps;
    if (run->steps > JINJA_MAX_STEPS) jrun_over_limit(run, JINJA_MAX_STEPS, "steps");
}

/* Every cycle of recursion passes through this pair. */
static inline void jrun_enter(jrun *run) {
    jrun_spend(run, COST_OPERATION);
    if (++run->depth > JINJA_MAX_DEPTH) jrun_over_limit(run, JINJA_MAX_DEPTH, "levels of nesting");
}

static inline void jrun_leave(jrun *run) {
    run->depth--;
}
