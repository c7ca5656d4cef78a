#include "music/coroutine.h"

#include <stdatomic.h>

static void set_running(coroutine *c, bool is_running) {
    atomic_store(&c->is_running, is_running);
    futex_wake_all(&c->is_running);
}

static void wait_while(coroutine *c, bool is_running) {
    while (atomic_load(&c->is_running) == is_running) futex_wait(&c->is_running, is_running);
}

static void run_to_end(void *self) {
    coroutine *c = self;
    c->run(c->user);
    c->has_ended = true;
    set_running(c, false);
}

keel_status coroutine_resume(coroutine *c, keel_error *err) {
    set_running(c, true);
    if (!c->own) TRY(thread_start(run_to_end, c, &c->own, err));
    wait_while(c, true);
    if (c->has_ended) thread_join(c->own);
    return KEEL_OK;
}

void coroutine_yield(coroutine *c) {
    set_running(c, false);
    wait_while(c, false);
}
