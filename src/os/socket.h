/* Listening for connections, and waiting on one. */
#pragma once

#include "base/error.h"

enum { NO_SOCKET = -1 };

/* In figures, as in "127.0.0.1" or "::1". */
typedef struct {
    char text[64];
} ip_address;

/* Of a name that has both kinds of address, it takes the IPv4 one. */
keel_status address_resolve(const char *host, ip_address *address, keel_error *err);

/* False for a name, whatever it resolves to. */
bool address_is_loopback(const char *figures);

/* A port of zero is replaced by the free one that the system chose. */
keel_status socket_listen(const ip_address *address, uint16_t *port, int *listener,
                          keel_error *err);
void socket_close(int socket);

/* Any thread may signal it, without waiting. It stays signalled until a wait ends. */
typedef struct {
    int descriptor;
} wakeup;

keel_status wakeup_open(wakeup *w, keel_error *err);
void wakeup_close(wakeup w);
void wakeup_signal(wakeup w);

/* True once it is signalled; false once the other end of `peer`, if any, has hung up. */
bool wakeup_wait(wakeup w, int peer);
