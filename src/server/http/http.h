/* HTTP over libmicrohttpd. Each connection has a thread, in which its handlers may block. */
#pragma once

#include "base/error.h"
#include "base/strbuf.h"
#include "os/file.h"
#include "os/socket.h"

enum { HTTP_MAX_BODY = 16 << 20, HTTP_MAX_FORM = 256 << 20 };

/* One request, and its response. */
typedef struct exchange exchange;

const char *http_method(const exchange *x);
const char *http_path(const exchange *x);
const char *http_header(const exchange *x, const char *name); /* NULL if absent */
const char *http_query(const exchange *x, const char *name);  /* likewise */
slice http_body(const exchange *x);
int http_socket(const exchange *x);
wakeup http_wakeup(const exchange *x);   /* for a handler to wait on */
unsigned http_status(const exchange *x); /* of the response; zero until there is one */

/* Marks a request that has a key, or needs none. Only such a one keeps its connection when the
 * server is full, and is waited for. `client` tells the keys apart. */
void http_admit(exchange *x, uint32_t client);
uint32_t http_caller(const exchange *x);

/* The next bytes of a part of a multipart/form-data body. */
typedef struct {
    const char *name, *file_name; /* the latter may be NULL */
    uint64_t offset;              /* in the part */
    slice data;
} form_piece;

typedef void form_sink(void *user, const form_piece *piece);

/* Before the body is read. If that is a form, it may have HTTP_MAX_FORM bytes, and goes to `sink`
 * and not to http_body. */
keel_status http_accept_form(exchange *x, form_sink *sink, void *user, keel_error *err);
void *http_form_user(const exchange *x);
bool http_has_form(const exchange *x);

/* Once the body is in. It fails for a form that was not well formed. */
keel_status http_end_form(exchange *x, keel_error *err);

size_t http_body_limit(const exchange *x);

/* Each dialect writes errors in its own way: see respond.h. */
typedef struct refusal refusal;
typedef struct json_t *error_form(const refusal *r);
void http_set_error_form(exchange *x, error_form *form);
error_form *http_error_form(const exchange *x);

/* Logs the route, with a cause that holds none of the request's text. */
void http_log_refusal(const exchange *x, unsigned status, const char *cause);

/* Adds a header to the response that follows. The strings are borrowed until then. */
void http_add_header(exchange *x, const char *name, const char *value);

/* Copies the body. An exchange that is given no response is closed. */
void http_respond(exchange *x, unsigned status, const char *type, slice body);

/* The same with no copy: it takes over the body's memory, and leaves it empty. */
void http_respond_with_buffer(exchange *x, unsigned status, const char *type, strbuf *body);

/* The same with a status of 200, for a file. It takes over the map. */
void http_respond_with_map(exchange *x, const char *type, file_map body);

typedef enum { STREAM_MORE, STREAM_END, STREAM_BROKEN } stream_state;

/* Appends the next part of a body, and may wait for it. */
typedef stream_state stream_source(void *user, strbuf *part);

void http_respond_with_stream(exchange *x, const char *type, stream_source *source, void *user);

/* Has `release` called once the response is sent or given up. Of two, the later is called first. */
void http_on_close(exchange *x, void (*release)(void *user), void *user);

typedef void http_handler(void *user, exchange *x);

typedef struct {
    http_handler *screen;    /* before the body is read; if it responds, the body is discarded */
    http_handler *too_large; /* in place of `answer`, for a body past its limit */
    http_handler *answer;
    void *user;
} http_handlers;

typedef struct http_server http_server;

/* It takes over the listener, even if it fails. A connection on which the client neither sends nor
 * reads for `idle_seconds` is closed. */
keel_status http_start(int listener, unsigned idle_seconds, http_handlers handlers,
                       http_server **started, keel_error *err);

/* Admitted requests that are under way, with or without those whose body has yet to come. */
size_t http_open_exchanges(const http_server *server, bool with_uploads);

/* Closes every connection, and waits for their threads. NULL does nothing. */
void http_stop(http_server *server);
