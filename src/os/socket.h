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

/* It does not wait, and gives NO_SOCKET if no client does. A failure is a lack of descriptors or of
 * memory, and leaves the client waiting. */
keel_status socket_accept(int listener, int *socket, keel_error *err);

/* For how long the client has sent nothing, even before it was accepted; zero if bytes wait. */
double socket_silent_seconds(int socket);

/* Ends a connection that another thread serves, and will close. */
void socket_shut_down(int socket);

/* Any thread may signal it, without waiting. It stays signalled until a wait ends. */
typedef struct {
    int descriptor;
} wakeup;

/* It may be closed even if this fails. */
keel_status wakeup_open(wakeup *w, keel_error *err);
void wakeup_close(wakeup w);
void wakeup_signal(wakeup w);

/* True once it is signalled; false once the other end of `peer`, if any, has hung up. */
bool wakeup_wait(wakeup w, int peer);
void wakeup_wait_at_most(wakeup w, double seconds); /* a signal may cut it short */

/* True once a client waits to be accepted; false if `w` is signalled first. */
bool socket_wait_for_client(int listener, wakeup w);
