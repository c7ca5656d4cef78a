/* A pool of threads that share out the items of one job at a time. */
#pragma once

#include "base/error.h"

enum { POOL_MAX_THREADS = 1024 };

typedef struct thread_pool thread_pool;

/* `thread` is below the pool's size, and no two calls with the same `thread` overlap. */
typedef void pool_job(const void *argument, size_t item, int thread);

/* The caller counts as one of the `threads`. Zero means usable_cores(). */
keel_status pool_create(int threads, thread_pool **pool, keel_error *err);
void pool_free(thread_pool *pool);
int pool_size(const thread_pool *pool);

/* Runs items 0 to count - 1, and returns when all are done. `count` is below 2^31. Each thread
 * starts on its own run of neighbouring items, in order, then takes from the ends of the others'.
 * One caller at a time. */
void pool_run(thread_pool *pool, size_t count, pool_job *job, const void *argument);
