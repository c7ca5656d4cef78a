/* An MTP block reads each step's hidden states. While steps flow through several GPUs, it follows
 * each one as that leaves the last GPU, which is some steps after it was accepted. */
#pragma once

#include "runtime/mtp.h"

typedef struct {
    size_t sequence, first, count;
} unfollowed_step;

/* It borrows all but its inputs, and must not be moved. */
typedef struct {
    mtp_driver *driver;
    const kv_cache *kv;
    executable *exe;
    step_inputs inputs;
    unfollowed_step steps[MAX_PLACES]; /* a ring */
    size_t oldest, count;
} mtp_backlog;

/* For a pipelined executable. False if out of memory; free it either way. */
bool backlog_init(mtp_backlog *log, mtp_driver *driver, const model_info *info,
                  const blueprint *print, const kv_cache *kv, executable *exe);
void backlog_free(mtp_backlog *log);

/* Whether the block can follow such a step late, if all its tokens are accepted. */
bool backlog_takes(const model_info *info, size_t chunk_count);

/* After executable_start, and before the chunk is accepted. */
void backlog_add(mtp_backlog *log, const engine_chunk *chunk);
