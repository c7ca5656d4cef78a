/* The HTTP server. It listens before any model is loaded, and answers 503 until it is opened.
 * docs/reference/server.md describes the routes. */
#pragma once

#include "server/http/guard.h"
#include "server/music/studio.h"
#include "server/registry.h"

/* The strings are borrowed. */
typedef struct {
    const char *host;
    uint16_t port; /* zero for any that is free */
    access_rules access;
    unsigned idle_seconds;
    bool has_page;
    bool opens_on_studio; /* whose page is then at /, in place of the chat's */
    registry_options offer;
    studio_options music;
} server_options;

typedef struct server server;

keel_status server_start(const server_options *options, server **started, keel_error *err);

/* As in "http://127.0.0.1:8080". */
const char *server_url(const server *s);

/* For the caller's thread to tend. */
registry *server_models(const server *s);

void server_open(server *s);

/* Refuses new requests from now on, and those that wait for a model to load. */
void server_drain(server *s);

/* A job whose takes will be kept counts too. A second after server_drain, those whose body has yet
 * to arrive stop counting. */
size_t server_open_requests(const server *s);

/* Requests that are still generating get an error. NULL does nothing. */
void server_stop(server *s);
