#include "server/http/http.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/log.h"
#include "server/http/connections.h"

enum {
    MAX_HEADERS = 12,
    STACK_SIZE = 4 << 20, /* templates and grammars recurse */
    /* Many clients read no response until they have sent the whole body, so a refused body is read
     * to its end if it is past its limit by no more than this. */
    MAX_EXCESS = 3 * HTTP_MAX_BODY,
    FORM_BUFFER = 64 << 10,
};

struct http_server {
    struct MHD_Daemon *daemon;
    connection_table *connections;
    http_handlers handlers;
    unsigned idle_seconds;
    atomic_size_t admitted, answering;
};

struct exchange {
    http_server *server;
    struct MHD_Connection *connection;
    connection *place;
    const char *method, *path;
    bool is_admitted, is_answering;
    uint32_t client;
    error_form *form;
    strbuf body;
    size_t received;

    struct MHD_PostProcessor *parser; /* of a form, until it ends */
    form_sink *sink;
    void *sink_user;
    bool has_form, is_malformed;

    struct {
        const char *name, *value;
    } headers[MAX_HEADERS];
    size_t header_count;
    unsigned status;               /* zero until there is a response */
    struct MHD_Response *response; /* until it is queued */
    file_map sent_file;

    stream_source *source;
    void *source_user;
    stream_state state;
    strbuf part;
    size_t part_sent;

    struct {
        void (*release)(void *user);
        void *user;
    } held[2];
    size_t held_count;
};

const char *http_method(const exchange *x) {
    return x->method;
}

const char *http_path(const exchange *x) {
    return x->path;
}

const char *http_header(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

const char *http_query(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(x->connection, MHD_GET_ARGUMENT_KIND, name);
}

slice http_body(const exchange *x) {
    return strbuf_slice(&x->body);
}

static int socket_of(struct MHD_Connection *link) {
    return MHD_get_connection_info(link, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

int http_socket(const exchange *x) {
    return socket_of(x->connection);
}

wakeup http_wakeup(const exchange *x) {
    return connection_wakeup(x->place);
}

unsigned http_status(const exchange *x) {
    return x->status;
}

void http_admit(exchange *x, uint32_t client) {
    x->is_admitted = true;
    x->client = client;
    x->server->admitted++;
    connection_renew(x->place, false);
}

uint32_t http_caller(const exchange *x) {
    return x->client;
}

static enum MHD_Result on_form_piece(void *self, enum MHD_ValueKind kind, const char *name,
                                     const char *file_name, const char *type, const char *encoding,
                                     const char *data, uint64_t offset, size_t size) {
    (void)kind, (void)type, (void)encoding;
    exchange *x = self;
    if (!name) return MHD_NO;
    x->sink(x->sink_user, &(form_piece){name, file_name, offset, {data, size}});
    return MHD_YES;
}

keel_status http_accept_form(exchange *x, form_sink *sink, void *user, keel_error *err) {
    const char *type = http_header(x, "Content-Type"), *form = "multipart/form-data";
    x->sink = sink;
    x->sink_user = user;
    x->has_form = type && strncasecmp(type, form, strlen(form)) == 0;
    if (x->has_form)
        x->parser = MHD_create_post_processor(x->connection, FORM_BUFFER, on_form_piece, x);
    if (x->parser || !x->has_form) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "let the client write that header",
                "the form's Content-Type gives no boundary");
}

void *http_form_user(const exchange *x) {
    return x->sink_user;
}

bool http_has_form(const exchange *x) {
    return x->has_form;
}

keel_status http_end_form(exchange *x, keel_error *err) {
    if (x->parser) x->is_malformed |= MHD_destroy_post_processor(x->parser) != MHD_YES;
    x->parser = NULL;
    if (!x->is_malformed) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_FORMAT, "send it as `curl -F` does",
                "the body is not a whole multipart form");
}

size_t http_body_limit(const exchange *x) {
    return x->has_form ? HTTP_MAX_FORM : HTTP_MAX_BODY;
}

void http_set_error_form(exchange *x, error_form *form) {
    x->form = form;
}

error_form *http_error_form(const exchange *x) {
    return x->form;
}

void http_log_refusal(const exchange *x, unsigned status, const char *cause) {
    log_line(LOG_INFO, "refused %.16s %.100s with %u: %s", x->method, x->path, status, cause);
}

void http_add_header(exchange *x, const char *name, const char *value) {
    if (x->header_count == MAX_HEADERS) return;
    x->headers[x->header_count].name = name;
    x->headers[x->header_count++].value = value;
}

void http_on_close(exchange *x, void (*release)(void *user), void *user) {
    x->held[x->held_count].release = release;
    x->held[x->held_count++].user = user;
}

static void set_response(exchange *x, unsigned status, const char *type,
                         struct MHD_Response *response) {
    x->status = status;
    x->response = response;
    if (!response) return;
    bool is_whole =
        MHD_add_response_header(response, "Content-Type", type) == MHD_YES &&
        MHD_add_response_header(response, "X-Content-Type-Options", "nosniff") == MHD_YES;
    /* Some values are the client's own, and one that is not valid is left out. */
    for (size_t i = 0; is_whole && i < x->header_count; i++) {
        errno = 0;
        is_whole =
            MHD_add_response_header(response, x->headers[i].name, x->headers[i].value) == MHD_YES ||
            errno != ENOMEM;
    }
    if (is_whole) return;
    MHD_destroy_response(response);
    x->response = NULL;
}

void http_respond(exchange *x, unsigned status, const char *type, slice body) {
    set_response(
        x, status, type,
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
}

void http_respond_with_buffer(exchange *x, unsigned status, const char *type, strbuf *body) {
    struct MHD_Response *response =
        MHD_create_response_from_buffer_with_free_callback(body->size, body->data, mem_free);
    if (!response) strbuf_free(body);
    *body = (strbuf){0};
    set_response(x, status, type, response);
}

void http_respond_with_map(exchange *x, const char *type, file_map body) {
    x->sent_file = body;
    set_response(
        x, MHD_HTTP_OK, type,
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_PERSISTENT));
}

/* The time that a client spends waiting for the server is not idle time. Setting a timeout where
 * there was none starts the clock afresh. */
static void restart_idle_clock(const exchange *x) {
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0u);
    MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT,
                              x->server->idle_seconds);
}

