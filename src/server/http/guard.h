/* Who may use the server: the Host header, other origins' pages, and API keys. */
#pragma once

#include "server/http/http.h"

/* Each list may be NULL. Line ends part the keys, and commas or line ends the other items. */
typedef struct {
    const char *keys;    /* with none, no key is needed */
    const char *origins; /* whose pages may call, as in "https://example.org"; "*" for all */
    const char *hosts;   /* names for a server on loopback, beside its own; "*" for all */
} access_rules;

/* Refuses lists that would not do what they seem to. */
keel_status access_check(const access_rules *rules, keel_error *err);

/* Each of these returns false if it has responded. */

/* A page can point a name of its own at loopback, and would then count as the server's own origin.
 * `own_name` is the one that the server was started with. */
bool guard_host(const access_rules *rules, const char *own_name, exchange *x);

/* It also answers a browser's preflight request. */
bool guard_origin(const access_rules *rules, exchange *x);

/* It admits the request, as a client that has a number for each key. */
bool guard_key(const access_rules *rules, exchange *x);

/* The key that has that number; empty if none has. */
slice key_of_client(const char *keys, uint32_t client);
