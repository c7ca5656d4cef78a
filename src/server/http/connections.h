/* Accepts connections, and keeps room for the next: when places or descriptors run out, it closes a
 * connection that is not being answered. Those that have shown no key go first. */
#pragma once

#include "os/socket.h"

enum { MAX_CONNECTIONS = 480 };

typedef struct connection_table connection_table;
typedef struct connection connection;

/* Takes over a new socket. False if it has closed the socket at once. */
typedef bool socket_taker(void *user, int socket);

/* It takes over the listener, even if it fails. Free the table either way. */
keel_status connections_start(int listener, socket_taker *take, void *user,
                              connection_table **started, keel_error *err);

/* Closes the listener. NULL does nothing, here and below. */
void connections_stop_accepting(connection_table *table);

/* Once every socket is closed. */
void connections_free(connection_table *table);

/* The taker calls the first before it serves a socket, and the second before it closes one. */
connection *connection_opened(connection_table *table, int socket);
void connection_closing(connection *c);

/* Call it whenever a request with a key, or one that needs none, moves on. Other traffic does not
 * count, so it cannot keep a place. A connection is never closed while `is_answering`. */
void connection_renew(connection *c, bool is_answering);

/* It comes with the connection, so that an answer needs no further descriptor. */
wakeup connection_wakeup(const connection *c);
