/* Work that stops in the middle to wait for its caller, so that several pieces of it can share each
 * step of a model. Each has a thread, but only one side runs at a time. */
#pragma once

#include "os/thread.h"

/* Set the first two, and zero the rest. It cannot be moved once it has started. */
typedef struct {
    void (*run)(void *user);
    void *user;
    bool has_ended;
    thread *own;
    _Atomic unsigned is_running;
} coroutine;

/* Starts or continues it, until it yields or ends. Only starting can fail. One that has started
 * must be resumed until it ends. */
keel_status coroutine_resume(coroutine *c, keel_error *err);

/* For `run` to call. */
void coroutine_yield(coroutine *c);
