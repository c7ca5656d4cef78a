/* A job ends when its items are done, not when every thread has checked in, so a thread that is
 * asleep or has lost its core holds nobody up unless it is in the middle of an item. */
#include "os/pool.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/resources.h"
#include "os/thread.h"

enum { SPINS_BEFORE_YIELD = 256 };
/* Long enough to stay awake while the caller samples a token. */
static const double SECONDS_BEFORE_SLEEP = 1e-3;

typedef struct {
    alignas(64) _Atomic uint64_t unclaimed; /* the first item, and above bit 32 the end */
    thread_pool *pool;
    thread *handle; /* NULL for the caller, and until it starts */
} worker;

struct thread_pool {
    int size;
    alignas(64) atomic_uint generation;
    atomic_bool stopping;
    pool_job *job;
    const void *argument;
    alignas(64) atomic_size_t unfinished;
    alignas(64) atomic_int sleepers;
    worker workers[];
};

static void relax(unsigned spins) {
    if (spins >= SPINS_BEFORE_YIELD) {
        thread_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Returns how many items it took. A claim costs as much as a small item, so an owner takes a
 * quarter of what it has left. */
static size_t claim(worker *from, bool is_owner, size_t *first) {
    uint64_t range = atomic_load_explicit(&from->unclaimed, memory_order_relaxed);
    while ((uint32_t)range < range >> 32) {
        uint64_t start = (uint32_t)range, end = range >> 32;
        uint64_t count = is_owner ? MAX((end - start) / 4, 1) : 1;
        if (atomic_compare_exchange_weak(&from->unclaimed, &range,
                                         is_owner ? range + count : range - (count << 32))) {
            *first = is_owner ? start : end - count;
            return count;
        }
    }
    return 0;
}

/* The job is read only after a claim, which keeps it from ending and being replaced. */
static void work(thread_pool *pool, int index) {
    for (int i = 0; i < pool->size; i++) {
        worker *from = &pool->workers[(index + i) % pool->size];
        size_t first, count, done = 0;
        for (; (count = claim(from, i == 0, &first)); done += count)
            for (size_t item = first; item < first + count; item++)
                pool->job(pool->argument, item, index);
        if (done && atomic_fetch_sub(&pool->unfinished, done) == done) return;
    }
}

static unsigned await_job(thread_pool *pool, unsigned seen) {
    double deadline = 0;
    for (unsigned spins = 0;; spins++) {
        unsigned generation = atomic_load(&pool->generation);
        if (generation != seen) return generation;
        if (spins == SPINS_BEFORE_YIELD) deadline = clock_seconds() + SECONDS_BEFORE_SLEEP;
        if (spins <= SPINS_BEFORE_YIELD || clock_seconds() < deadline) {
            relax(spins);
            continue;
        }
        pool->sleepers++;
        futex_wait(&pool->generation, seen);
        pool->sleepers--;
    }
}

static void announce(thread_pool *pool) {
    pool->generation++;
    if (pool->sleepers) futex_wake_all(&pool->generation);
}

static void worker_main(void *argument) {
    worker *self = argument;
    thread_pool *pool = self->pool;
    for (unsigned seen = 0;;) {
        seen = await_job(pool, seen);
        if (pool->stopping) return;
        work(pool, (int)(self - pool->workers));
    }
}

keel_status pool_create(int threads, thread_pool **pool, keel_error *err) {
    if (threads < 0 || threads > POOL_MAX_THREADS)
        return FAIL(err, KEEL_ERROR_ARGUMENT, "ask for fewer threads with -t",
                    "%d threads is outside the range 1 to %d", threads, POOL_MAX_THREADS);
    if (threads == 0) threads = usable_cores();
    threads = MIN(threads, POOL_MAX_THREADS);
    thread_pool *made = mem_alloc_aligned(sizeof *made + (size_t)threads * sizeof(worker));
    if (!made) return FAIL_MEMORY(err, "the thread pool");
    made->size = threads;
    for (worker *next = made->workers + 1; next < made->workers + threads; next++) {
        next->pool = made;
        keel_status status = thread_start(worker_main, next, &next->handle, err);
        if (status == KEEL_OK) continue;
        pool_free(made);
        error_remedy(err, "ask for fewer than %d threads with -t", threads);
        return status;
    }
    *pool = made;
    return KEEL_OK;
}

void pool_free(thread_pool *pool) {
    if (!pool) return;
    pool->stopping = true;
    announce(pool);
    for (int i = 1; i < pool->size; i++) thread_join(pool->workers[i].handle);
    mem_free_aligned(pool);
}

int pool_size(const thread_pool *pool) {
    return pool->size;
}

void pool_run(thread_pool *pool, size_t count, pool_job *job, const void *argument) {
    if (count <= 1 || pool->size == 1) {
        for (size_t item = 0; item < count; item++) job(argument, item, 0);
        return;
    }
    pool->job = job;
    pool->argument = argument;
    atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
    size_t size = (size_t)pool->size;
    for (size_t i = 0; i < size; i++) {
        uint64_t first = ceil_div(count * i, size), end = ceil_div(count * (i + 1), size);
        atomic_store_explicit(&pool->workers[i].unclaimed, end << 32 | first, memory_order_release);
    }
    announce(pool);
    work(pool, 0);
    for (unsigned spins = 0; atomic_load(&pool->unfinished); spins++) relax(spins);
}
