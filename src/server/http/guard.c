#include "server/http/guard.h"

#include <stdio.h>
#include <strings.h>

#include "base/log.h"
#include "os/socket.h"
#include "server/http/respond.h"

/* Takes the next item off a list, without the blanks round it. */
static bool next_before(const char *separators, const char **list, slice *item) {
    if (!*list) return false;
    while (**list && (strchr(separators, **list) || strchr(" \t", **list))) ++*list;
    *item = (slice){*list, strcspn(*list, separators)};
    *list += item->size;
    while (item->size && strchr(" \t", item->data[item->size - 1])) item->size--;
    return item->size > 0;
}

static bool next_item(const char **list, slice *item) {
    return next_before(",\r\n", list, item);
}

static bool next_key(const char **list, slice *key) {
    return next_before("\r\n", list, key);
}

static bool same_name(slice a, slice b) {
    return a.size == b.size && strncasecmp(a.data, b.data, a.size) == 0;
}

static bool is_listed(const char *list, slice name) {
    for (slice item; next_item(&list, &item);) {
        if (item.data[item.size - 1] == '/') item.size--;
        if (slice_is(item, "*") || same_name(item, name)) return true;
    }
    return false;
}

keel_status access_check(const access_rules *rules, keel_error *err) {
    slice item;
    const char *rest = rules->keys;
    if (rest && !next_key(&rest, &item))
        return FAIL(err, KEEL_ERROR_ARGUMENT, "give a key, or leave the setting out",
                    "the API key is empty");
    for (rest = rules->origins; next_item(&rest, &item);) {
        if (slice_is(item, "*")) continue;
        if (!memmem(item.data, item.size, "://", 3))
            return FAIL(err, KEEL_ERROR_ARGUMENT, "write it as in http://localhost:3000",
                        "'%.*s' is not an origin", SLICE_SHOWN(item));
        if (memchr(item.data, '*', item.size)) /* as in OLLAMA_ORIGINS */
            log_line(LOG_WARNING,
                     "the origin '%.*s' matches no page: write each in full, with no *",
                     SLICE_SHOWN(item));
    }
    return KEEL_OK;
}

/* Of "name:80", "[::1]:80" and the same without the port. */
static slice host_name(const char *host) {
    return host[0] == '[' ? (slice){host + 1, strcspn(host + 1, "]")}
                          : (slice){host, strcspn(host, ":")};
}

static bool is_loopback_name(slice name) {
    ip_address figures;
    if (name.size >= sizeof figures.text) return false;
    snprintf(figures.text, sizeof figures.text, "%.*s", (int)name.size, name.data);
    return same_name(name, slice_of("localhost")) || address_is_loopback(figures.text);
}

bool guard_host(const access_rules *rules, const char *own_name, exchange *x) {
    const char *host = http_header(x, "Host");
    if (!host) return true; /* browsers always send one */
    slice name = host_name(host);
    if (is_loopback_name(name) || same_name(name, slice_of(own_name)) ||
        is_listed(rules->hosts, name) || is_listed(rules->hosts, slice_of(host)))
        return true;
    refuse(x, 403, "its Host header is not in --allow-host",
           "call it localhost, or start it with --allow-host NAME",
           "this server is on loopback, and does not answer to the host '%.*s'", SLICE_SHOWN(name));
    return false;
}

static bool is_own_origin(const char *origin, const char *host) {
    const char *rest = strstr(origin, "://");
    return host && rest && strncmp(origin, "http", 4) == 0 && strcasecmp(rest + 3, host) == 0;
}

bool guard_origin(const access_rules *rules, exchange *x) {
    const char *origin = http_header(x, "Origin");
    http_add_header(x, "Vary", "Origin");
    if (!origin || is_own_origin(origin, http_header(x, "Host"))) return true;
    if (!is_listed(rules->origins, slice_of(origin))) {
        refuse(x, 403, "its Origin header is not in --allow-origin",
               "start it with --allow-origin ORIGIN", "pages from '%.200s' may not use this server",
               origin);
        return false;
    }
    http_add_header(x, "Access-Control-Allow-Origin", origin);
    if (strcmp(http_method(x), "OPTIONS") != 0) return true;
    const char *headers = http_header(x, "Access-Control-Request-Headers");
    if (headers) http_add_header(x, "Access-Control-Allow-Headers", headers);
    http_add_header(x, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    http_respond(x, 204, "text/plain", slice_of(""));
    return false;
}

/* Counts from 1, and gives zero for no key. The time taken does not show how much of a guess was
 * right. */
static uint32_t key_number(const char *keys, const char *guess) {
    if (!guess) return 0;
    size_t size = strlen(guess);
    uint32_t number = 0, found = 0;
    for (slice key; next_key(&keys, &key);) {
        size_t difference = size ^ key.size;
        for (size_t i = 0; i < size; i++)
            difference |= (uint8_t)(guess[i] ^ key.data[i % key.size]);
        number++;
        if (difference == 0) found = number;
    }
    return found;
}

slice key_of_client(const char *keys, uint32_t client) {
    for (slice key; next_key(&keys, &key);)
        if (--client == 0) return key;
    return slice_of("");
}

bool guard_key(const access_rules *rules, exchange *x) {
    const char *given = http_header(x, "Authorization");
    if (given && strncasecmp(given, "Bearer ", 7) == 0) given += 7;
    uint32_t client = key_number(rules->keys, given);
    if (!client) client = key_number(rules->keys, http_header(x, "X-Api-Key"));
    if (client || !rules->keys) {
        http_admit(x, client);
        return true;
    }
    http_add_header(x, "WWW-Authenticate", "Bearer");
    refuse(x, 401, NULL, "send the header 'Authorization: Bearer KEY'",
           "the API key is missing or wrong");
    return false;
}
