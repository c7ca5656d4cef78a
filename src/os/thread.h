/* Threads of one's own, and the lock that they share data under. */
#pragma once

#include "base/error.h"

typedef struct thread thread;

/* The thread takes no signals but its own faults. */
keel_status thread_start(void (*run)(void *), void *argument, thread **started, keel_error *err);
void thread_join(thread *t); /* frees it; NULL does nothing */

void thread_yield(void);

/* Sleeps while `word` is `seen`, until it is woken. It may return without cause. */
void futex_wait(_Atomic unsigned *word, unsigned seen);
void futex_wake_all(_Atomic unsigned *word);

/* A lock, and a condition to wait on while holding it. */
typedef struct monitor monitor;

monitor *monitor_create(void); /* NULL if out of memory */
void monitor_free(monitor *m); /* NULL does nothing */
void monitor_enter(monitor *m);
void monitor_leave(monitor *m);

/* It may return without cause. */
void monitor_wait(monitor *m);
void monitor_wake_all(monitor *m);
