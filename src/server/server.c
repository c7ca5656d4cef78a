#include "server/server.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "base/alloc.h"
#include "os/clock.h"
#include "os/socket.h"
#include "server/page.h"
#include "server/respond.h"
#include "server/service.h"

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
    generator generator;
    service service; /* for other threads to read only once the phase has been PHASE_SERVING */
};

typedef struct {
    const char *path, *method;
    route *handler; /* NULL for a route of llama-server's that keel lacks */
} route_row;

static const route_row routes[] = {
    {"/chat/completions", "POST", route_chat},
    {"/v1/chat/completions", "POST", route_chat},
    {"/v1/completions", "POST", route_text_completion},
    {"/completion", "POST", route_completion},
    {"/completions", "POST", route_completion},
    {"/infill", "POST", route_infill},
    {"/tokenize", "POST", route_tokenize},
    {"/detokenize", "POST", route_detokenize},
    {"/apply-template", "POST", route_apply_template},
    {"/health", "GET", route_health},
    {"/v1/health", "GET", route_health},
    {"/models", "GET", route_models},
    {"/v1/models", "GET", route_models},
    {"/props", "GET", route_props},
    {"/metrics", "GET", route_metrics},
    {.path = "/embedding"},
    {.path = "/embeddings"},
    {.path = "/v1/embeddings"},
    {.path = "/rerank"},
    {.path = "/v1/rerank"},
    {.path = "/v1/responses"},
    {.path = "/v1/messages"},
    {.path = "/slots"},
    {.path = "/lora-adapters"},
};

static const route_row *find_route(const exchange *x) {
    slice path = slice_of(http_path(x));
    if (slice_ends_with(path, slice_of("/"))) path.size--;
    for (size_t i = 0; i < COUNT_OF(routes); i++)
        if (slice_is(path, routes[i].path)) return &routes[i];
    return NULL;
}

static bool has_method(const exchange *x, const char *method) {
    const char *used = http_method(x);
    return strcmp(strcmp(used, "HEAD") == 0 ? "GET" : used, method) == 0;
}

static void screen_route(const server *s, const route_row *row, exchange *x) {
    phase now = s->phase;
    if (!row) {
        refuse(x, 404, "there is no such route",
               "OpenAI's routes are under /v1, as in /v1/chat/completions",
               "there is no route %.200s", http_path(x));
    } else if (!row->handler) {
        refuse(x, 501, NULL, "it generates text, through /v1/chat/completions and its kin",
               "keel does not have the route %s", row->path);
    } else if (!has_method(x, row->method)) {
        http_add_header(x, "Allow", row->method);
        refuse(x, 405, NULL, "use that method", "%s takes %s", row->path, row->method);
    } else if (now != PHASE_SERVING) {
        refuse(x, 503, NULL, "try again later", "%s",
               now == PHASE_LOADING ? "the model is loading" : "the server is shutting down");
    }
}

static bool respond_with_page(const server *s, exchange *x) {
    page_file file;
    if (!s->options.has_page || !has_method(x, "GET") || !page_find(http_path(x), &file))
        return false;
    http_add_header(x, "Content-Security-Policy", PAGE_SECURITY_POLICY);
    http_add_header(x, "Cache-Control", "no-cache");
    http_respond(x, 200, file.content_type, file.body);
    return true;
}

static void screen(void *self, exchange *x) {
    const server *s = self;
    const access_rules *access = &s->options.access;
    if (s->on_loopback && !guard_host(access, s->options.host, x)) return;
    if (!guard_origin(access, x) || respond_with_page(s, x)) return;
    const route_row *row = find_route(x);
    if ((row && row->handler == route_health) || guard_key(access, x)) screen_route(s, row, x);
}

static void refuse_large_body(void *self, exchange *x) {
    (void)self;
    refuse(x, 413, NULL, "send less", "the body is past the limit of %d MiB", HTTP_MAX_BODY >> 20);
}

static keel_status read_body(call *c, keel_error *err) {
    keel_status status = fields_open(&c->fields, http_body(c->x), c->service->served.defaults, err);
    if (status == KEEL_ERROR_FORMAT) c->cause_for_log = "the body is not a JSON object";
    return status;
}

static keel_status run_route(call *c, route *handler, keel_error *err) {
    if (has_method(c->x, "POST")) TRY(read_body(c, err));
    if (handler == route_chat || handler == route_apply_template)
        c->cause_for_log = "the messages cannot be made into a prompt";
    return handler(c, err);
}

static const char *cause_for_log(const call *c, const keel_error *err) {
    /* The error for a bad field gives only keel's own name for it. */
    if (!c->cause_for_log || strcmp(err->cause, c->fields.fault.cause) == 0) return NULL;
    return err->status == KEEL_ERROR_MEMORY ? "out of memory" : c->cause_for_log;
}

static void answer(void *self, exchange *x) {
    const server *s = self;
    call c = {.service = &s->service,
              .x = x,
              .bound.context = engine_describe(s->service.served.engine)->context};
    keel_error err;
    route *handler = find_route(x)->handler;
    keel_status status = run_route(&c, handler, &err);
    if (c.bound.reached)
        refuse_long_prompt(x, c.bound.reached, false, c.bound.context);
    else if (status != KEEL_OK)
        respond_error(x, status_for(&err), &err, cause_for_log(&c, &err));
    else if (http_status(x) == 200 && handler != route_apply_template)
        warn_of_unknown_field(&c.fields);
    fields_close(&c.fields);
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
    keel_status status = listen_for_requests(s, err);
    if (status == KEEL_OK)
        *started = s;
    else
        mem_free(s);
    return status;
}

const char *server_url(const server *s) {
    return s->url;
}

keel_status server_serve(server *s, const served_model *served, keel_error *err) {
    service *v = &s->service;
    *v = (service){.served = *served, .start_time = time(NULL), .has_page = s->options.has_page};
    TRY(infill_find_tokens(served->file, served->vocab, &v->infill, err));
    s->generator.vocab = served->vocab;
    v->generator = &s->generator;
    TRY(generator_share(v->generator, served->chat, err));
    TRY(worker_start(served->engine, served->queue_limit, &v->worker, err));
    s->phase = PHASE_SERVING;
    return KEEL_OK;
}

void server_drain(server *s) {
    s->phase = PHASE_DRAINING;
    s->upload_deadline = clock_seconds() + UPLOAD_SECONDS;
}

size_t server_open_requests(const server *s) {
    return http_open_exchanges(s->http, clock_seconds() < s->upload_deadline);
}

static void cut_off_requests(server *s) {
    keel_error reason;
    error_set(&reason, KEEL_ERROR_CANCELLED, "try again later", "the server is shutting down");
    worker_halt(s->service.worker, &reason);
    /* A moment for that to reach the clients. */
    for (int i = 0; i < 200 && server_open_requests(s); i++) clock_sleep(0.01);
}

void server_stop(server *s) {
    if (!s) return;
    service *v = &s->service;
    if (v->worker) cut_off_requests(s);
    http_stop(s->http);
    worker_stop(v->worker);
    generator_close(&s->generator);
    mem_free(s);
}