static ssize_t read_stream(void *user, uint64_t position, char *buffer, size_t room) {
    (void)position;
    exchange *x = user;
    while (x->part_sent == x->part.size) {
        if (x->state == STREAM_END) return MHD_CONTENT_READER_END_OF_STREAM;
        strbuf_truncate(&x->part, x->part_sent = 0);
        x->state = x->source(x->source_user, &x->part);
        if (x->state == STREAM_BROKEN || x->part.failed) return MHD_CONTENT_READER_END_WITH_ERROR;
        restart_idle_clock(x);
    }
    size_t size = MIN(room, x->part.size - x->part_sent);
    memcpy(buffer, x->part.data + x->part_sent, size);
    x->part_sent += size;
    return (ssize_t)size;
}

void http_respond_with_stream(exchange *x, const char *type, stream_source *source, void *user) {
    x->source = source;
    x->source_user = user;
    http_add_header(x, "Cache-Control", "no-cache");
    http_add_header(x, "X-Accel-Buffering", "no"); /* for nginx in front */
    set_response(
        x, MHD_HTTP_OK, type,
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 16 * KIB, read_stream, x, NULL));
}

static enum MHD_Result send_response(exchange *x) {
    if (!x->response) return MHD_NO;
    restart_idle_clock(x);
    enum MHD_Result result = MHD_queue_response(x->connection, x->status, x->response);
    MHD_destroy_response(x->response);
    x->response = NULL;
    return result;
}

static enum MHD_Result take_headers(exchange *x) {
    const http_handlers *handlers = &x->server->handlers;
    const char *length = http_header(x, "Content-Length");
    unsigned long long size = length ? strtoull(length, NULL, 10) : 0;
    handlers->screen(handlers->user, x);
    if (!x->status && size > http_body_limit(x)) handlers->too_large(handlers->user, x);
    bool refused_early =
        x->status && (size > http_body_limit(x) + MAX_EXCESS || http_header(x, "Expect"));
    return refused_early ? send_response(x) : MHD_YES;
}

static enum MHD_Result take_body(exchange *x, const char *data, size_t size) {
    const http_handlers *handlers = &x->server->handlers;
    x->received += size;
    if (!x->status && x->received > http_body_limit(x)) handlers->too_large(handlers->user, x);
    if (!x->status && !x->has_form) strbuf_append(&x->body, data, size);
    if (!x->status && x->parser && !x->is_malformed)
        x->is_malformed = MHD_post_process(x->parser, data, size) != MHD_YES;
    if (!x->status && x->is_admitted) connection_renew(x->place, false);
    if (x->body.failed) http_log_refusal(x, 500, "out of memory for the body");
    return x->body.failed || x->received > http_body_limit(x) + MAX_EXCESS ? MHD_NO : MHD_YES;
}

