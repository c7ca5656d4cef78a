#include "os/thread.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"

struct thread {
    pthread_t handle;
    void (*run)(void *);
    void *argument;
};

static void *thread_main(void *self) {
    const thread *t = self;
    t->run(t->argument);
    return NULL;
}

keel_status thread_start(void (*run)(void *), void *argument, thread **started, keel_error *err) {
    thread *t = NEW(thread);
    if (!t) return FAIL_MEMORY(err, "a thread");
    *t = (thread){.run = run, .argument = argument};
    sigset_t all, previous;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    int code = pthread_create(&t->handle, NULL, thread_main, t);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (code == 0) {
        *started = t;
        return KEEL_OK;
    }
    mem_free(t);
    return FAIL(err, KEEL_ERROR_MEMORY, "raise the limit on processes (ulimit -u)",
                "cannot start a thread: %s", strerror(code));
}

void thread_join(thread *t) {
    if (t) pthread_join(t->handle, NULL);
    mem_free(t);
}

void thread_yield(void) {
    sched_yield();
}

void futex_wait(_Atomic unsigned *word, unsigned seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

void futex_wake_all(_Atomic unsigned *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

struct monitor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

monitor *monitor_create(void) {
    monitor *m = NEW(monitor);
    if (m) *m = (monitor){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    return m;
}

void monitor_free(monitor *m) {
    if (!m) return;
    pthread_cond_destroy(&m->changed);
    pthread_mutex_destroy(&m->lock);
    mem_free(m);
}

void monitor_enter(monitor *m) {
    pthread_mutex_lock(&m->lock);
}

void monitor_leave(monitor *m) {
    pthread_mutex_unlock(&m->lock);
}

void monitor_wait(monitor *m) {
    pthread_cond_wait(&m->changed, &m->lock);
}

void monitor_wake_all(monitor *m) {
    pthread_cond_broadcast(&m->changed);
}
