#include "os/socket.h"

#ifdef _WIN32
#include "os/windows/wide.h"

#include <ws2tcpip.h>

#define start_network() WSAStartup(MAKEWORD(2, 2), &(WSADATA){0})
#define lookup_error(code) (message_of((DWORD)(code)).text)
#else
#include <arpa/inet.h>
#include <netdb.h>

#define start_network() 0
#define lookup_error(code) gai_strerror(code)
#endif

keel_status address_resolve(const char *host, ip_address *address, keel_error *err) {
    struct addrinfo *found;
    int code = start_network();
    if (!code)
        code = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (!code) {
        const struct addrinfo *chosen = found;
        while (chosen->ai_family != AF_INET && chosen->ai_next) chosen = chosen->ai_next;
        code = getnameinfo(chosen->ai_addr, (socklen_t)chosen->ai_addrlen, address->text,
                           sizeof address->text, NULL, 0, NI_NUMERICHOST);
        freeaddrinfo(found);
    }
    if (!code) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NETWORK, "give --host an address of this machine, as in 127.0.0.1",
                "cannot find the host '%s': %s", host, lookup_error(code));
}

bool address_is_loopback(const char *figures) {
    uint8_t four[4];
    struct in6_addr six;
    if (inet_pton(AF_INET, figures, four) == 1) return four[0] == 127;
    return inet_pton(AF_INET6, figures, &six) == 1 &&
           (IN6_IS_ADDR_LOOPBACK(&six) || (IN6_IS_ADDR_V4MAPPED(&six) && six.s6_addr[12] == 127));
}
