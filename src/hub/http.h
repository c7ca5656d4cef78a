/* GET requests to the Hub, with redirects, retries and resumption. */
#pragma once

#include "hub/settings.h"

typedef struct http_client http_client;

/* `settings` outlives the client. */
keel_status http_open(const hub_settings *settings, http_client **client, keel_error *err);
void http_close(http_client *client);

/* Fetches a page of JSON into `body`. `next`, if not NULL, gets the address of the following page,
 * or is left empty. A hurried request is tried once, for a few seconds. */
keel_status http_get_page(http_client *client, const char *url, bool hurried, strbuf *body,
                          strbuf *next, keel_error *err);

typedef struct {
    const char *name;
    uint64_t size;
    uint64_t held, end; /* the bytes from `held` up to, and without, `end` are wanted */
    /* Gets each of those once, in order, however many requests that takes. */
    keel_status (*append)(void *user, const void *data, size_t size, keel_error *err);
    void *user;
} http_file;

keel_status http_get_file(http_client *client, const char *url, http_file file, keel_error *err);

/* Appends `text` with all but `kept` and the unreserved characters percent-encoded. */
void http_append_encoded(strbuf *url, const char *text, const char *kept);
