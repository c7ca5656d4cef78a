/* This process's variables, user and proxy, beyond what getenv gives. */
#pragma once

#include "base/common.h"

/* Each is NAME=VALUE, and NULL ends the list. It lasts until this thread's next call, or a change.
 */
char *const *environment(void);

/* A value of NULL removes it. Children and drivers see the change. */
bool environment_set(const char *name, const char *value);

/* Empty where unknown. */
typedef struct {
    char host[256], user[256];
} own_identity;

own_identity environment_identity(void);

/* The proxy that the system's settings give for an address. False if there is none. */
bool environment_proxy(const char *url, const char *host, char *proxy, size_t capacity);
