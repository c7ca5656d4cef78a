#include "os/thread.h"

#include "base/alloc.h"
#include "os/windows/wide.h"

#include <process.h>

/* As on Linux, for which the limits on nesting were chosen. */
enum { STACK_SIZE = 8 << 20 };

struct thread {
    HANDLE handle;
    void (*run)(void *);
    void *argument;
};

static unsigned __stdcall thread_main(void *self) {
    const thread *t = self;
    t->run(t->argument);
    return 0;
}

keel_status thread_start(void (*run)(void *), void *argument, thread **started, keel_error *err) {
    thread *t = NEW(thread);
    if (!t) return FAIL_MEMORY(err, "a thread");
    *t = (thread){.run = run, .argument = argument};
    t->handle = (HANDLE)_beginthreadex(NULL, STACK_SIZE, thread_main, t,
                                       STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (t->handle) {
        *started = t;
        return KEEL_OK;
    }
    mem_free(t);
    return FAIL(err, KEEL_ERROR_MEMORY, "close other programs", "cannot start a thread: %s",
                message_of(GetLastError()).text);
}

void thread_join(thread *t) {
    if (!t) return;
    WaitForSingleObject(t->handle, INFINITE);
    CloseHandle(t->handle);
    mem_free(t);
}

void thread_yield(void) {
    SwitchToThread();
}

void futex_wait(_Atomic unsigned *word, unsigned seen) {
    WaitOnAddress((void *)word, &seen, sizeof seen, INFINITE);
}

void futex_wake_all(_Atomic unsigned *word) {
    WakeByAddressAll((void *)word);
}

/* Zeros are the initial state of both. */
struct monitor {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
};

monitor *monitor_create(void) {
    return NEW(monitor);
}

void monitor_free(monitor *m) {
    mem_free(m);
}

void monitor_enter(monitor *m) {
    AcquireSRWLockExclusive(&m->lock);
}

void monitor_leave(monitor *m) {
    ReleaseSRWLockExclusive(&m->lock);
}

void monitor_wait(monitor *m) {
    SleepConditionVariableSRW(&m->changed, &m->lock, INFINITE, 0);
}

void monitor_wake_all(monitor *m) {
    WakeAllConditionVariable(&m->changed);
}
