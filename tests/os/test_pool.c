#include "support/unit.h"

#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/pool.h"
#include "os/resources.h"

enum { MOST_ITEMS = 300, MOST_THREADS = 7 };

static int runs[MOST_ITEMS];
static atomic_bool busy[MOST_THREADS], misused;
static atomic_int arrived;

static void count_run(const void *pool, size_t item, int thread) {
    if (thread < 0 || thread >= pool_size(pool) || atomic_exchange(&busy[thread], true)) {
        misused = true;
        return;
    }
    runs[item]++;
    busy[thread] = false;
}

TEST(each_item_runs_once_before_the_job_returns) {
    keel_error err;
    for (int threads = 1; threads <= MOST_THREADS; threads += 2) {
        thread_pool *pool;
        CHECK_OK(pool_create(threads, &pool, &err));
        for (size_t count = 0; count <= MOST_ITEMS; count++) {
            memset(runs, 0, sizeof runs);
            pool_run(pool, count, count_run, pool);
            for (size_t item = 0; item < MOST_ITEMS; item++) CHECK(runs[item] == (item < count));
        }
        pool_free(pool);
    }
    CHECK(!misused);
}

/* Item 0 ends only once `*others` more have begun, which one thread alone cannot bring about. */
static void wait_for_others(const void *others, size_t item, int thread) {
    (void)thread;
    if (item) arrived++;
    for (double end = clock_seconds() + 60; !item && arrived < *(const int *)others;
         clock_sleep(1e-4))
        if (clock_seconds() > end) {
            misused = true;
            return;
        }
}

TEST(sleeping_workers_wake_and_take_a_stuck_threads_items) {
    keel_error err;
    thread_pool *pool;
    CHECK_OK(pool_create(2, &pool, &err));
    clock_sleep(0.05);
    pool_run(pool, 10, wait_for_others, &(int){9});
    CHECK(!misused);
    pool_free(pool);
}

TEST(the_size_is_checked_and_has_a_default) {
    keel_error err;
    thread_pool *pool;
    CHECK_FAILS(pool_create(-1, &pool, &err), KEEL_ERROR_ARGUMENT, "-1 threads");
    CHECK_FAILS(pool_create(POOL_MAX_THREADS + 1, &pool, &err), KEEL_ERROR_ARGUMENT, "range");
    mem_fail_nth(1);
    CHECK_FAILS(pool_create(2, &pool, &err), KEEL_ERROR_MEMORY, "thread pool");
    CHECK_OK(pool_create(0, &pool, &err));
    CHECK(pool_size(pool) == usable_cores());
    pool_free(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_item_runs_once_before_the_job_returns),
        cmocka_unit_test(sleeping_workers_wake_and_take_a_stuck_threads_items),
        cmocka_unit_test(the_size_is_checked_and_has_a_default),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
