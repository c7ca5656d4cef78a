#include "os/socket.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
} endpoint;

/* False, with errno set, on failure. */
static bool listen_at(const ip_address *address, uint16_t *port, int *listener) {
    endpoint at = {.six = {0}};
    bool is_six = strchr(address->text, ':');
    at.any.sa_family = is_six ? AF_INET6 : AF_INET;
    in_port_t *at_port = is_six ? &at.six.sin6_port : &at.four.sin_port;
    void *at_address = is_six ? (void *)&at.six.sin6_addr : (void *)&at.four.sin_addr;
    socklen_t size = is_six ? sizeof at.six : sizeof at.four;
    *at_port = htons(*port);
    errno = EADDRNOTAVAIL;
    if (inet_pton(at.any.sa_family, address->text, at_address) != 1) return false;
    *listener = socket(at.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*listener < 0 ||
        setsockopt(*listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        bind(*listener, &at.any, size) != 0 || listen(*listener, SOMAXCONN) != 0 ||
        getsockname(*listener, &at.any, &size) != 0)
        return false;
    *port = ntohs(*at_port);
    return true;
}

keel_status socket_listen(const ip_address *address, uint16_t *port, int *listener,
                          keel_error *err) {
    *listener = NO_SOCKET;
    if (listen_at(address, port, listener)) return KEEL_OK;
    int code = errno;
    socket_close(*listener);
    *listener = NO_SOCKET;
    const char *remedy = code == EADDRINUSE ? "stop the program that has it, or give another --port"
                         : code == EACCES   ? "give a --port above 1023"
                                            : "give --host an address of this machine";
    return FAIL(err, KEEL_ERROR_NETWORK, remedy, "cannot listen on %s, port %u: %s", address->text,
                *port, strerror(code));
}

void socket_close(int socket) {
    if (socket != NO_SOCKET) close(socket);
}

#define REMEDY_DESCRIPTORS "raise the limit on open files (ulimit -n)"

keel_status socket_accept(int listener, int *socket, keel_error *err) {
    *socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (*socket != NO_SOCKET || errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)
        return KEEL_OK;
    return FAIL(err, KEEL_ERROR_MEMORY, REMEDY_DESCRIPTORS, "cannot accept a connection: %s",
                strerror(errno));
}

double socket_silent_seconds(int socket) {
    struct tcp_info info;
    int waiting;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        ioctl(socket, FIONREAD, &waiting) != 0 || waiting)
        return 0;
    return info.tcpi_last_data_recv / 1e3;
}

void socket_shut_down(int socket) {
    shutdown(socket, SHUT_RDWR);
}

keel_status wakeup_open(wakeup *w, keel_error *err) {
    w->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (w->descriptor >= 0) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_MEMORY, REMEDY_DESCRIPTORS, "cannot make an event descriptor: %s",
                strerror(errno));
}

void wakeup_close(wakeup w) {
    if (w.descriptor >= 0) close(w.descriptor);
}

void wakeup_signal(wakeup w) {
    eventfd_write(w.descriptor, 1);
}

/* Waits for the wakeup, or for `events` on the socket. False if the wakeup alone came, or the time
 * ran out. */
static bool wait_for_either(wakeup w, int socket, short events, int milliseconds) {
    struct pollfd watched[] = {{w.descriptor, POLLIN, 0}, {socket, events, 0}};
    while (poll(watched, COUNT_OF(watched), milliseconds) < 0)
        if (errno != EINTR || milliseconds >= 0) return true;
    eventfd_t signals;
    eventfd_read(w.descriptor, &signals);
    return watched[1].revents;
}

bool wakeup_wait(wakeup w, int peer) {
    return !wait_for_either(w, peer, POLLRDHUP, -1);
}

void wakeup_wait_at_most(wakeup w, double seconds) {
    wait_for_either(w, NO_SOCKET, 0, (int)(seconds * 1e3));
}

bool socket_wait_for_client(int listener, wakeup w) {
    return wait_for_either(w, listener, POLLIN, -1);
}
