/* The library prints nothing itself: notes and progress go to callbacks. */
#pragma once

#include "base/common.h"

typedef enum { LOG_WARNING, LOG_INFO, LOG_DEBUG } log_level;

typedef void log_handler(void *user, log_level level, const char *line);

/* Call before any other thread uses keel. NULL discards the lines. */
void log_set_handler(log_handler *handler, void *user);

/* While it is set, this thread's lines are discarded. */
void log_mute(bool is_muted);

/* One line, with no newline. Control characters become '?'. */
void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

/* Told of a long job's progress in bytes. It returns false to cancel the job. */
typedef struct {
    bool (*report)(void *user, const char *job, uint64_t done, uint64_t total);
    void *user;
} progress_handler;

static inline bool progress_report(progress_handler handler, const char *job, uint64_t done,
                                   uint64_t total) {
    return !handler.report || handler.report(handler.user, job, done, total);
}
