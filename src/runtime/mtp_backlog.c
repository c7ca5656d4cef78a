#include "runtime/mtp_backlog.h"

/* The run that ends last may be one that the engine waits for, and follows itself. */
static keel_status follow_oldest(void *self, keel_error *err) {
    mtp_backlog *log = self;
    if (!log->count) return KEEL_OK;
    unfollowed_step step = log->steps[log->oldest];
    log->oldest = (log->oldest + 1) % COUNT_OF(log->steps);
    log->count--;
    size_t end = step.first + step.count;
    inputs_clear(&log->inputs, log->kv);
    for (size_t position = step.first; position < end; position++)
        inputs_add_guess(&log->inputs, log->kv, step.sequence,
                         kv_token(log->kv, step.sequence, position), position, end);
    engine_chunk chunk = {.sequence = step.sequence, .count = step.count};
    TRY(mtp_follow(log->driver, &log->inputs, log->kv, &chunk, 1, log->exe, err));
    mtp_accept(log->driver, step.sequence, step.count - 1);
    return KEEL_OK;
}

bool backlog_init(mtp_backlog *log, mtp_driver *driver, const model_info *info,
                  const blueprint *print, const kv_cache *kv, executable *exe) {
    *log = (mtp_backlog){.driver = driver, .kv = kv, .exe = exe};
    executable_on_end(exe, (run_handler){.ended = follow_oldest, .user = log});
    model_info without_lookups = *info;
    without_lookups.lookup.width = 0;
    return inputs_init(&log->inputs, &without_lookups, &print->shape);
}

void backlog_free(mtp_backlog *log) {
    inputs_free(&log->inputs);
}

/* By then, a window's pages may be another step's. */
bool backlog_takes(const model_info *info, size_t chunk_count) {
    return chunk_count == 1 && (!info->window || info->mtp.shares_cache);
}

void backlog_add(mtp_backlog *log, const engine_chunk *chunk) {
    log->steps[(log->oldest + log->count++) % COUNT_OF(log->steps)] =
        (unfollowed_step){.sequence = chunk->sequence,
                          .first = log->kv->sequences[chunk->sequence].length,
                          .count = chunk->count};
}
