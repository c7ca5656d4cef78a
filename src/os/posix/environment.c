#include "os/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

char *const *environment(void) {
    static char *const none[] = {NULL};
    return environ ? environ : none;
}

bool environment_set(const char *name, const char *value) {
    return (value ? setenv(name, value, 1) : unsetenv(name)) == 0;
}

own_identity environment_identity(void) {
    own_identity own = {"", ""};
    gethostname(own.host, sizeof own.host - 1);
    const struct passwd *user = getpwuid(getuid());
    if (user) snprintf(own.user, sizeof own.user, "%s", user->pw_name);
    return own;
}

/* Here the only settings are variables, which libcurl reads. */
bool environment_proxy(const char *url, const char *host, char *proxy, size_t capacity) {
    (void)url, (void)host;
    snprintf(proxy, capacity, "%s", "");
    return false;
}
