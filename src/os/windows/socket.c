/* Sockets and events are kernel handles, which Windows keeps within 32 bits. */
#include "os/socket.h"

#include "os/windows/wide.h"

#include <winsock2.h>
#include <ws2tcpip.h>

#include <mswsock.h>

/* Windows cannot wait for an event and a socket together without taking the socket from
 * libmicrohttpd, so it waits for one and looks at the other this often. */
enum { GLANCE_MS = 50 };

static bool stop_blocking(SOCKET socket) {
    return ioctlsocket(socket, (long)FIONBIO, &(u_long){1}) == 0;
}

static bool listen_at(const ip_address *address, uint16_t *port, int *listener) {
    SOCKADDR_INET at = {.Ipv6 = {0}};
    bool is_six = strchr(address->text, ':');
    at.si_family = is_six ? AF_INET6 : AF_INET;
    at.Ipv4.sin_port = htons(*port); /* both kinds keep it in one place */
    int size = is_six ? sizeof at.Ipv6 : sizeof at.Ipv4;
    inet_pton(at.si_family, address->text, is_six ? (void *)&at.Ipv6.sin6_addr : &at.Ipv4.sin_addr);
    SOCKET made = WSASocketW(at.si_family, SOCK_STREAM, 0, NULL, 0,
                             WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    *listener = (int)made;
    /* Or another program could take the port over. */
    if (made == INVALID_SOCKET ||
        setsockopt(made, SOL_SOCKET, SO_EXCLUSIVEADDRUSE, (char *)&(int){1}, sizeof(int)) ||
        bind(made, (SOCKADDR *)&at, size) || listen(made, SOMAXCONN) || !stop_blocking(made) ||
        getsockname(made, (SOCKADDR *)&at, &size))
        return false;
    *port = ntohs(at.Ipv4.sin_port);
    return true;
}

keel_status socket_listen(const ip_address *address, uint16_t *port, int *listener,
                          keel_error *err) {
    *listener = NO_SOCKET;
    if (WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}) == 0 && listen_at(address, port, listener))
        return KEEL_OK;
    int code = WSAGetLastError();
    socket_close(*listener);
    *listener = NO_SOCKET;
    const char *remedy = code == WSAEADDRINUSE || code == WSAEACCES
                             ? "stop the program that has it, or give another --port"
                             : "give --host an address of this machine";
    return FAIL(err, KEEL_ERROR_NETWORK, remedy, "cannot listen on %s, port %u: %s", address->text,
                *port, message_of((DWORD)code).text);
}

void socket_close(int socket) {
    if (socket != NO_SOCKET) closesocket((SOCKET)socket);
}

keel_status socket_accept(int listener, int *socket, keel_error *err) {
    *socket = (int)accept((SOCKET)listener, NULL, NULL);
    int code = WSAGetLastError();
    if (*socket != NO_SOCKET || code == WSAEWOULDBLOCK || code == WSAECONNRESET) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_MEMORY, "close other programs", "cannot accept a connection: %s",
                message_of((DWORD)code).text);
}

double socket_silent_seconds(int socket) {
    int seconds = 0;
    u_long waiting;
    if (ioctlsocket((SOCKET)socket, FIONREAD, &waiting) || waiting ||
        getsockopt((SOCKET)socket, SOL_SOCKET, SO_CONNECT_TIME, (char *)&seconds,
                   &(int){sizeof seconds}))
        return 0;
    return MAX(seconds, 0);
}

void socket_shut_down(int socket) {
    shutdown((SOCKET)socket, SD_BOTH);
}

static HANDLE event_of(wakeup w) {
    return as_handle(w.descriptor);
}

keel_status wakeup_open(wakeup *w, keel_error *err) {
    HANDLE event = CreateEventW(NULL, FALSE, FALSE, NULL);
    w->descriptor = event ? (int)(os_handle)event : -1;
    return event ? KEEL_OK : FAIL_MEMORY(err, "an event");
}

void wakeup_close(wakeup w) {
    handle_close(w.descriptor);
}

void wakeup_signal(wakeup w) {
    SetEvent(event_of(w));
}

static bool is_readable(int socket, long milliseconds) {
    fd_set watched = {1, {(SOCKET)socket}};
    return select(0, &watched, NULL, NULL, &(TIMEVAL){0, milliseconds * 1000}) != 0;
}

static bool has_hung_up(int peer) {
    return peer != NO_SOCKET && is_readable(peer, 0) &&
           recv((SOCKET)peer, &(char){0}, 1, MSG_PEEK) <= 0;
}

bool wakeup_wait(wakeup w, int peer) {
    for (;;) {
        bool is_signalled = WaitForSingleObject(event_of(w), GLANCE_MS) != WAIT_TIMEOUT;
        if (has_hung_up(peer)) return false;
        if (is_signalled) return true;
    }
}

void wakeup_wait_at_most(wakeup w, double seconds) {
    WaitForSingleObject(event_of(w), (DWORD)(seconds * 1e3));
}

bool socket_wait_for_client(int listener, wakeup w) {
    while (!is_readable(listener, GLANCE_MS))
        if (WaitForSingleObject(event_of(w), 0) != WAIT_TIMEOUT) return false;
    return true;
}
