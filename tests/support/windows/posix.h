/* The little of POSIX that the tests use. The Windows build gives it to each, through -include. */
#pragma once

#include <direct.h>
#include <io.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/environment.h"

#define setenv(name, value, replace) (environment_set(name, value) ? 0 : -1)
#define unsetenv(name) (environment_set(name, NULL) ? 0 : -1)
#define mkdir(path, mode) _mkdir(path)

#define stpcpy(to, text) (strcpy(to, text) + strlen(text))
#define strsep(rest, separators) strtok_r(*(rest), separators, rest)

struct _SECURITY_ATTRIBUTES;
__declspec(dllimport) int CreateHardLinkA(const char *name, const char *target,
                                          struct _SECURITY_ATTRIBUTES *);

static inline int link(const char *target, const char *name) {
    return CreateHardLinkA(name, target, NULL) ? 0 : -1;
}

/* Only for code that `ON_WINDOWS` leaves out. */
int mkfifo(const char *path, int mode);
int symlink(const char *target, const char *name);