static enum MHD_Result take_end(exchange *x) {
    const http_handlers *handlers = &x->server->handlers;
    if (x->is_admitted) {
        x->is_answering = true;
        x->server->answering++;
        connection_renew(x->place, true);
    }
    if (!x->status) handlers->answer(handlers->user, x);
    strbuf_free(&x->body);
    if (x->status < 400) log_line(LOG_DEBUG, "%.16s %.200s: %u", x->method, x->path, x->status);
    return send_response(x);
}

/* Called with the headers, then with each piece of the body, then with nothing. */
static enum MHD_Result on_request(void *user, struct MHD_Connection *link, const char *path,
                                  const char *method, const char *version, const char *data,
                                  size_t *size, void **state) {
    (void)version;
    exchange *x = *state;
    if (!x) {
        if (!(x = *state = NEW(exchange))) return MHD_NO;
        *x = (exchange){.server = user, .connection = link, .method = method, .path = path};
        x->place =
            MHD_get_connection_info(link, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
        return take_headers(x);
    }
    if (!*size) return take_end(x);
    size_t taken = *size;
    *size = 0;
    return take_body(x, data, taken);
}

static void on_completed(void *user, struct MHD_Connection *link, void **state,
                         enum MHD_RequestTerminationCode why) {
    (void)link, (void)why;
    http_server *server = user;
    exchange *x = *state;
    if (!x) return;
    if (x->parser) MHD_destroy_post_processor(x->parser);
    file_map_close(&x->sent_file);
    for (size_t i = x->held_count; i-- > 0;) x->held[i].release(x->held[i].user);
    if (x->response) MHD_destroy_response(x->response);
    strbuf_free(&x->body);
    strbuf_free(&x->part);
    if (x->is_answering) connection_renew(x->place, false);
    server->answering -= x->is_answering;
    server->admitted -= x->is_admitted;
    mem_free(x);
    *state = NULL;
}

static void on_connection(void *user, struct MHD_Connection *link, void **place,
                          enum MHD_ConnectionNotificationCode what) {
    const http_server *server = user;
    if (what == MHD_CONNECTION_NOTIFY_STARTED)
        *place = connection_opened(server->connections, socket_of(link));
    else
        connection_closing(*place);
}

/* libmicrohttpd refuses malformed HTTP by itself, and only its log tells of that. */
static void on_library_log(void *user, const char *format, va_list values) {
    (void)user;
    slice start = slice_of("Error processing request (HTTP response code is %u");
    if (!slice_starts_with(slice_of(format), start)) return;
    unsigned status = va_arg(values, unsigned);
    log_line(LOG_INFO, "refused a request with %u: it is not HTTP that the server can read (%s)",
             status, MHD_get_reason_phrase_for(status));
}

static bool take_socket(void *self, int socket) {
    const http_server *server = self;
    struct sockaddr unused = {0};
    return MHD_add_connection(server->daemon, socket, &unused, sizeof unused) == MHD_YES;
}

/* It is given no listener: its own loop would spin when descriptors run out, and cannot make room.
 */
static keel_status start_daemon(http_server *server, keel_error *err) {
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_EXTERNAL_LOGGER, (intptr_t)on_library_log, NULL},
        {MHD_OPTION_THREAD_STACK_SIZE, STACK_SIZE, NULL},
        /* It counts a connection for a moment after that has given up its place. */
        {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)2 * MAX_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, server->idle_seconds, NULL},
        {MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection, server},
        {MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed, server},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned mode = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC |
                    MHD_USE_NO_LISTEN_SOCKET | MHD_USE_ERROR_LOG;
    server->daemon = MHD_start_daemon(mode, 0, NULL, NULL, on_request, server, MHD_OPTION_ARRAY,
                                      options, MHD_OPTION_END);
    if (server->daemon) return KEEL_OK;
    return FAIL(err, KEEL_ERROR_NETWORK, "raise the limits on open files and processes (ulimit)",
                "libmicrohttpd cannot start");
}

keel_status http_start(int listener, unsigned idle_seconds, http_handlers handlers,
                       http_server **started, keel_error *err) {
    http_server *server = NEW(http_server);
    if (server) *server = (http_server){.handlers = handlers, .idle_seconds = idle_seconds};
    keel_status status = server ? start_daemon(server, err) : FAIL_MEMORY(err, "the server");
    if (status == KEEL_OK)
        status = connections_start(listener, take_socket, server, &server->connections, err);
    else
        socket_close(listener);
    if (status == KEEL_OK)
        *started = server;
    else
        http_stop(server);
    return status;
}

size_t http_open_exchanges(const http_server *server, bool with_uploads) {
    return with_uploads ? server->admitted : server->answering;
}

void http_stop(http_server *server) {
    if (!server) return;
    connections_stop_accepting(server->connections);
    if (server->daemon) MHD_stop_daemon(server->daemon);
    connections_free(server->connections);
    mem_free(server);
}
