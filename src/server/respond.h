/* JSON responses, events, and errors in OpenAI's form. Each function takes over its json_t, which
 * is NULL if it could not be made. */
#pragma once

#include "server/http.h"
#include "server/json_output.h"

void respond_json(exchange *x, unsigned status, json_t *value);

/* Appends one server-sent event. */
void append_event(strbuf *out, json_t *value);

/* The HTTP status for a failure to serve a request. */
unsigned status_for(const keel_error *err);

json_t *error_json(unsigned status, const keel_error *err);

/* The rest of these also log the refusal. The log must hold none of the request's text, so for a
 * cause that may quote it, give other words as `logged`; otherwise NULL. */
void respond_error(exchange *x, unsigned status, const keel_error *err, const char *logged);

/* Responds with an error whose cause is `format`. */
void refuse(exchange *x, unsigned status, const char *logged, const char *remedy,
            const char *format, ...) PRINTF_LIKE(5, 6);

/* For a prompt of `count` tokens, or of at least so many. */
void refuse_long_prompt(exchange *x, size_t count, bool is_exact, size_t context);
