/* What the routes work with, and the routes. */
#pragma once

#include "generate/plan.h"
#include "server/infill.h"
#include "server/server.h"
#include "server/unsupported.h"
#include "server/worker.h"

/* It does not change while the server runs. */
typedef struct {
    served_model served;
    worker *worker;
    generator *generator; /* shared, so it does not change either */
    infill_tokens infill;
    int64_t start_time; /* in seconds since 1970 */
    bool has_page;
} service;

typedef struct {
    const service *service;
    exchange *x;
    fields fields; /* of a POST request */
    prompt_bound bound;
    /* Set while an error may quote the request: the log gets these words in place of its cause. */
    const char *cause_for_log;
} call;

/* A route either responds, or fails. */
typedef keel_status route(call *c, keel_error *err);

route route_chat, route_text_completion, route_completion, route_infill;
route route_tokenize, route_detokenize, route_apply_template;
route route_health, route_models, route_props, route_metrics;
