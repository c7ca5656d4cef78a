#include "server/server.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/socket.h"
#include "server/music/submission.h"
#include "server/page.h"
#include "server/responses/store.h"
#include "server/routes.h"

/* How long a server that is shutting down waits for bodies that have yet to arrive. */
static const double UPLOAD_SECONDS = 1;

typedef enum { PHASE_LOADING, PHASE_SERVING, PHASE_DRAINING } phase;

struct server {
    server_options options;
    bool on_loopback;
    char url[96];
    http_server *http;
    _Atomic phase phase;
    double upload_deadline;
    site site;
};

static const char *method_of(const exchange *x) {
    return strcmp(http_method(x), "HEAD") == 0 ? "GET" : http_method(x);
}

static bool has_method(const exchange *x, const char *method) {
    return strcmp(method_of(x), method) == 0;
}

static void screen_route(const server *s, const route_row *row, exchange *x) {
    phase now = s->phase;
    if (!row) {
        refuse(x, 404, "there is no such route",
               "OpenAI's routes are under /v1, as in /v1/chat/completions",
               "there is no route %.200s", http_path(x));
    } else if (!row->handler) {
        refuse(x, 501, NULL, "see the server's reference for those that it has",
               "keel does not have the route %s", row->path);
    } else if ((row->traits & NEEDS_MUSIC) && !s->site.studio) {
        refuse(x, 501, NULL, "start it with --music DIR", "this server makes no music");
    } else if (!has_method(x, row->method)) {
        http_add_header(x, "Allow", row->method);
        refuse(x, 405, NULL, "use that method", "%s takes %s", row->path, row->method);
    } else if (now != PHASE_SERVING) {
        refuse(x, 503, NULL, "try again later", "%s",
               now == PHASE_LOADING ? "the model is loading" : "the server is shutting down");
    } else if (row->traits & TAKES_UPLOADS) {
        submission_begin(s->site.studio, x);
    }
}

static const char *page_path(const server *s, const char *path) {
    bool is_root = strcmp(path, "/") == 0;
    if (is_root ? s->options.opens_on_studio : s->site.studio && strcmp(path, "/studio") == 0)
        return "/studio.html";
    return is_root ? "/index.html" : path;
}

static bool respond_with_page(const server *s, exchange *x) {
    page_file file;
    if (!s->options.has_page || !has_method(x, "GET") ||
        !page_find(page_path(s, http_path(x)), &file))
        return false;
    http_add_header(x, "Content-Security-Policy", PAGE_SECURITY_POLICY);
    http_add_header(x, "Cache-Control", "no-cache");
    http_respond(x, 200, file.content_type, file.body);
    return true;
}

static void screen(void *self, exchange *x) {
    const server *s = self;
    const access_rules *access = &s->options.access;
    http_set_error_form(x, route_error_form(http_path(x)));
    if (s->on_loopback && !guard_host(access, s->options.host, x)) return;
    if (!guard_origin(access, x) || respond_with_page(s, x)) return;
    const char *operand;
    const route_row *row = route_find(method_of(x), http_path(x), &operand);
    if ((row && (row->traits & NEEDS_NO_KEY)) || guard_key(access, x)) screen_route(s, row, x);
}

static void refuse_large_body(void *self, exchange *x) {
    (void)self;
    refuse(x, 413, NULL, "send less", "the body is past the limit of %zu MiB",
           http_body_limit(x) >> 20);
}

static keel_status read_body(call *c, keel_error *err) {
    keel_status status = fields_open(&c->fields, http_body(c->x), NULL, err);
    if (status == KEEL_ERROR_FORMAT) c->cause_for_log = "the body is not a JSON object";
    return status;
}

static keel_status run_route(call *c, const route_row *row, keel_error *err) {
    if (has_method(c->x, "POST") && !(row->traits & READS_OWN_BODY)) TRY(read_body(c, err));
    if (row->traits & USES_MODEL) TRY(call_use_model(c, err));
    if (row->traits & USES_ANY_MODEL) TRY(call_use_any_model(c, err));
    return row->handler(c, err);
}

