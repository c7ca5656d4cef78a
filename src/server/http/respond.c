#include "server/http/respond.h"

#include <stdarg.h>
#include <stdio.h>

static void append_json(strbuf *out, json_t *value) {
    response_append(out, value);
    json_decref(value);
}

void respond_json(exchange *x, unsigned status, json_t *value) {
    const char *type = "application/json; charset=utf-8";
    strbuf body = {0};
    append_json(&body, value);
    if (!body.failed) {
        http_respond_with_buffer(x, status, type, &body);
        return;
    }
    strbuf_free(&body);
    if (status < 400) http_log_refusal(x, 500, "out of memory for the response");
    http_respond(x, 500, type,
                 slice_of("{\"error\":{\"code\":500,\"message\":\"out of memory for the "
                          "response\",\"type\":\"server_error\"}}"));
}

void append_event(strbuf *out, json_t *value) {
    strbuf_puts(out, "data: ");
    append_json(out, value);
    strbuf_puts(out, "\n\n");
}

void append_typed_event(strbuf *out, json_t *value) {
    const char *type = json_string_value(json_object_get(value, "type"));
    if (type) strbuf_printf(out, "event: %s\n", type);
    append_event(out, value);
}

void append_json_line(strbuf *out, json_t *value) {
    append_json(out, value);
    strbuf_putc(out, '\n');
}

unsigned status_for(const keel_error *err) {
    switch (err->status) {
    case KEEL_ERROR_ARGUMENT:
    case KEEL_ERROR_FORMAT:
    case KEEL_ERROR_UNSUPPORTED:
    case KEEL_ERROR_LIMIT:
        return 400;
    case KEEL_ERROR_IO:
    case KEEL_ERROR_DEVICE:
    case KEEL_ERROR_CANCELLED:
        return 503;
    default:
        return 500;
    }
}

const char *error_type(unsigned status) {
    static const struct {
        unsigned status;
        const char *type;
    } types[] = {{401, "authentication_error"}, {403, "permission_error"},
                 {404, "not_found_error"},      {429, "rate_limit_error"},
                 {500, "server_error"},         {501, "not_supported_error"},
                 {503, "unavailable_error"}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].status == status) return types[i].type;
    return "invalid_request_error";
}

/* Clients look for the long prompt's type and figures, to shorten a conversation. */
json_t *openai_error(const refusal *r) {
    json_t *error =
        json_pack("{sisoss}", "code", (int)r->status, "message", json_text(r->message), "type",
                  r->context ? "exceed_context_size_error" : error_type(r->status));
    if (r->context)
        error =
            with_fields(error, json_pack("{sIsI}", "n_prompt_tokens", (json_int_t)r->prompt_tokens,
                                         "n_ctx", (json_int_t)r->context));
    return json_pack("{so}", "error", error);
}

json_t *error_json(const exchange *x, unsigned status, const keel_error *err) {
    char message[sizeof err->cause + sizeof err->remedy + 2];
    snprintf(message, sizeof message, "%s; %s", err->cause, err->remedy);
    return http_error_form(x)(&(refusal){status, .message = slice_of(message)});
}

void respond_error(exchange *x, unsigned status, const keel_error *err, const char *logged) {
    http_log_refusal(x, status, logged ? logged : err->cause);
    if (status == 429 || status == 503) http_add_header(x, "Retry-After", "1");
    respond_json(x, status, error_json(x, status, err));
}

void respond_refusal(exchange *x, const refusal *r, const char *logged) {
    http_log_refusal(x, r->status, logged);
    respond_json(x, r->status, http_error_form(x)(r));
}

void refuse(exchange *x, unsigned status, const char *logged, const char *remedy,
            const char *format, ...) {
    keel_error err;
    char cause[sizeof err.cause];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    error_set(&err, KEEL_ERROR_ARGUMENT, remedy, "%s", cause);
    respond_error(x, status, &err, logged);
}

/* Clients look for these words too. */
void refuse_long_prompt(exchange *x, size_t count, bool is_exact, size_t context) {
    char cause[128], message[192];
    snprintf(cause, sizeof cause,
             "the request (%s%zu tokens) exceeds the available context size (%zu tokens)",
             is_exact ? "" : "at least ", count, context);
    snprintf(message, sizeof message, "%s; shorten it, or start the server with a larger -c",
             cause);
    respond_refusal(x, &(refusal){400, slice_of(message), count, context}, cause);
}
