/* JSON responses, events and errors. Each function takes over its json_t, which
 * is NULL if it could not be made. */
#pragma once

#include "server/http/http.h"
#include "server/http/json_output.h"

void respond_json(exchange *x, unsigned status, json_t *value);

#define EVENT_STREAM "text/event-stream"

/* These append one server-sent event. The second is named after the value's field "type". */
void append_event(strbuf *out, json_t *value);
void append_typed_event(strbuf *out, json_t *value);

void append_json_line(strbuf *out, json_t *value);

/* The HTTP status for a failure to serve a request. */
unsigned status_for(const keel_error *err);

struct refusal {
    unsigned status;
    slice message;                 /* the cause, then the remedy */
    size_t prompt_tokens, context; /* if the prompt is too long; otherwise zero */
};

error_form openai_error;
const char *error_type(unsigned status); /* OpenAI's name for it */

/* In the exchange's form. */
json_t *error_json(const exchange *x, unsigned status, const keel_error *err);

/* The rest of these also log the refusal. The log must hold none of the request's text, so for a
 * cause that may quote it, give other words as `logged`; otherwise NULL. */
void respond_error(exchange *x, unsigned status, const keel_error *err, const char *logged);
void respond_refusal(exchange *x, const refusal *r, const char *logged); /* never NULL here */

/* Responds with an error whose cause is `format`. */
void refuse(exchange *x, unsigned status, const char *logged, const char *remedy,
            const char *format, ...) PRINTF_LIKE(5, 6);

/* For a prompt of `count` tokens, or of at least so many. */
void refuse_long_prompt(exchange *x, size_t count, bool is_exact, size_t context);