static const char *cause_for_log(const call *c, const keel_error *err) {
    /* The error for a bad field gives only keel's own name for it. */
    if (!c->cause_for_log || strcmp(err->cause, c->fields.fault.cause) == 0) return NULL;
    return err->status == KEEL_ERROR_MEMORY ? "out of memory" : c->cause_for_log;
}

static void answer(void *self, exchange *x) {
    const server *s = self;
    call c = {.site = &s->site, .x = x, .arrival_time = clock_seconds()};
    keel_error err;
    const route_row *row = route_find(method_of(x), http_path(x), &c.operand);
    keel_status status = run_route(&c, row, &err);
    if (http_status(x) == 200 && !(row->traits & IGNORES_FIELDS))
        warn_of_unknown_field(&c.fields);
    else if (!http_status(x) && c.bound.reached)
        refuse_long_prompt(x, c.bound.reached, false, c.bound.context);
    else if (!http_status(x) && status != KEEL_OK)
        respond_error(x, status_for(&err), &err, cause_for_log(&c, &err));
    call_close(&c);
}

static keel_status listen_for_requests(server *s, keel_error *err) {
    server_options *options = &s->options;
    ip_address address;
    int listener;
    TRY(access_check(&options->access, err));
    TRY(address_resolve(options->host, &address, err));
    s->on_loopback = address_is_loopback(address.text);
    if (!s->on_loopback && !options->access.keys)
        log_line(LOG_WARNING,
                 "with --host %s and no --api-key, anyone who can reach this machine can use the "
                 "server",
                 options->host);
    TRY(socket_listen(&address, &options->port, &listener, err));
    bool is_six = strchr(address.text, ':');
    snprintf(s->url, sizeof s->url, "http://%s%s%s:%u", is_six ? "[" : "", address.text,
             is_six ? "]" : "", options->port);
    return http_start(listener, options->idle_seconds,
                      (http_handlers){screen, refuse_large_body, answer, s}, &s->http, err);
}

keel_status server_start(const server_options *options, server **started, keel_error *err) {
    server *s = NEW(server);
    if (!s) return FAIL_MEMORY(err, "the server");
    s->options = *options;
    s->upload_deadline = INFINITY;
    s->site = (site){.offer = &s->options.offer, .has_page = options->has_page};
    keel_status status = registry_create(s->site.offer, &s->site.models, err);
    if (status == KEEL_OK) status = store_create(&s->site.responses, err);
    if (status == KEEL_OK && options->music.order.folder)
        status = studio_open(&options->music, options->access.keys, s->site.models, &s->site.studio,
                             err);
    if (status == KEEL_OK) status = listen_for_requests(s, err);
    if (status == KEEL_OK)
        *started = s;
    else
        server_stop(s);
    return status;
}

const char *server_url(const server *s) {
    return s->url;
}

registry *server_models(const server *s) {
    return s->site.models;
}

void server_open(server *s) {
    s->phase = PHASE_SERVING;
}

static void close_models(server *s, bool halts) {
    keel_error reason;
    error_set(&reason, KEEL_ERROR_CANCELLED, "try again later", "the server is shutting down");
    registry_close(s->site.models, &reason, halts);
}

void server_drain(server *s) {
    s->phase = PHASE_DRAINING;
    s->upload_deadline = clock_seconds() + UPLOAD_SECONDS;
    close_models(s, false);
    if (s->site.studio) jobs_drain(s->site.studio->jobs);
}

static size_t open_exchanges(const server *s) {
    return http_open_exchanges(s->http, clock_seconds() < s->upload_deadline);
}

size_t server_open_requests(const server *s) {
    return open_exchanges(s) + (s->site.studio && jobs_are_running(s->site.studio->jobs));
}

static void cut_off_requests(server *s) {
    close_models(s, true);
    /* A moment for that to reach the clients. */
    for (int i = 0; i < 200 && open_exchanges(s); i++) clock_sleep(0.01);
}

void server_stop(server *s) {
    if (!s) return;
    if (s->phase != PHASE_LOADING) cut_off_requests(s);
    http_stop(s->http);
    studio_close(s->site.studio);
    registry_free(s->site.models);
    store_free(s->site.responses);
    mem_free(s);
}
