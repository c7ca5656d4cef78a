/* What a route works with: one request, and the model that it names. */
#pragma once

#include "server/http/respond.h"
#include "server/registry.h"
#include "server/unsupported.h"

/* What all requests share. */
typedef struct {
    const registry_options *offer;
    registry *models;
    struct response_store *responses;
    struct studio *studio; /* NULL without music */
    bool has_page;
} site;

typedef struct {
    const site *site;
    exchange *x;
    const char *operand; /* the end of the path, for a route that has a * there */
    fields fields;       /* of a POST request */
    json_t *kept;
    double arrival_time;
    /* Set while an error may quote the request: the log gets these words in place of its cause. */
    const char *cause_for_log;

    /* The model, as far as the functions below have got. */
    stored_list list;
    const stored_model *listed;
    service *service;
    prompt_bound bound;
    bool is_peeking;
} call;

/* A route responds, or fails. If it does both, the response stands. */
typedef keel_status route(call *c, keel_error *err);

void call_close(call *c);

/* Takes over `value` until the route returns, and gives it back. NULL if out of memory. */
json_t *call_keep(call *c, json_t *value);

/* From the operand, the field "model" or the query. `data` is NULL if there is none. */
slice call_model_name(call *c);

/* Sets `list`. */
keel_status call_list_models(call *c, keel_error *err);

/* Sets `listed` too. A server of one model takes any name. */
keel_status call_find_model(call *c, slice name, keel_error *err);

/* By the query's autoload, or else the server's. */
bool call_may_load(const call *c);

/* Sets `service` and `bound`, and holds the model until the response is sent. */
keel_status call_use_any_model(call *c, keel_error *err);

/* The same, but the model must write text. */
keel_status call_use_model(call *c, keel_error *err);

/* As call_use_any_model, but it loads the model even under --no-models-autoload. */
keel_status call_load_model(call *c, keel_error *err);

/* Sets `service` to that of `listed`, which may have no engine, until the route returns. */
keel_status call_inspect_model(call *c, keel_error *err);
