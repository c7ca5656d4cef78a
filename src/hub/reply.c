#include "hub/reply.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define REMEDY_SIGN_IN "set HF_TOKEN, or run `hf auth login`"

static const char *value_of(const char *line, const char *name) {
    size_t size = strlen(name);
    if (strncasecmp(line, name, size) != 0 || line[size] != ':') return NULL;
    return line + size + 1 + strspn(line + size + 1, " \t");
}

/* "bytes 100-199/200" */
static void read_range(http_reply *reply, const char *value) {
    const char *slash = strchr(value, '/');
    reply->has_range = slash && strncasecmp(value, "bytes ", 6) == 0;
    if (!reply->has_range) return;
    reply->range_start = strtoull(value + 6, NULL, 10);
    reply->range_size = strtoull(slash + 1, NULL, 10);
}

/* "api";r=0;t=55 has the requests that remain, and the seconds until there are more. Commas part
 * several quotas. */
static void read_rate_limit(http_reply *reply, const char *value) {
    for (slice quotas = slice_of(value), quota; take_part(&quotas, ',', &quota);) {
        long remaining = -1, reset = -1;
        for (slice field; take_part(&quota, ';', &field);) {
            const char *name = field.data + strspn(field.data, " \t");
            if (strncmp(name, "r=", 2) == 0) remaining = strtol(name + 2, NULL, 10);
            if (strncmp(name, "t=", 2) == 0) reset = strtol(name + 2, NULL, 10);
        }
        if (remaining != 0 || reset < 0) continue;
        reply->is_quota_spent = true;
        reply->quota_reset = MAX(reply->quota_reset, reset);
    }
}

/* <address>; rel="prev", <address>; rel="next" */
static void read_links(http_reply *reply, const char *value) {
    for (const char *open = strchr(value, '<'), *close; open && (close = strchr(open, '>'));) {
        const char *address = open + 1, *relation = strcasestr(close, "rel=\"next\"");
        if (!relation) relation = strcasestr(close, "rel=next");
        open = strchr(close, '<');
        if (relation && (!open || relation < open))
            reply->next = format_path("%.*s", (int)(close - address), address);
    }
}

void reply_read_header(http_reply *reply, slice line) {
    char text[2 * sizeof(path_text)];
    snprintf(text, sizeof text, "%.*s", (int)MIN(line.size, sizeof text - 1), line.data);
    text[strcspn(text, "\r\n")] = '\0';
    const char *value;
    if (strncmp(text, "HTTP/", 5) == 0)
        *reply = (http_reply){.code = (int)strtol(text + strcspn(text, " "), NULL, 10)};
    if ((value = value_of(text, "content-type")))
        reply->is_web_page = strncasecmp(value, "text/html", 9) == 0;
    if ((value = value_of(text, "content-length"))) {
        reply->has_length = true;
        reply->length = strtoull(value, NULL, 10);
    }
    if ((value = value_of(text, "content-range"))) read_range(reply, value);
    if ((value = value_of(text, "ratelimit"))) read_rate_limit(reply, value);
    if ((value = value_of(text, "link"))) read_links(reply, value);
    if ((value = value_of(text, "x-error-code"))) reply->is_gated = strcmp(value, "GatedRepo") == 0;
    /* A long message is dropped, not cut: the rest of a token in it could not be recognized. */
    if ((value = value_of(text, "x-error-message")) && strlen(value) < sizeof reply->message)
        memcpy(reply->message, value, strlen(value) + 1);
}

bool reply_is_temporary(const http_reply *reply) {
    return reply->code == 408 || reply->code == 429 || (reply->code >= 500 && reply->code != 511);
}

keel_status reply_explain_gate(const hub_settings *settings, keel_error *err) {
    error_set(err, KEEL_ERROR_NETWORK, "", "%s is gated, and %s", settings->repo,
              settings->token[0] ? "your token has not been given access" : "no token is set");
    error_remedy(err,
                 "accept its terms at "
                 "https://huggingface.co/%s, then " REMEDY_SIGN_IN,
                 settings->repo);
    return KEEL_ERROR_NETWORK;
}

keel_status reply_explain_web_page(const char *host, keel_error *err) {
    return FAIL(err, KEEL_ERROR_NETWORK,
                "if this network has a sign-in page, open it in a browser first; otherwise check "
                "HF_ENDPOINT and your proxy",
                "%s sent a web page in place of data", host);
}

typedef struct {
    const char *cause, *remedy;
} explanation;

static explanation explain_code(int code, bool has_token) {
    switch (code) {
    case 401: /* The Hub does not tell a stranger whether a repository exists. */
        if (has_token)
            return (explanation){"the token was refused, or there is no such repository",
                                 "check the name, and the token in HF_TOKEN or `hf auth login`"};
        return (explanation){"there is no such repository, or it is private",
                             "check the name; for a private repository, " REMEDY_SIGN_IN};
    case 403:
        return (explanation){"access was refused",
                             "use a token that may read this repository, and check that no proxy "
                             "or firewall blocks it"};
    case 404:
        return (explanation){"it was not found", "check the name, and HF_ENDPOINT if it is set"};
    case 407:
        return (explanation){"the proxy wants a password", "put it in https_proxy"};
    case 429:
        return (explanation){
            "there have been too many requests",
            has_token ? "try again in a few minutes"
                      : "try again in a few minutes; for a higher limit, " REMEDY_SIGN_IN};
    default:
        if (code >= 500) return (explanation){"the server has a fault", "try again later"};
        return (explanation){"the reply was unexpected", "check HF_ENDPOINT and your proxy"};
    }
}

keel_status reply_explain(const http_reply *reply, const hub_settings *settings, const char *host,
                          keel_error *err) {
    if (reply->is_gated) return reply_explain_gate(settings, err);
    if (reply->code == 511) return reply_explain_web_page(host, err);
    bool has_token = settings->token[0];
    bool quoted = reply->message[0] && !(has_token && strstr(reply->message, settings->token));
    explanation meaning = explain_code(reply->code, has_token);
    return FAIL(err, KEEL_ERROR_NETWORK, meaning.remedy, "%s (HTTP %d from %s%s%s)", meaning.cause,
                reply->code, host, quoted ? ": " : "", quoted ? reply->message : "");
}
