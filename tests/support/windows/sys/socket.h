/* The tests' part of Winsock. Its own header brings windows.h, whose names clash with keel's. */
#pragma once

#include "os/socket.h"

enum { AF_UNIX = 1, AF_INET, SOCK_STREAM = 1, INADDR_LOOPBACK = 0x7f000001 };

struct sockaddr;
struct sockaddr_in {
    short sin_family;
    uint16_t sin_port;
    struct {
        uint32_t s_addr;
    } sin_addr;
    char sin_zero[8];
};

#define htons __builtin_bswap16
#define htonl __builtin_bswap32
int socket(int family, int type, int protocol);
int connect(intptr_t socket, const struct sockaddr *address, int size);
int send(intptr_t socket, const char *bytes, int size, int flags);
int recv(intptr_t socket, char *bytes, int size, int flags);

/* Over the loopback address. */
static inline int socketpair(int family, int type, int protocol, int ends[2]) {
    (void)family;
    keel_error err;
    uint16_t port = 0;
    int listener;
    if (socket_listen(&(ip_address){"127.0.0.1"}, &port, &listener, &err) != KEEL_OK) return -1;
    struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port)};
    to.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    ends[0] = socket(AF_INET, type, protocol);
    ends[1] = NO_SOCKET;
    bool is_connected = connect(ends[0], (struct sockaddr *)&to, sizeof to) == 0;
    while (is_connected && ends[1] == NO_SOCKET)
        is_connected = socket_accept(listener, &ends[1], &err) == KEEL_OK;
    socket_close(listener);
    return is_connected ? 0 : -1;
}
