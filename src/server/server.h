/* The HTTP server. It listens before the model is loaded, and answers 503 until it is given one.
 * docs/guides/server.md describes the routes. */
#pragma once

#include "runtime/engine.h"
#include "server/guard.h"
#include "text/chat.h"

/* The strings are borrowed. */
typedef struct {
    const char *host;
    uint16_t port; /* zero for any that is free */
    access_rules access;
    unsigned idle_seconds;
    bool has_page;
} server_options;

typedef struct server server;

keel_status server_start(const server_options *options, server **started, keel_error *err);

/* As in "http://127.0.0.1:8080". */
const char *server_url(const server *s);

/* All of it is borrowed until the server stops. */
typedef struct {
    const char *name, *devices; /* for people to read */
    const gguf_file *file;
    uint64_t weights, weight_bytes;
    const model *model;
    const tokenizer *vocab;
    engine *engine;
    const chat_template *chat; /* or NULL */
    slice chat_source;
    const json_t *defaults;  /* an object of the request fields that the command line sets */
    const json_t *variables; /* for the template */
    size_t queue_limit;
    bool show_control; /* tokens, in answers */
    bool prefill;      /* a last message from the assistant is the start of the answer */
    bool suffix_first; /* in the prompt for /infill */
} served_model;

keel_status server_serve(server *s, const served_model *served, keel_error *err);

/* Refuses new requests from now on. */
void server_drain(server *s);

/* A second after server_drain, those whose body has yet to arrive stop counting. */
size_t server_open_requests(const server *s);

/* Requests that are still generating get an error. NULL does nothing. */
void server_stop(server *s);
